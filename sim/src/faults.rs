//! Injected faults, and which of them a request meets.

use std::mem::discriminant;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::request::Endpoint;

const MAX_FAULTS: usize = 1024;

/// One way to misbehave, and the requests to which it applies. It is read from JSON.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct Fault {
    scope: Scope,
    effect: Effect,
}

#[derive(Clone, Debug, Deserialize)]
struct Scope {
    count: Option<u64>,
    marker: Option<String>,
    endpoint: Option<Endpoint>,
}

// The variants without fields keep their braces, since serde ignores stray fields on a unit variant.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Effect {
    Status {
        status: u16,
        #[serde(default)]
        quote_prompt: bool,
    },
    ErrorEvent {
        code: u16,
        #[serde(default)]
        after_frames: u64,
        #[serde(default)]
        quote_prompt: bool,
    },
    Eof {
        #[serde(default)]
        after_frames: u64,
        #[serde(default)]
        end_body: bool,
    },
    Reset {
        #[serde(default)]
        after_frames: u64,
    },
    SilenceBeforeHead {
        ms: Option<u32>,
    },
    Silence {
        #[serde(default)]
        after_frames: u64,
        ms: Option<u32>,
    },
    SlowPrefill {
        ms: u32,
    },
    CloseReused {},
    Unhealthy {},
    NoMetrics {},
    Gauges {
        #[serde(default)]
        running: u32,
        #[serde(default)]
        waiting: u32,
        #[serde(default)]
        kv_usage: f64,
    },
    IgnoreSalt {},
    IgnoreField {
        name: String,
    },
    TimingLeak {
        ms: u32,
    },
    RenameMetric {
        from: String,
        to: String,
    },
    Think {
        text: String,
    },
    Logprob {
        value: f64,
    },
    Speculate {
        accepted_percent: u64,
    },
    NoPrefixCache {},
    NoTokenDetails {},
    Say {
        text: String,
    },
    Pace {
        frames_per_second: NonZeroU32,
    },
    Clock {},
    Script {
        steps: Vec<Step>,
    },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    StreamHead,
    Chunk(Data),
    Raw(Data),
    SleepMs(u32),
    Hold,
    EndBody,
    Close,
    Reset,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a step's data is a string or an array of bytes")]
pub(crate) enum Data {
    Text(String),
    Bytes(Vec<u8>),
}

impl Effect {
    fn is_on_scrapes(&self) -> bool {
        matches!(self, Self::NoMetrics {} | Self::Gauges { .. } | Self::RenameMetric { .. })
    }
}

impl Data {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl TryFrom<Map<String, Value>> for Fault {
    type Error = anyhow::Error;

    fn try_from(fields: Map<String, Value>) -> anyhow::Result<Self> {
        let (scope, effect): (Map<_, _>, Map<_, _>) =
            fields.into_iter().partition(|(name, _)| matches!(&**name, "count" | "marker" | "endpoint"));
        let fault = Self { scope: Scope::deserialize(scope)?, effect: Effect::deserialize(effect)? };
        ensure!(fault.scope.count != Some(0), "`count` must be at least 1");
        if let Effect::Status { status: code, .. } | Effect::ErrorEvent { code, .. } = fault.effect {
            ensure!((300..600).contains(&code), "an error's status is between 300 and 599, not {code}");
        }
        Ok(fault)
    }
}

impl FromStr for Fault {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}

/// The faults in force, oldest first.
#[derive(Default)]
pub(crate) struct Faults(Vec<(Scope, Rc<Effect>)>);

impl Faults {
    pub fn add(&mut self, fault: Fault) -> anyhow::Result<()> {
        (self.0.len() < MAX_FAULTS)
            .then(|| self.0.push((fault.scope, Rc::new(fault.effect))))
            .with_context(|| format!("at most {MAX_FAULTS} faults are in force at once"))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Whether this health check fails.
    pub fn meet_health_check(&mut self) -> bool {
        !self.take(|_, effect| matches!(effect, Effect::Unhealthy {})).is_empty()
    }

    /// The effects on one scrape.
    pub fn meet_scrape(&mut self) -> Vec<Rc<Effect>> {
        self.take(|_, effect| effect.is_on_scrapes())
    }

    /// Whether a request on a connection that has served before is answered by closing it.
    pub fn meet_reuse(&mut self, endpoint: Endpoint, body: &[u8]) -> bool {
        !self
            .take(|scope, effect| matches!(effect, Effect::CloseReused {}) && scope.covers(endpoint, body))
            .is_empty()
    }

    /// The effects on one inference request.
    pub fn meet(&mut self, endpoint: Endpoint, body: &[u8]) -> Vec<Rc<Effect>> {
        self.take(|scope, effect| {
            !(matches!(effect, Effect::CloseReused {} | Effect::Unhealthy {}) || effect.is_on_scrapes())
                && scope.covers(endpoint, body)
        })
    }

    fn take(&mut self, applies: impl Fn(&Scope, &Effect) -> bool) -> Vec<Rc<Effect>> {
        let mut met: Vec<Rc<Effect>> = Vec::new();
        self.0.retain_mut(|(scope, effect)| {
            let kind = discriminant(&**effect);
            if !met.iter().any(|earlier| discriminant(&**earlier) == kind) && applies(scope, effect) {
                met.push(Rc::clone(effect));
                scope.count = scope.count.map(|left| left - 1);
            }
            scope.count != Some(0)
        });
        met
    }
}

impl Scope {
    fn covers(&self, endpoint: Endpoint, body: &[u8]) -> bool {
        self.endpoint.is_none_or(|only| only == endpoint)
            && self.marker.as_ref().is_none_or(|marker| String::from_utf8_lossy(body).contains(marker))
    }
}
