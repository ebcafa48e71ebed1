//! What a simulator is started with.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{bail, ensure};
use saltgate_core::timing::Timing;

use crate::batch::Batcher;
use crate::faults::Fault;

/// The name of the model served, unless another is configured.
pub const MODEL: &str = "saltgate/simulated";

/// The settings of one simulator.
#[derive(Clone, Debug)]
pub struct Config {
    /// Port 0 picks a free port.
    pub listen: SocketAddr,
    pub model: String,
    pub pace: Pace,
    /// vLLM's `max_model_len`.
    pub context_tokens: u32,
    /// The size of the prefix cache. With 0 there is none.
    pub cache_tokens: u32,
    /// Turns on continuous batching, and takes the place of the three settings above.
    pub timing: Option<Timing>,
    pub frontend: Frontend,
    /// It makes embeddings, and no text.
    pub embeds: bool,
    pub vision: bool,
    /// Lets LoRA adapters be loaded, from paths that start here.
    pub adapter_dir: Option<PathBuf>,
    /// In force from the start.
    pub faults: Vec<Fault>,
    /// Enables `GET /sim/requests`.
    pub log_requests: bool,
    /// Enables `GET /sim/tally`.
    pub tally: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            model: MODEL.to_owned(),
            pace: Pace::FramesPerSecond(40),
            context_tokens: 8192,
            cache_tokens: 1 << 20,
            timing: None,
            frontend: Frontend::Python,
            embeds: false,
            vision: false,
            adapter_dir: None,
            faults: Vec::new(),
            log_requests: false,
            tally: false,
        }
    }
}

impl Config {
    pub(crate) fn checked(mut self) -> anyhow::Result<Self> {
        if let Some(timing) = &self.timing {
            Batcher::new(timing.clone())?;
            self.context_tokens = timing.max_model_len;
            self.cache_tokens = u32::try_from(timing.kv_tokens).unwrap_or(u32::MAX);
        }
        // The name is a label on every metric, and the metrics library does not escape labels.
        let awkward = |c: char| c.is_control() || c == '"' || c == '\\';
        ensure!(
            !self.model.is_empty() && !self.model.contains(awkward),
            "the model name {:?} is empty, or holds a quote, a backslash or a control character",
            self.model
        );
        ensure!(self.pace != Pace::FramesPerSecond(0), "the pace must be at least 1 frame a second");
        ensure!(self.context_tokens >= 2, "the context must hold at least 2 tokens");
        Ok(self)
    }
}

/// How fast tokens are produced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// As fast as the client reads them.
    Instant,
    /// For each choice of each request, however many are open.
    FramesPerSecond(u32),
}

/// vLLM has two HTTP frontends, which lay out their replies differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frontend {
    Python,
    Rust,
}

impl FromStr for Frontend {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        match name {
            "python" => Ok(Self::Python),
            "rust" => Ok(Self::Rust),
            _ => bail!("the frontend is `python` or `rust`"),
        }
    }
}
