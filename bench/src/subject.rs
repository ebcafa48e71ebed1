//! What a sweep puts load on: a server, or a simulation on virtual time.

use std::ops::ControlFlow;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use reqwest::blocking::Client;
use saltgate_core::gauges::{self, Gauges};
use saltgate_loadgen::{Counts, Plan, Report, Server};
use url::Url;

/// A scrape costs vLLM's one frontend process some milliseconds.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(250);
const DRAIN_LIMIT: Duration = Duration::from_secs(30);

/// Is told the time, the counts, and now and then the engine's gauges as read just after them. It can stop the run.
pub type Watch<'a> = &'a mut dyn FnMut(Duration, Counts, Option<Gauges>) -> ControlFlow<()>;

pub trait Subject {
    fn run(&self, plan: &Plan, watch: Watch) -> anyhow::Result<Report>;

    /// The size of the KV cache, as the engine reports it.
    fn kv_tokens(&self) -> Option<u64>;

    /// Waits a while for the engine to finish what it has. None if it has no metrics.
    fn drain(&self) -> Option<Gauges>;
}

pub struct Live {
    metrics: Option<(Client, Url)>,
}

impl Live {
    pub fn without_metrics() -> Self {
        Self { metrics: None }
    }

    /// `metrics_url` is for an engine behind a gateway, and must answer. The server's own need not.
    pub fn watching(server: &Server, metrics_url: Option<&Url>) -> anyhow::Result<Self> {
        let url = metrics_url.cloned().map_or_else(|| server.locate("metrics"), Ok)?;
        let live = Self { metrics: Some((server.client(&url)?, url)) };
        match live.gauges() {
            Some(_) => Ok(live),
            None => metrics_url
                .is_none()
                .then(Self::without_metrics)
                .context("--metrics-url does not answer with vLLM's metrics"),
        }
    }

    fn scrape(&self) -> Option<String> {
        let (client, url) = self.metrics.as_ref()?;
        client.get(url.clone()).send().ok()?.text().ok()
    }

    fn gauges(&self) -> Option<Gauges> {
        gauges::load(&self.scrape()?)
    }
}

impl Subject for Live {
    fn run(&self, plan: &Plan, watch: Watch) -> anyhow::Result<Report> {
        let mut next_scrape = Duration::ZERO;
        saltgate_loadgen::run_watched(plan, |now, counts| {
            let is_due = now >= next_scrape;
            if is_due {
                next_scrape = now + SCRAPE_INTERVAL;
            }
            watch(now, counts, is_due.then(|| self.gauges()).flatten())
        })
    }

    fn kv_tokens(&self) -> Option<u64> {
        gauges::kv_tokens(&self.scrape()?)
    }

    fn drain(&self) -> Option<Gauges> {
        let began = Instant::now();
        loop {
            let gauges = self.gauges()?;
            if gauges.running + gauges.waiting == 0 || began.elapsed() > DRAIN_LIMIT {
                return Some(gauges);
            }
            sleep(SCRAPE_INTERVAL / 5);
        }
    }
}
