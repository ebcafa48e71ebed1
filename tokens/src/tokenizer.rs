//! A loaded tokenizer with its chat templates.

use serde_json::Value;

use crate::bound::{Outline, Overhead};
use crate::bundle::{Bundle, LoadError, Vocabulary};
use crate::chat::Chat;
use crate::encoder::Encoder;
use crate::template::Template;

/// Ordinary text has well under this many bytes a token.
const PLAUSIBLE_BYTES_PER_TOKEN: u64 = 6;
const PIECE_BYTES: usize = 32 << 10;
/// More than cutting a text in two can add to its count.
const CUT_TOKENS: u64 = 32;

/// Why a prompt has no tokens. A template may quote the prompt, so the message is for the prompt's
/// author and never for a log; `Debug` leaves it out.
#[derive(thiserror::Error)]
pub enum EncodeError {
    #[error("this model has no chat template; use /v1/completions")]
    NoTemplate,
    #[error("the model's chat template refused these messages: {0}")]
    Template(String),
    #[error("the model's tokenizer refused this text: {0}")]
    Tokenizer(String),
}

impl std::fmt::Debug for EncodeError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::NoTemplate => "NoTemplate",
            Self::Template(_) => "Template(..)",
            Self::Tokenizer(_) => "Tokenizer(..)",
        })
    }
}

/// One model's tokenizer. Share it between threads in an `Arc`.
pub struct Tokenizer {
    encoder: Encoder,
    /// How many special tokens go around a prompt.
    around: u64,
    vocab_size: u32,
    /// How many times longer normalization can make text that is not ASCII.
    growth: u64,
    chat: Option<(Template, Overhead)>,
    tool_chat: Option<(Template, Overhead)>,
}

impl Tokenizer {
    /// Loads what [`fetch`](crate::fetch) returned. A large vocabulary takes about a second.
    pub fn from_bundle(bundle: &str) -> Result<Self, LoadError> {
        Self::load(Bundle::parse(bundle)?)
    }

    /// The tokenizer that [`SIMULATED`](crate::SIMULATED) names.
    pub fn simulated() -> Self {
        Self::load(Bundle::simulated()).expect("the built-in template compiles")
    }

    pub(crate) fn load(bundle: Bundle) -> Result<Self, LoadError> {
        let compile = |source: String| {
            let template = Template::compile(&source, &bundle.special_tokens)?;
            let overhead = Overhead::measure(&template, source.len());
            Ok::<_, LoadError>((template, overhead))
        };
        let chat = bundle.chat_template.map(compile).transpose()?;
        let tool_chat = bundle.tool_template.map(compile).transpose()?;
        let growth = match &bundle.vocabulary {
            Vocabulary::Simulated => 1,
            Vocabulary::TokenizerJson(json) => growth(&json["normalizer"]),
        };
        let encoder = Encoder::load(bundle.vocabulary)?;
        let around = encoder.ids("", true).map_err(LoadError::Unsupported)?.len() as u64;
        Ok(Self { vocab_size: encoder.vocab_size(), encoder, around, growth, chat, tool_chat })
    }

    /// Every valid token id is below this.
    pub fn vocab_size(&self) -> u32 {
        self.vocab_size
    }

    pub fn is_simulated(&self) -> bool {
        matches!(self.encoder, Encoder::Simulated)
    }

    pub fn has_chat_template(&self) -> bool {
        self.chat.is_some() || self.tool_chat.is_some()
    }

    /// The ids of a completions prompt, with any special tokens that the model puts around one.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, EncodeError> {
        self.ids(text, true)
    }

    /// The ids of `text` alone.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>, EncodeError> {
        self.ids(text, false)
    }

    /// If `text` is far longer than `limit` tokens, some number from `limit` up to its count. The time and
    /// memory that this takes depend on the limit, and not on the text's length.
    pub fn excess(&self, mut text: &str, limit: u64) -> Result<Option<u64>, EncodeError> {
        if (text.len() as u64) < limit.saturating_mul(PLAUSIBLE_BYTES_PER_TOKEN).max(2 * PIECE_BYTES as u64) {
            return Ok(None);
        }
        let mut least = 0;
        while least < limit && !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
            least += (self.encode_bare(piece)?.len() as u64).saturating_sub(CUT_TOKENS);
            text = rest;
        }
        Ok((least >= limit).then_some(least))
    }

    /// The text that the engine makes of a chat, up to where the assistant starts to write.
    pub fn render_chat(&self, chat: &Chat) -> Result<String, EncodeError> {
        let (template, _) = self.template(chat.has_tools()).ok_or(EncodeError::NoTemplate)?;
        template.render(chat).map_err(EncodeError::Template)
    }

    /// The ids of a chat. An image counts only as the placeholder that the template writes for it.
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>, EncodeError> {
        self.encode_bare(&self.render_chat(chat)?)
    }

    /// At least as many tokens as [`encode`](Self::encode) gives for the JSON string `json`.
    pub fn text_bound(&self, json: &[u8]) -> u64 {
        json.len() as u64 + self.around + self.growth_bytes(json)
    }

    /// At least as many tokens as [`encode_chat`](Self::encode_chat) gives for the request `json`,
    /// whose shape is `outline`. Nothing is rendered or tokenized.
    pub fn chat_bound(&self, outline: &Outline, json: &[u8]) -> u64 {
        let template = self.template(outline.tools > 0);
        template.map_or(0, |(_, overhead)| overhead.bound(outline, self.growth_bytes(json)))
    }

    fn template(&self, has_tools: bool) -> Option<&(Template, Overhead)> {
        self.tool_chat.as_ref().filter(|_| has_tools).or(self.chat.as_ref())
    }

    fn growth_bytes(&self, json: &[u8]) -> u64 {
        if self.growth == 1 {
            return 0;
        }
        // A backslash may begin an escape that stands for three bytes.
        let wide: u64 = json.iter().map(|&byte| u64::from(byte >> 7) + 3 * u64::from(byte == b'\\')).sum();
        wide.saturating_mul(self.growth - 1)
    }

    fn ids(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, EncodeError> {
        self.encoder.ids(text, add_special_tokens).map_err(EncodeError::Tokenizer)
    }
}

/// The worst growth in UTF-8 bytes: U+1D160 triples under the canonical forms, U+FDFA grows elevenfold
/// under the compatibility forms, and U+0130 by half in lower case.
fn growth(normalizer: &Value) -> u64 {
    match (normalizer["type"].as_str(), normalizer["normalizers"].as_array()) {
        (_, Some(steps)) => steps.iter().map(growth).fold(1, u64::saturating_mul),
        (Some("NFC" | "NFD" | "BertNormalizer"), _) => 3,
        (Some("NFKC" | "NFKD" | "Precompiled"), _) => 11,
        (Some("Lowercase"), _) => 2,
        _ => 1,
    }
}
