//! The state that all connections share. One thread owns it.

use std::cell::{Cell, RefCell};
use std::time::{SystemTime, UNIX_EPOCH};

use saltgate_tokens::Tokenizer;

use crate::adapters::Adapters;
use crate::batch::{Batcher, Gauges};
use crate::cache::PrefixCache;
use crate::config::Config;
use crate::faults::{Effect, Faults};
use crate::gate::Gate;
use crate::metrics::Metrics;
use crate::stepper::Stepper;
use crate::watch::{RequestLog, Tally};

pub struct Engine {
    pub config: Config,
    pub tokenizer: Tokenizer,
    pub cache: RefCell<PrefixCache>,
    /// With a timing profile. It has a cache of its own.
    pub stepper: Option<Stepper>,
    pub faults: RefCell<Faults>,
    pub adapters: RefCell<Adapters>,
    pub gate: Gate,
    pub log: RefCell<RequestLog>,
    pub tally: RefCell<Tally>,
    pub metrics: Metrics,
    /// Inference requests not yet ended.
    pub open: Cell<usize>,
}

impl Engine {
    pub fn new(mut config: Config) -> anyhow::Result<Self> {
        let mut faults = Faults::default();
        config.faults.drain(..).try_for_each(|fault| faults.add(fault))?;
        Ok(Self {
            tokenizer: Tokenizer::simulated(),
            cache: RefCell::new(PrefixCache::new(config.cache_tokens)),
            stepper: config.timing.clone().map(Batcher::new).transpose()?.map(Stepper::new),
            faults: RefCell::new(faults),
            adapters: RefCell::default(),
            gate: Gate::default(),
            log: RefCell::default(),
            tally: RefCell::default(),
            metrics: Metrics::new(&config),
            open: Cell::new(0),
            config,
        })
    }

    /// None if a fault withholds them.
    pub fn render_metrics(&self) -> Option<String> {
        // Without a timing profile the engine takes any number of requests, so its cache is never full.
        let (open, held) = (self.open.get() as u64, self.gate.held() as u64);
        let unbatched = Gauges { running: open - held, waiting: held, ..Gauges::default() };
        let mut gauges = self.stepper.as_ref().map_or(unbatched, Stepper::gauges);
        let (effects, mut renamed) = (self.faults.borrow_mut().meet_scrape(), None);
        for effect in &effects {
            match **effect {
                Effect::Gauges { running, waiting, kv_usage } => {
                    gauges = Gauges { running: running.into(), waiting: waiting.into(), kv_usage, ..gauges };
                }
                Effect::RenameMetric { ref from, ref to } => renamed = Some((from, to)),
                _ => return None,
            }
        }
        let text = self.metrics.render(gauges);
        Some(renamed.iter().fold(text, |text, (from, to)| text.replace(*from, to)))
    }
}

pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
