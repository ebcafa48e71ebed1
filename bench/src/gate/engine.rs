//! The gate's own requests to one engine. Each is salted as a tenant's would be.

use std::io::Read;

use anyhow::{Context, ensure};
use reqwest::blocking::{Client, Response};
use saltgate_core::{catalog::Endpoint, profile::SIMULATOR, salt::Salt};
use saltgate_loadgen::Server;
use saltgate_tokens::{SIMULATED, Tokenizer};
use serde_json::{Value, json};

use super::Candidate;

const MAX_REPLY_BYTES: u64 = 16 << 20;

pub struct Engine {
    pub server: Server,
    /// Chat needs a chat template.
    pub endpoints: Vec<Endpoint>,
    http: Client,
}

impl Engine {
    pub fn meet(mut server: Server, candidate: &Candidate) -> anyhow::Result<Self> {
        let is_simulated = candidate.launch.hardware == SIMULATOR;
        let tokenizer =
            if is_simulated { SIMULATED } else { candidate.files.to_str().context("a path is not UTF-8")? };
        let has_chat = Tokenizer::from_bundle(&saltgate_tokens::fetch(tokenizer)?)?.has_chat_template();
        if !has_chat {
            server.endpoint = saltgate_loadgen::Endpoint::Completions;
        }
        server.extra_fields.insert("cache_salt".into(), Salt::random().expose().into());
        let origin = server.discover(Some(tokenizer))?;
        ensure!(
            origin.is_some(),
            "the engine at {} does not answer, or does not serve {:?}",
            server.url,
            server.model
        );
        ensure!(
            (origin.as_deref() == Some(SIMULATED)) == is_simulated,
            "a simulator stands for the hardware class {SIMULATOR}, and a real engine for any other"
        );
        let endpoints = Endpoint::GENERATING
            .into_iter()
            .filter(|&endpoint| has_chat || endpoint != Endpoint::Chat)
            .collect();
        Self::at(server, endpoints)
    }

    pub fn at(server: Server, endpoints: Vec<Endpoint>) -> anyhow::Result<Self> {
        Ok(Self { http: server.client(&server.locate("")?)?, server, endpoints })
    }

    pub fn context_tokens(&self) -> u32 {
        self.server.context_tokens.unwrap_or(0)
    }

    pub fn get(&self, path: &str) -> anyhow::Result<String> {
        text(self.http.get(self.server.locate(path)?).send()?).with_context(|| format!("GET /{path}"))
    }

    /// Returns once the reply's head has come. `fields` add to the usual ones, or replace them.
    pub fn send(&self, endpoint: Endpoint, prompt: &str, fields: &Value) -> anyhow::Result<Response> {
        let mut body = json!({"model": self.server.model, "max_tokens": 1});
        match endpoint {
            Endpoint::Chat => body["messages"] = json!([{"role": "user", "content": prompt}]),
            _ => body["prompt"] = prompt.into(),
        }
        for (name, value) in self.server.extra_fields.iter().chain(fields.as_object().into_iter().flatten()) {
            body[name] = value.clone();
        }
        let request = self
            .http
            .post(self.server.locate(&endpoint.path()[1..])?)
            .timeout(self.server.timeout)
            .json(&body);
        Ok(self.server.authorize(request).send()?)
    }

    pub fn whole(&self, endpoint: Endpoint, prompt: &str, fields: &Value) -> anyhow::Result<Value> {
        let reply = text(self.send(endpoint, prompt, fields)?).context(endpoint.path())?;
        Ok(serde_json::from_str(&reply)?)
    }

    /// Each event of the streamed reply, asked for as the gateway asks.
    pub fn events(&self, endpoint: Endpoint, prompt: &str, fields: &Value) -> anyhow::Result<Vec<Value>> {
        let mut fields = fields.clone();
        fields["stream"] = true.into();
        fields["stream_options"] = json!({"include_usage": true, "continuous_usage_stats": true});
        let reply = text(self.send(endpoint, prompt, &fields)?).context(endpoint.path())?;
        let data = reply.lines().filter_map(|line| line.strip_prefix("data:")).map(str::trim);
        let events = data
            .filter(|data| *data != "[DONE]")
            .map(serde_json::from_str)
            .collect::<Result<Vec<Value>, _>>()?;
        ensure!(
            !events.is_empty() && events.iter().all(|event| event["error"].is_null()),
            "a stream from {} failed",
            endpoint.path()
        );
        Ok(events)
    }
}

/// The engine's own message is left out: it may repeat the request, salt included.
fn text(reply: Response) -> anyhow::Result<String> {
    ensure!(reply.status().is_success(), "it answered {}", reply.status());
    Ok(std::io::read_to_string(reply.take(MAX_REPLY_BYTES))?)
}
