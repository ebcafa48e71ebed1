//! Learns a model's context and tokenizer from the server, and whether it is a simulator.

use anyhow::{Context, bail, ensure};
use saltgate_tokens::{SIMULATED, Tokenizer};
use serde_json::Value;

use crate::server::Server;
use crate::wording::Wording;

impl Server {
    /// Fills in what was not given, an empty model's name too. A server that tells nothing can still be
    /// measured, so most failures become notes. Returns where the server says that its model came from.
    pub fn discover(&mut self, tokenizer: Option<&str>) -> anyhow::Result<Option<String>> {
        self.check()?;
        self.client(&self.locate("")?)?;
        let card = match self.card() {
            Ok(card) => card,
            Err(error) if self.model.is_empty() => return Err(error.context("name the model with --model")),
            Err(error) => {
                self.notes.push(format!("The server's list of models told nothing: {}.", error.root_cause()));
                Value::Null
            }
        };
        if self.model.is_empty() {
            card["id"].as_str().unwrap_or_default().clone_into(&mut self.model);
        }
        let context =
            ["max_model_len", "context_length", "context_window"].iter().find_map(|name| card[name].as_u64());
        self.context_tokens = self.context_tokens.or(context.and_then(|tokens| tokens.try_into().ok()));
        if self.context_tokens.is_none() {
            self.notes.push(
                "The context is unknown, so overlong requests are sent too. Give --max-model-len.".into(),
            );
        }
        let root = card["root"].as_str();
        if root == Some(SIMULATED) || tokenizer == Some(SIMULATED) {
            self.simulated = Some(self.describe_simulator());
        }
        match (tokenizer, root) {
            (Some(source), _) => self.wording = self.word_with(source)?.into(),
            (None, Some(source)) => match self.word_with(source) {
                Ok(wording) => self.wording = wording.into(),
                Err(error) => self.notes.push(format!("The server's own tokenizer is of no use: {error:#}.")),
            },
            (None, None) => {}
        }
        Ok(root.map(str::to_owned))
    }

    fn word_with(&self, source: &str) -> anyhow::Result<Wording> {
        Wording::exact(&Tokenizer::from_bundle(&saltgate_tokens::fetch(source)?)?, self.endpoint)
    }

    fn get(&self, path: &str) -> anyhow::Result<Value> {
        let url = self.locate(path)?;
        let reply = self.authorize(self.client(&url)?.get(url)).send()?;
        ensure!(reply.status().is_success(), "GET /{path} answered {}", reply.status());
        reply.json().ok().with_context(|| format!("GET /{path} gave no JSON"))
    }

    fn card(&self) -> anyhow::Result<Value> {
        let listing = self.get("v1/models")?;
        let cards = listing["data"].as_array().map_or(&[][..], Vec::as_slice);
        match cards {
            [only] if self.model.is_empty() => Ok(only.clone()),
            _ if self.model.is_empty() => bail!("the server lists {} models", cards.len()),
            _ => match cards.iter().find(|card| card["id"] == self.model) {
                Some(card) => Ok(card.clone()),
                // A gateway lists no aliases.
                None => self
                    .get(&format!("v1/models/{}", self.model))
                    .ok()
                    .with_context(|| format!("{} is not in it", self.model)),
            },
        }
    }

    fn describe_simulator(&self) -> String {
        let profile = self.get("sim/profile").unwrap_or_default();
        match (profile["calibrated"].as_bool(), profile["origin"].as_str()) {
            (Some(true), Some(origin)) => format!("calibrated timing from {origin}"),
            (Some(false), Some(origin)) => format!("uncalibrated timing from {origin}"),
            _ => "a simulated engine".to_owned(),
        }
    }
}
