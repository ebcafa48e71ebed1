//! Sends prepared bodies as fast as they are answered, and checks each answer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use rustls::RootCertStore;
use saltgate_loadgen::Server;
use saltgate_net::tls;
use serde_json::Value;

use crate::client::runtime;
use crate::traffic::{Traffic, tokens_of};

pub const CLIENTS: usize = 32;

pub struct Flood<'a> {
    pub server: &'a Server,
    pub key: Option<&'a str>,
    /// They take turns.
    pub bodies: &'a [Bytes],
    /// The `error.code` that every request must get. Without one, each must get one token.
    pub refusal: Option<&'a str>,
}

impl Flood<'_> {
    pub fn send(&self, requests: u64, traffic: &Traffic) -> anyhow::Result<()> {
        let url = self.server.locate("v1/chat/completions")?;
        let roots = self
            .server
            .ca_file
            .as_deref()
            .map_or(Ok(RootCertStore::empty()), |file| tls::roots(Some(file)))?;
        let builder = reqwest::Client::builder().no_proxy().timeout(self.server.timeout);
        let (client, sent) =
            (builder.tls_backend_preconfigured(tls::client_config(roots)).build()?, AtomicU64::new(0));
        let be_a_client = async || {
            while let Some(number) = Some(sent.fetch_add(1, Relaxed)).filter(|&number| number < requests) {
                let mut request = client.post(url.clone()).header("content-type", "application/json");
                if let Some(key) = self.key {
                    request = request.bearer_auth(key);
                }
                let reply =
                    request.body(self.bodies[number as usize % self.bodies.len()].clone()).send().await?;
                let (status, answer) = (reply.status(), reply.json::<Value>().await?);
                ensure!(answer["error"]["code"].as_str() == self.refusal, "a request got {status}: {answer}");
                if self.refusal.is_none() {
                    let tokens = tokens_of(&answer).filter(|tokens| tokens.completion == 1);
                    traffic.add(tokens.with_context(|| format!("a request got {status}: {answer}"))?);
                }
            }
            Ok(())
        };
        runtime()?.block_on(try_join_all((0..CLIENTS).map(|_| be_a_client()))).map(drop)
    }
}
