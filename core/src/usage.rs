//! Usage records: what a proxy tells control about each admitted request.
//!
//! Records cross the sync link and lie in spools. A new field needs a default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    catalog::{Account, Endpoint},
    ids::{KeyId, RequestId, RunId, TenantId},
    money::{Money, Prices},
    time::UnixMs,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub prompt: u32,
    /// The part of `prompt` that the engine had cached.
    pub cached: u32,
    /// Summed over choices.
    pub completion: u32,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    /// The client closed its connection, or stopped reading.
    ClientLeft,
    /// The engine refused the request.
    EngineRefused,
    /// The engine failed, broke off, or could not be reached.
    EngineFailed,
    /// The engine missed a deadline.
    TimedOut,
    /// The key was revoked while the request was open.
    Revoked,
    /// The proxy ended the request: it was stopping, or had a fault of its own.
    Interrupted,
    /// The proxy died, and this is its last checkpoint of the request.
    ProxyDied,
}

impl Outcome {
    pub const ALL: [Self; 8] = [
        Self::Completed,
        Self::ClientLeft,
        Self::EngineRefused,
        Self::EngineFailed,
        Self::TimedOut,
        Self::Revoked,
        Self::Interrupted,
        Self::ProxyDied,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::ClientLeft => "client_left",
            Self::EngineRefused => "engine_refused",
            Self::EngineFailed => "engine_failed",
            Self::TimedOut => "timed_out",
            Self::Revoked => "revoked",
            Self::Interrupted => "interrupted",
            Self::ProxyDied => "proxy_died",
        }
    }
}

/// Why the engine stopped writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop,
    Length,
    ToolCalls,
    /// The engine gave the request up.
    Error,
}

impl Finish {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub request_id: RequestId,
    /// Lies in the minute and month that the request counts in. Every record of one request has the same.
    pub admitted_at: UnixMs,
    pub run: RunId,
    pub tenant: TenantId,
    pub key: KeyId,
    /// Whether the key had a spend limit at admission.
    pub key_limited: bool,
    pub model: Arc<str>,
    pub tier: Arc<str>,
    pub endpoint: Endpoint,
    pub outcome: Outcome,
    pub tokens: Tokens,
    /// The prompt count is the gateway's own, because the engine's never came.
    pub estimated: bool,
    /// Stamped at admission.
    pub prices: Prices,
    /// Prompts × n.
    pub fanout: u32,
    /// The output limit sent upstream, for each choice.
    pub max_tokens: u32,
    /// What the request took of its minute's token limit.
    pub window_tokens: u64,
    /// Admitted without control.
    pub degraded: bool,
    pub ttft_ms: Option<u32>,
    pub duration_ms: u32,
    /// None from a proxy that did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streamed: Option<bool>,
    /// Of the last choice that finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish: Option<Finish>,
}

/// No engine has a context of this size.
const MAX_PROMPT_TOKENS: u64 = 1 << 24;

/// What a request's charge depends on, besides its counts. The reply's `cost` and the ledger both go by it.
#[derive(Clone, Copy, Debug)]
pub struct Tariff {
    pub prices: Prices,
    /// Prompts × n.
    pub fanout: u32,
    /// For each choice.
    pub max_tokens: u32,
}

impl Tariff {
    fn impossibility(&self, tokens: Tokens) -> Option<&'static str> {
        let fanout = u64::from(self.fanout);
        if tokens.cached > tokens.prompt {
            Some("more cached tokens than prompt tokens")
        } else if u64::from(tokens.completion) > fanout * u64::from(self.max_tokens) {
            Some("more output tokens than the request's limit")
        } else if u64::from(tokens.prompt) > fanout.saturating_mul(MAX_PROMPT_TOKENS) {
            Some("more prompt tokens than any context holds")
        } else if self.prices.cached > self.prices.input {
            Some("a cached price above the input price")
        } else {
            None
        }
    }

    pub fn charge(&self, tokens: Tokens) -> Money {
        if self.impossibility(tokens).is_some() { Money::ZERO } else { self.prices.cost(tokens) }
    }
}

impl Record {
    pub fn account(&self) -> Account {
        Account { tenant: self.tenant.clone(), key: self.key_limited.then(|| self.key.clone()) }
    }

    /// Why these counts cannot be true, if they cannot. Such a record is quarantined.
    pub fn impossibility(&self) -> Option<&'static str> {
        self.tariff().impossibility(self.tokens)
    }

    /// What settlement charges: nothing while the record is quarantined.
    pub fn charge(&self) -> Money {
        self.tariff().charge(self.tokens)
    }

    fn tariff(&self) -> Tariff {
        Tariff { prices: self.prices, fanout: self.fanout, max_tokens: self.max_tokens }
    }
}

/// What the engine has said so far about an open request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The sum over the prompts that the engine has reported on.
    pub prompt: u32,
    /// Whether `prompt` covers every prompt of the request.
    pub prompt_complete: bool,
    pub cached: Option<u32>,
    /// Summed over choices.
    pub completion: u32,
}

impl Progress {
    /// As a completed request is billed.
    pub fn tokens(self) -> Tokens {
        Tokens { prompt: self.prompt, cached: self.cached.unwrap_or(0), completion: self.completion }
    }
}
