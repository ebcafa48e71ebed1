//! Every metric, summed over the workers when it is scraped. `docs/metrics.md` lists the same.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType::{Counter, Gauge},
        counter::ConstCounter,
    },
};
use saltgate_core::{catalog::Endpoint, usage::Outcome};

use super::{
    Counters, WorkerView,
    page::Page,
    service::{DURATION_BUCKETS_MS, PER_TOKEN_BUCKETS_MS, Series, Spread, TTFT_BUCKETS_MS},
};
use crate::{
    engines::Member,
    relay::{self, Driver},
    routes::{MODES, Services},
    telemetry::{Trip, Verdict},
};

pub struct Families {
    pub services: Arc<Services>,
    pub workers: Vec<WorkerView>,
}

impl fmt::Debug for Families {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Families")
    }
}

impl Collector for Families {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Page(encoder);
        self.requests(out)?;
        self.service(out)?;
        self.relays(out)?;
        self.link(out)?;
        self.pools(out)?;
        self.engines(out)
    }
}

impl Families {
    fn sum(&self, cell: impl Fn(&Counters) -> &AtomicU64) -> u64 {
        self.workers.iter().map(|worker| cell(&worker.counters).load(Relaxed)).sum()
    }

    fn requests(&self, out: &mut Page) -> fmt::Result {
        let by_worker = |cell: fn(&Counters) -> &AtomicU64| {
            let workers = self.workers.iter().enumerate();
            workers.map(move |(index, worker)| ([index.to_string()], cell(&worker.counters).load(Relaxed)))
        };
        out.each(
            (Counter, "connections", "Connections accepted."),
            ["worker"],
            by_worker(|c| &c.connections),
        )?;
        out.each(
            (Gauge, "open_connections", "Connections open."),
            ["worker"],
            by_worker(|c| &c.open_connections),
        )?;
        out.one(Gauge, "open_requests", "Inference requests open.", self.sum(|c| &c.open_requests))?;
        let arriving = self.sum(|c| &c.arriving_requests);
        out.one(Gauge, "arriving_requests", "Open requests that are not yet admitted.", arriving)?;
        let counted = self.sum(|c| &c.counted_prompts);
        out.one(Counter, "counted_prompts", "Admissions that took the tokenizer.", counted)?;
        let body_bytes = self.services.uploads.held_bytes() as u64;
        out.one(Gauge, "body_bytes", "What bodies hold of body_memory_bytes.", body_bytes)?;
        out.one(Counter, "panics", "Requests ended by a fault in the proxy.", self.sum(|c| &c.panics))?;

        let ends =
            Endpoint::ALL.into_iter().flat_map(|endpoint| Outcome::ALL.map(|outcome| (endpoint, outcome)));
        let ends = ends.filter(|&(_, outcome)| outcome != Outcome::ProxyDied).map(|(endpoint, outcome)| {
            (
                [endpoint.as_str(), outcome.as_str()],
                self.sum(|c| &c.requests[endpoint as usize][outcome as usize]),
            )
        });
        out.each((Counter, "requests", "Admitted requests that have ended."), ["endpoint", "outcome"], ends)?;

        let mut refusals = BTreeMap::new();
        for (code, count) in self.workers.iter().flat_map(|worker| worker.counters.refusals.lock().clone()) {
            *refusals.entry([code]).or_default() += count;
        }
        out.each((Counter, "refusals", "Requests that the gateway refused."), ["code"], refusals)
    }

    fn service(&self, out: &mut Page) -> fmt::Result {
        let (mut sums, mut durations) = (BTreeMap::<[String; 2], Series>::new(), Spread::default());
        // An alert on a rate misses the first rise of a series that did not exist before.
        sums.insert(Trip::default().labels().map(str::to_owned), Series::default());
        for service in self.workers.iter().map(|worker| worker.counters.service.lock()) {
            durations.add(&service.durations);
            service
                .series()
                .for_each(|(labels, series)| sums.entry(labels.map(str::to_owned)).or_default().add(series));
        }
        let all = || sums.iter().map(|([pool, tier], series)| (&**pool, &**tier, series));
        let help = "From an admitted request's head to the end of its reply.";
        out.histograms(("request_duration_seconds", help, &DURATION_BUCKETS_MS), [], [([], durations)])?;
        let ttfts = all().map(|(pool, tier, series)| ([pool, tier], series.ttft));
        out.histograms(
            ("ttft_seconds", "Time to a stream's first event.", &TTFT_BUCKETS_MS),
            ["pool", "tier"],
            ttfts,
        )?;
        let paces = all().map(|(pool, tier, series)| ([pool, tier], series.per_token));
        let help = "A stream's mean time for each token after its first.";
        out.histograms(("time_per_token_seconds", help, &PER_TOKEN_BUCKETS_MS), ["pool", "tier"], paces)?;

        let mut split = |name, help, label, counts: fn(&Series) -> Vec<(&'static str, u64)>| {
            let series = all().flat_map(|(pool, tier, series)| {
                counts(series).into_iter().map(move |(value, count)| ([pool, tier, value], count))
            });
            out.each((Counter, name, help), ["pool", "tier", label], series)
        };
        split("responses", "Inference requests that have ended.", "result", |series| {
            Verdict::NAMES.into_iter().zip(series.verdicts).collect()
        })?;
        split("limited", "Requests that a tenant's limit refused.", "cap", |series| {
            series.limited.clone().into_iter().collect()
        })?;
        split("tokens", "Tokens by the engines' counts.", "kind", |series| {
            ["prompt", "cached", "completion"].into_iter().zip(series.tokens).collect()
        })?;
        let good = all().map(|(pool, tier, series)| ([pool, tier], series.good_tokens));
        out.each(
            (Counter, "good_tokens", "Output of requests within the objectives."),
            ["pool", "tier"],
            good,
        )?;
        let spans = self.services.spans.as_ref().map(|spans| spans.totals()).unwrap_or_default();
        out.each(
            (Counter, "spans", "Sampled spans."),
            ["result"],
            [["exported"], ["dropped"]].into_iter().zip(spans),
        )
    }

    fn relays(&self, out: &mut Page) -> fmt::Result {
        let in_use = [Driver::Pump, Driver::Pingora].map(|driver| {
            ([driver.as_str()], self.workers.iter().any(|worker| worker.driver == driver).into())
        });
        out.each((Gauge, "driver", "1 for the driver of plaintext HTTP/1 streams."), ["driver"], in_use)?;
        let by_driver = |counts: fn(&relay::Counters) -> [(&'static str, u64); 2]| {
            let mut sums = BTreeMap::new();
            for (driver, count) in self.workers.iter().flat_map(|worker| counts(&worker.relay)) {
                *sums.entry([driver]).or_default() += count;
            }
            sums
        };
        out.each((Counter, "streams", "Streams relayed."), ["driver"], by_driver(relay::Counters::streams))?;
        out.each((Counter, "frames", "Events relayed."), ["driver"], by_driver(relay::Counters::frames))?;
        let shortages = self.workers.iter().map(|worker| worker.relay.buffer_shortages()).sum();
        out.one(Counter, "pump_buffer_shortages", "Reads that waited for a buffer of the pump.", shortages)?;
        let retries = self.workers.iter().map(|worker| worker.relay.retries()).sum();
        out.one(Counter, "engine_retries", "Further attempts at an engine.", retries)
    }

    fn link(&self, out: &mut Page) -> fmt::Result {
        let status = self.services.gate.status();
        let modes = MODES.map(|(mode, name)| ([name], (mode == status.mode).into()));
        out.each((Gauge, "mode", "1 for the mode that the proxy is in."), ["mode"], modes)?;
        let encoder =
            out.0.encode_descriptor("degraded_seconds", "Time spent in degraded mode.", None, Counter)?;
        ConstCounter::new(status.degraded_ms as f64 / 1e3).encode(encoder)?;
        out.one(
            Counter,
            "degraded_admissions",
            "Requests admitted without control.",
            status.degraded_admissions,
        )?;
        out.one(Counter, "asks", "Requests that control was asked to decide.", status.asks)?;
        out.one(Gauge, "spool_bytes", "Size of the usage that has yet to settle.", status.spool_bytes)?;
        out.one(Gauge, "spool_records", "Usage records that have yet to settle.", status.spool_records)?;
        let age_s = status.oldest_unsettled.map_or(0, |ended| self.services.gate.now().since(ended) / 1_000);
        out.one(Gauge, "oldest_unsettled_seconds", "Age of the oldest of those.", age_s)?;
        out.one(Gauge, "spool_full", "1 while a full spool refuses requests.", status.spool_full.into())
    }

    fn pools(&self, out: &mut Page) -> fmt::Result {
        let table = self.services.engines.table();
        let lines: Vec<_> =
            table.lines().map(|(pool, line)| (pool.as_str(), line.is_saturated(), line.totals())).collect();
        let saturated = lines.iter().map(|&(pool, is_saturated, _)| ([pool], is_saturated.into()));
        out.each((Gauge, "pool_saturated", "1 while requests wait their turn."), ["pool"], saturated)?;
        let queued = lines.iter().map(|(pool, _, totals)| ([*pool], totals.waiting));
        out.each((Gauge, "queued_requests", "Requests that wait their turn."), ["pool"], queued)?;
        let exits = lines.iter().flat_map(|&(pool, _, totals)| {
            [("sent", totals.sent), ("shed", totals.shed), ("left", totals.left)]
                .map(|(exit, count)| ([pool, exit], count))
        });
        out.each((Counter, "queue_exits", "Requests that came to a saturated pool."), ["pool", "exit"], exits)
    }

    fn engines(&self, out: &mut Page) -> fmt::Result {
        let table = self.services.engines.table();
        let mut each = |kind, name, help, value: fn(&Member) -> u64| {
            let series = table.members().map(|m| ([m.replica.pool.as_str(), &m.replica.url], value(m)));
            out.each((kind, name, help), ["pool", "engine"], series)
        };
        each(Gauge, "engine_ready", "1 while the engine answers and is proven.", |m| {
            m.replica.is_ready().into()
        })?;
        each(Gauge, "engine_draining", "1 while the engine gets no new request.", |m| m.draining.into())?;
        each(Gauge, "engine_open_requests", "This proxy's requests there.", |m| m.replica.open_requests())?;
        each(Gauge, "engine_foreign_requests", "Others' requests there.", |m| m.replica.foreign_requests())?;
        each(Counter, "engine_ejections", "Ejections for failing requests.", |m| {
            m.replica.total(|post| &post.ejections)
        })?;
        each(Counter, "engine_requests", "Requests sent there.", |m| m.replica.total(|post| &post.requests))?;
        each(Counter, "engine_spills", "Requests sent there for load.", |m| {
            m.replica.total(|post| &post.spills)
        })?;
        each(Counter, "engine_failures", "Requests that it failed.", |m| {
            m.replica.total(|post| &post.failures)
        })?;

        let proofs = table.members().flat_map(|Member { replica, .. }| {
            [
                ("passed", replica.total(|post| &post.proofs_passed)),
                ("failed", replica.total(|post| &post.proofs_failed)),
            ]
            .map(|(result, count)| ([replica.pool.as_str(), &replica.url, result], count))
        });
        out.each((Counter, "engine_proofs", "Isolation proofs."), ["pool", "engine", "result"], proofs)
    }
}
