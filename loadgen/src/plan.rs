//! What to send, and how fast.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{bail, ensure};

const MAX_CONCURRENCY: usize = 100_000;
const MAX_PROMPT_WORDS: usize = 10_000_000;
const MIN_RATE: f64 = 0.001;

/// One run. It is not `Debug`, since it holds keys.
#[derive(Clone)]
pub struct Plan {
    /// The server's base URL, with or without `/v1`.
    pub url: String,
    pub model: String,
    /// Used in turn. With none, requests carry no `Authorization`.
    pub api_keys: Vec<String>,
    pub endpoint: Endpoint,
    pub requests: u64,
    /// Arrivals a second, whatever the server does. Without it, each reply sets off the next request.
    pub rate: Option<f64>,
    /// The most requests open at once.
    pub concurrency: usize,
    pub stream: bool,
    pub prompt_words: usize,
    pub output_tokens: u32,
    /// For one request, from connecting to its last byte.
    pub timeout: Duration,
    /// Decides the prompts and the arrival times.
    pub seed: u64,
}

impl Plan {
    /// A short closed-loop run with fresh prompts.
    pub fn new(url: &str, model: &str) -> Self {
        Self {
            url: url.to_owned(),
            model: model.to_owned(),
            api_keys: Vec::new(),
            endpoint: Endpoint::Chat,
            requests: 100,
            rate: None,
            concurrency: 8,
            stream: true,
            prompt_words: 128,
            output_tokens: 32,
            timeout: Duration::from_secs(600),
            seed: rand::random(),
        }
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(self.requests > 0, "the number of requests must be at least 1");
        ensure!(
            self.rate.is_none_or(|rate| rate >= MIN_RATE),
            "the rate must be at least {MIN_RATE} a second"
        );
        ensure!(
            (1..=MAX_CONCURRENCY).contains(&self.concurrency),
            "the concurrency must be 1 to {MAX_CONCURRENCY}"
        );
        ensure!(
            (1..=MAX_PROMPT_WORDS).contains(&self.prompt_words),
            "a prompt must be 1 to {MAX_PROMPT_WORDS} words"
        );
        ensure!(self.output_tokens > 0, "a reply must be at least 1 token");
        ensure!(!self.timeout.is_zero(), "the timeout must be more than 0");
        let is_bad = |key: &String| key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic());
        if let Some(index) = self.api_keys.iter().position(is_bad) {
            bail!(
                "API key {} is empty, or holds a space or a character that is not printable ASCII",
                index + 1
            );
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Chat,
    Completions,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        match name {
            "chat" => Ok(Self::Chat),
            "completions" => Ok(Self::Completions),
            _ => bail!("the endpoint is `chat` or `completions`"),
        }
    }
}
