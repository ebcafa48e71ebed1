//! `/metrics`, under vLLM's names and labels.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::batch::Gauges;
use crate::cache::BLOCK_TOKENS;
use crate::config::Config;

const FIRST_TOKEN_BUCKETS_S: [f64; 22] = [
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0,
    80.0, 160.0, 640.0, 2560.0,
];
const REQUEST_BUCKETS_S: [f64; 21] = [
    0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0, 480.0,
    960.0, 1920.0, 7680.0,
];

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    running: Gauge,
    waiting: Gauge,
    waiting_by_reason: Family<Label, Gauge>,
    kv_usage: Gauge<f64, AtomicU64>,
    preemptions: Counter,
    finished: Family<Label, Counter>,
    /// Drafted and accepted tokens. They are families, so that they appear only once it speculates.
    drafts: [Family<[(&'static str, &'static str); 0], Counter>; 2],
    pub cache_queries: Counter,
    pub cache_hits: Counter,
    pub prompt_tokens: Counter,
    pub generation_tokens: Counter,
    pub first_token_s: Histogram,
    pub request_s: Histogram,
}

impl Metrics {
    pub fn new(config: &Config) -> Self {
        let mut registry = Registry::with_labels([("engine".into(), "0".into())].into_iter());
        let cache_config =
            add(&mut registry, "cache_config_info", Family::<Vec<(&str, String)>, Gauge>::default());
        let r = registry.sub_registry_with_label(("model_name".into(), config.model.clone().into()));
        let blocks = config.cache_tokens as usize / BLOCK_TOKENS;
        let sizes = vec![
            ("block_size", BLOCK_TOKENS.to_string()),
            ("enable_prefix_caching", if blocks > 0 { "True" } else { "False" }.to_owned()),
            ("kv_cache_size_tokens", (blocks * BLOCK_TOKENS).to_string()),
            ("num_gpu_blocks", blocks.to_string()),
        ];
        cache_config.get_or_create(&sizes).set(1);
        Self {
            running: add(r, "num_requests_running", Gauge::default()),
            waiting: add(r, "num_requests_waiting", Gauge::default()),
            waiting_by_reason: add(r, "num_requests_waiting_by_reason", Family::default()),
            kv_usage: add(r, "kv_cache_usage_perc", Gauge::default()),
            preemptions: add(r, "num_preemptions", Counter::default()),
            finished: add(r, "request_success", Family::default()),
            drafts: ["draft", "accepted"]
                .map(|kind| add(r, &format!("spec_decode_num_{kind}_tokens"), Family::default())),
            cache_queries: add(r, "prefix_cache_queries", Counter::default()),
            cache_hits: add(r, "prefix_cache_hits", Counter::default()),
            prompt_tokens: add(r, "prompt_tokens", Counter::default()),
            generation_tokens: add(r, "generation_tokens", Counter::default()),
            first_token_s: add(r, "time_to_first_token_seconds", Histogram::new(FIRST_TOKEN_BUCKETS_S)),
            request_s: add(r, "e2e_request_latency_seconds", Histogram::new(REQUEST_BUCKETS_S)),
            registry,
        }
    }

    pub fn count_finished(&self, reason: &'static str) {
        self.finished.get_or_create(&[("finished_reason", reason)]).inc();
    }

    pub fn count_drafts(&self, drafted: u64, accepted: u64) {
        for (counter, tokens) in self.drafts.iter().zip([drafted, accepted]) {
            counter.get_or_create(&[]).inc_by(tokens);
        }
    }

    pub fn render(&self, Gauges { running, waiting, kv_usage, preemptions }: Gauges) -> String {
        self.preemptions.inc_by(preemptions - self.preemptions.get());
        self.running.set(running as i64);
        self.waiting.set(waiting as i64);
        self.waiting_by_reason.get_or_create(&[("reason", "capacity")]).set(waiting as i64);
        self.kv_usage.set(kv_usage);
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, metric: M) -> M {
    registry.register(format!("vllm:{name}"), "Simulated", metric.clone());
    metric
}
