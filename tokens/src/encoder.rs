//! From text to token ids, by whichever library reads the model's kind of vocabulary.

use serde_json::Value;

use crate::bundle::{LoadError, Vocabulary};
use crate::simulated;

pub(crate) enum Encoder {
    Simulated,
    Bpe(Box<fastokens::Tokenizer>),
    /// WordPiece and Unigram, which most models that embed have.
    Other(Box<tokenizers::Tokenizer>),
}

impl Encoder {
    /// The engine ignores a file's truncation and padding, and either would falsify a count.
    pub fn load(vocabulary: Vocabulary) -> Result<Self, LoadError> {
        let Vocabulary::TokenizerJson(mut json) = vocabulary else { return Ok(Self::Simulated) };
        (json["truncation"], json["padding"]) = (Value::Null, Value::Null);
        let loaded = if json["model"].get("merges").is_some() {
            fastokens::Tokenizer::from_json(json)
                .map(|bpe| Self::Bpe(bpe.into()))
                .map_err(|error| error.to_string())
        } else {
            let other = json.to_string().parse::<tokenizers::Tokenizer>();
            other.map(|other| Self::Other(other.into())).map_err(|error| error.to_string())
        };
        loaded.map_err(LoadError::Unsupported)
    }

    pub fn vocab_size(&self) -> u32 {
        let size = match self {
            Self::Simulated => return simulated::VOCAB_SIZE,
            Self::Bpe(bpe) => bpe.vocab_size(),
            Self::Other(other) => other.get_vocab_size(true),
        };
        u32::try_from(size).unwrap_or(u32::MAX)
    }

    /// The error may quote the text.
    pub fn ids(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, String> {
        match self {
            Self::Simulated => Ok(simulated::encode(text)),
            Self::Bpe(bpe) => {
                bpe.encode_with_special_tokens(text, add_special_tokens).map_err(|error| error.to_string())
            }
            Self::Other(other) => {
                let encoding =
                    other.encode_fast(text, add_special_tokens).map_err(|error| error.to_string())?;
                Ok(encoding.get_ids().to_vec())
            }
        }
    }
}
