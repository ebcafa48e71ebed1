//! Writes each request of a plan.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use url::{Position, Url};

use crate::plan::{Endpoint, Plan};

/// Short and common, so that most tokenizers make one token of each.
const WORDS: [&str; 32] = [
    "time", "year", "people", "way", "day", "thing", "world", "life", "hand", "part", "child", "place",
    "work", "week", "case", "point", "number", "group", "problem", "fact", "water", "room", "area", "money",
    "story", "month", "book", "word", "house", "night", "city", "light",
];

pub struct RequestWriter {
    pub address: SocketAddr,
    /// One for each key, up to the value of `content-length`.
    heads: Vec<String>,
    before_prompt: String,
    after_prompt: &'static str,
    prompt_words: usize,
    seed: u64,
}

impl RequestWriter {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        let url = Url::parse(&plan.url).context("the URL must look like http://HOST:PORT")?;
        ensure!(url.scheme() == "http", "the URL must begin with http://, since loadgen does not speak TLS");
        let plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
        ensure!(plain, "the URL must have no user, password or query");
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let addresses = url.socket_addrs(|| None).with_context(|| format!("cannot resolve {host}"))?;
        // `localhost` often lists ::1 first, and most servers listen only on IPv4.
        let address = addresses.into_iter().min_by_key(SocketAddr::is_ipv6);
        let base = url.path().trim_end_matches('/');
        let (path, prompt_opening, after_prompt) = match plan.endpoint {
            Endpoint::Chat => ("chat/completions", r#""messages":[{"role":"user","content":""#, r#""}]}"#),
            Endpoint::Completions => ("completions", r#""prompt":""#, r#""}"#),
        };
        let head = |authorization: &str| {
            format!(
                "POST {}/v1/{path} HTTP/1.1\r\nhost: {host}\r\n{authorization}\
                 content-type: application/json\r\ncontent-length: ",
                base.strip_suffix("/v1").unwrap_or(base)
            )
        };
        let heads = match plan.api_keys.as_slice() {
            [] => vec![head("")],
            keys => keys.iter().map(|key| head(&format!("authorization: Bearer {key}\r\n"))).collect(),
        };
        let streaming =
            if plan.stream { r#""stream":true,"stream_options":{"include_usage":true},"# } else { "" };
        let before_prompt = format!(
            r#"{{"model":{},"max_tokens":{},"ignore_eos":true,{streaming}{prompt_opening}"#,
            json!(plan.model),
            plan.output_tokens
        );
        Ok(Self {
            address: address.with_context(|| format!("{host} has no address"))?,
            heads,
            before_prompt,
            after_prompt,
            prompt_words: plan.prompt_words,
            seed: plan.seed,
        })
    }

    pub fn write(&self, index: u64) -> Vec<u8> {
        // The halves are swapped so that runs with neighbouring seeds share no prompts.
        let mut random = SmallRng::seed_from_u64(self.seed.rotate_left(32) ^ index);
        let words: Vec<_> =
            (0..self.prompt_words).map(|_| WORDS[random.random_range(..WORDS.len())]).collect();
        let (before, prompt, after) = (&self.before_prompt, words.join(" "), self.after_prompt);
        let head = &self.heads[(index % self.heads.len() as u64) as usize];
        format!("{head}{}\r\n\r\n{before}{prompt}{after}", before.len() + prompt.len() + after.len())
            .into_bytes()
    }
}
