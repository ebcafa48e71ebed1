//! How many tokens a request's prompts are: an estimate that errs high, and the exact count.

use saltgate_core::admit::PromptSize;
use saltgate_tokens::{Chat, EncodeError, Tokenizer};

use super::{Request, rebuild::Prompt};
use crate::{json, refusal::Refusal};

/// What a request holds for an image: the most that one costs in Qwen's vision models, which take the largest.
/// Only the engine knows the true cost.
const IMAGE_TOKENS: u64 = 16_386;
/// The engine puts a marker before the prompt, before the suffix and after it.
const SUFFIX_MARKER_TOKENS: u64 = 3;

impl Request {
    pub fn images(&self) -> u64 {
        self.findings.images
    }

    /// At least what its images add to [`count`](Self::count).
    pub fn image_tokens(&self) -> u64 {
        self.findings.images * IMAGE_TOKENS
    }

    /// Never below [`count`](Self::count), and nothing is rendered or tokenized.
    pub fn estimate(&self, tokenizer: &Tokenizer) -> PromptSize {
        if self.is_chat() {
            let text = tokenizer.chat_bound(&self.findings.outline, self.rebuilt.as_bytes());
            return size([text.saturating_add(self.image_tokens())]);
        }
        let bound = |json: &str| tokenizer.text_bound(json.as_bytes());
        let suffix = self.suffix.as_deref().map_or(0, |suffix| bound(suffix) + SUFFIX_MARKER_TOKENS);
        size(self.findings.prompts.iter().map(|prompt| match prompt {
            Prompt::Text(span) => bound(&self.rebuilt[span.clone()]) + suffix,
            Prompt::Ids(count) => *count,
        }))
    }

    /// The count that the engine will reach, less what images cost. Takes time in proportion to the
    /// prompt, so run it for a large body on a thread that relays nothing.
    pub fn count(&self, tokenizer: &Tokenizer) -> Result<PromptSize, Refusal> {
        self.count_within(tokenizer, u64::MAX)
    }

    /// The same, but counting may stop once a prompt has reached `context` tokens.
    pub fn count_within(&self, tokenizer: &Tokenizer, context: u64) -> Result<PromptSize, Refusal> {
        let len = |text: &str, encode: fn(&Tokenizer, &str) -> Result<Vec<u32>, EncodeError>| {
            let count = tokenizer.excess(text, context).transpose();
            let count = count.unwrap_or_else(|| Ok(encode(tokenizer, text)?.len() as u64));
            count.map_err(|error| self.unencodable(&error))
        };
        if self.is_chat() {
            let chat: Chat = serde_json::from_str(&self.rebuilt).map_err(|error| {
                Refusal::invalid("messages", format!("The chat cannot be read: {error}."))
            })?;
            let text = tokenizer.render_chat(&chat).map_err(|error| self.unencodable(&error))?;
            return Ok(size([len(&text, Tokenizer::encode_bare)?]));
        }
        let suffix = match &self.suffix {
            Some(suffix) => len(&json::decode(suffix), Tokenizer::encode_bare)? + SUFFIX_MARKER_TOKENS,
            None => 0,
        };
        let mut counts = Vec::new();
        for prompt in &self.findings.prompts {
            counts.push(match prompt {
                Prompt::Text(span) => {
                    len(&json::decode(&self.rebuilt[span.clone()]), Tokenizer::encode)? + suffix
                }
                Prompt::Ids(count) => *count,
            });
            if counts.last() >= Some(&context) {
                break;
            }
        }
        Ok(size(counts))
    }
}

fn size(prompts: impl IntoIterator<Item = u64>) -> PromptSize {
    prompts.into_iter().fold(PromptSize::default(), |size, tokens| PromptSize {
        total: size.total.saturating_add(tokens),
        longest: size.longest.max(tokens),
        prompts: size.prompts + 1,
    })
}
