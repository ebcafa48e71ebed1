//! Why an engine is kept out, in words that tell an operator what to change.

use std::{io, sync::Arc};

use saltgate_core::catalog::Endpoint;

/// None quotes the engine: its error messages may repeat a request, salt included.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("its URL is not of the form http[s]://host:port")]
    BadUrl,
    #[error("its host name does not resolve")]
    Unresolved,
    #[error("it cannot be reached ({0}); check that vLLM is running, and its --host and --port")]
    Unreachable(io::ErrorKind),
    #[error("TLS failed ({0}); check vLLM's --ssl-certfile, the URL's host and proxy.engine_ca_file")]
    Tls(String),
    #[error("the proxy is out of open files, and cannot ask it")]
    Shortage,
    #[error("GET /health got no answer in time")]
    Slow,
    #[error("GET /health answered {0}")]
    Unhealthy(u16),
    #[error(
        "it failed several tenants' requests in a row, and returns once it passes a proof; see the engine's log"
    )]
    Failing,
    #[error("its isolation is not proven yet")]
    Unproven,
    #[error("no model uses its pool, so there is nothing to prove; add one with `saltgate model`")]
    NoModel,
    #[error("it does not serve the model {0:?}; start vLLM with --served-model-name {0}")]
    NotServed(Arc<str>),
    #[error("it demands a key, and the gateway sends none; start vLLM without --api-key")]
    WantsKey,
    #[error("it was too busy to take the isolation proof; its queue is at --max-num-queued-reqs")]
    Busy,
    #[error("{path} answered the isolation proof with {status}; {}", refusal_advice(path, *status))]
    Refused { path: &'static str, status: u16 },
    #[error(
        "{0} did not answer the isolation proof in time; see the engine's log, or raise proxy.proof_timeout_ms"
    )]
    Silent(&'static str),
    #[error("{0} did not answer the isolation proof as vLLM does")]
    Garbled(&'static str),
    #[error("the gateway cannot build a prompt for {} with the model's tokenizer and chat template", .0.path())]
    NoPrompt(Endpoint),
    #[error(
        "{} does not report cached tokens, so isolation cannot be proven nor cached tokens billed; \
         start vLLM with --enable-prompt-tokens-details",
        .0.path()
    )]
    NoDetails(Endpoint),
    #[error(
        "a repeated prompt missed the cache on {}, so isolation cannot be proven; \
         start vLLM with --enable-prefix-caching",
        .0.path()
    )]
    NoHit(Endpoint),
    #[error(
        "{} ignores cache_salt, so tenants would share a prompt cache; no flag fixes this: \
         run a vLLM that honours cache_salt, with nothing in front of it that drops the field",
        .0.path()
    )]
    SharedCache(Endpoint),
    #[error(
        "its /metrics does not show that its prefix cache is off, and the isolation of embeddings cannot be proven \
         otherwise; start vLLM with --no-enable-prefix-caching"
    )]
    CachesEmbeddings,
}

impl Problem {
    /// Load can cause these, so they do not overturn an earlier proof.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Busy | Self::NoHit(_) | Self::Shortage)
    }
}

fn refusal_advice(path: &str, status: u16) -> &'static str {
    match status {
        400 if path == Endpoint::Chat.path() => {
            "if the model brings no chat template, start vLLM with --chat-template"
        }
        404 | 405 | 501 if path == Endpoint::Embeddings.path() => {
            "start vLLM with a model that embeds (--runner pooling)"
        }
        404 | 405 | 501 => {
            "start vLLM with a model that generates text (--runner generate), or use a pool of the class embedding"
        }
        _ => "see the engine's log",
    }
}
