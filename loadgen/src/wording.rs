//! Prompts of an exact length, made without running a tokenizer: each word of a prompt is one token, and
//! what the template adds is measured once.

use std::io::Write;

use anyhow::{Context, bail};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use saltgate_tokens::{Chat, Tokenizer};
use serde_json::Value;

use crate::server::Endpoint;

/// Short and common, so that most tokenizers make one token of each, with the space before it.
const WORDS: &str = "time year people way day thing world life hand part child place work week case point number \
    group problem fact water room area money story month book word house night city light road tree fire door paper \
    music table field river power class line game food name side home school market color stone air sun sea \
    window body mind voice letter garden plan";
/// For a tokenizer that has no words.
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz";
/// With fewer, two prompts might start with the same block of the cache by chance.
const LEAST_PIECES: usize = 8;
/// Templates trim a message, and a first word tokenizes differently, so every message starts with this.
const LEAD: &str = "Go";

/// So many words, which the seed decides. A longer one with the same seed starts the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passage {
    pub seed: u64,
    pub tokens: u32,
}

pub struct Wording {
    pieces: Vec<String>,
    /// What a prompt of one empty message counts.
    pub(crate) first_tokens: u32,
    /// What an empty reply and a further empty message add.
    pub(crate) turn_tokens: u32,
    pub(crate) is_exact: bool,
}

/// For an unknown tokenizer: a word is about a token, and the template comes on top.
impl Default for Wording {
    fn default() -> Self {
        let pieces = WORDS.split_whitespace().map(|word| format!(" {word}")).collect();
        Self { pieces, first_tokens: 1, turn_tokens: 0, is_exact: false }
    }
}

impl Wording {
    /// For a server that reads no text.
    pub fn virtual_time() -> Self {
        Self { first_tokens: 0, is_exact: true, ..Self::default() }
    }

    pub fn exact(tokenizer: &Tokenizer, endpoint: Endpoint) -> anyhow::Result<Self> {
        if endpoint == Endpoint::Chat && !tokenizer.has_chat_template() {
            bail!("the model has no chat template, so use --endpoint completions");
        }
        let lead = tokenizer.encode_bare(LEAD)?.len();
        let is_one_token = |piece: &String| {
            tokenizer.encode_bare(&format!("{LEAD}{piece}")).is_ok_and(|ids| ids.len() == lead + 1)
        };
        for mut pieces in [Self::default().pieces, LETTERS.chars().map(String::from).collect()] {
            pieces.retain(is_one_token);
            if pieces.len() >= LEAST_PIECES
                && let Some(wording) = Self::measure(pieces, tokenizer, endpoint)?
            {
                return Ok(wording);
            }
        }
        bail!("prompts of an exact length cannot be made for this tokenizer")
    }

    /// None unless lengths add up, for short and long messages and over several turns.
    fn measure(
        pieces: Vec<String>,
        tokenizer: &Tokenizer,
        endpoint: Endpoint,
    ) -> anyhow::Result<Option<Self>> {
        let wording = Self { pieces, first_tokens: 0, turn_tokens: 0, is_exact: true };
        let around = |lengths: &[u32]| {
            let messages: Vec<_> =
                lengths.iter().zip(0..).map(|(&tokens, seed)| [Passage { seed, tokens }]).collect();
            let mut json = b"{".to_vec();
            wording.write(endpoint, messages.iter().map(|message| &message[..]), &mut json);
            json.push(b'}');
            let ids = match endpoint {
                Endpoint::Chat => tokenizer.encode_chat(&serde_json::from_slice::<Chat>(&json)?)?,
                Endpoint::Completions => tokenizer.encode(
                    serde_json::from_slice::<Value>(&json)?["prompt"].as_str().context("no prompt")?,
                )?,
            };
            anyhow::Ok((ids.len() as u32).checked_sub(lengths.iter().sum()))
        };
        let (Some(first_tokens), Some(second)) = (around(&[0])?, around(&[0, 1, 0])?) else {
            return Ok(None);
        };
        let turn_tokens = second.saturating_sub(first_tokens);
        for lengths in [&[1][..], &[4000], &[7, 300, 50], &[30, 1, 0, 200, 9]] {
            if around(lengths)? != Some(first_tokens + turn_tokens * (lengths.len() as u32 / 2)) {
                return Ok(None);
            }
        }
        Ok(Some(Self { first_tokens, turn_tokens, ..wording }))
    }

    /// Writes the request's `messages` or `prompt` field. Messages alternate between user and assistant.
    pub fn write<'a>(
        &self,
        endpoint: Endpoint,
        messages: impl Iterator<Item = &'a [Passage]>,
        out: &mut Vec<u8>,
    ) {
        for (index, passages) in messages.enumerate() {
            let role = ["user", "assistant"][index % 2];
            let written = match (endpoint, index) {
                (Endpoint::Chat, 0) => write!(out, r#""messages":[{{"role":"{role}","content":"{LEAD}"#),
                (Endpoint::Chat, _) => write!(out, r#""}},{{"role":"{role}","content":"{LEAD}"#),
                (Endpoint::Completions, 0) => write!(out, r#""prompt":"{LEAD}"#),
                (Endpoint::Completions, _) => Ok(()),
            };
            written.expect("a vector takes any text");
            for passage in passages {
                let mut random = SmallRng::seed_from_u64(passage.seed);
                for _ in 0..passage.tokens {
                    out.extend_from_slice(
                        self.pieces.choose(&mut random).map_or(&[], |piece| piece.as_bytes()),
                    );
                }
            }
        }
        out.extend_from_slice(if endpoint == Endpoint::Chat { br#""}]"# } else { br#"""# });
    }
}
