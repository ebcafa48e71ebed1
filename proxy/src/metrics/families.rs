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
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{
        MetricType::{self, Counter, Gauge, Histogram},
        counter::ConstCounter,
    },
};
use saltgate_core::{catalog::Endpoint, usage::Outcome};

use super::{Counters, WorkerView, counters::DURATION_BUCKETS_MS};
use crate::{
    engines::Member,
    relay::{self, Driver},
    routes::{MODES, Services},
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
        self.durations(out)?;
        self.relays(out)?;
        self.link(out)?;
        self.pools(out)?;
        self.engines(out)
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn one(&mut self, kind: MetricType, name: &str, help: &str, value: u64) -> fmt::Result {
        sample(self.0.encode_descriptor(name, help, None, kind)?, kind, value)
    }

    fn each<const N: usize>(
        &mut self,
        (kind, name, help): (MetricType, &str, &str),
        labels: [&str; N],
        series: impl IntoIterator<Item = ([impl AsRef<str>; N], u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        for (values, value) in series {
            // The library does not escape, and an engine's URL is an operator's text.
            let escaped = values.iter().map(|value| value.as_ref().replace('\\', r"\\").replace('"', "\\\""));
            let labels: Vec<_> = labels.into_iter().zip(escaped).collect();
            sample(family.encode_family(&labels)?, kind, value)?;
        }
        Ok(())
    }
}

fn sample(mut encoder: MetricEncoder, kind: MetricType, value: u64) -> fmt::Result {
    match kind {
        Counter => ConstCounter::new(value).encode(encoder),
        _ => encoder.encode_gauge(&value),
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

    fn durations(&self, out: &mut Page) -> fmt::Result {
        let bounds = DURATION_BUCKETS_MS.into_iter().map(|ms| ms as f64 / 1e3).chain([f64::MAX]);
        let buckets: Vec<_> =
            bounds.zip(0..).map(|(bound, at)| (bound, self.sum(|c| &c.durations[at]))).collect();
        let (sum, count) = (self.sum(|c| &c.duration_sum_us), buckets.iter().map(|(_, count)| count).sum());
        let help = "From an admitted request's head to the end of its reply.";
        let mut encoder = out.0.encode_descriptor("request_duration_seconds", help, None, Histogram)?;
        encoder.encode_histogram::<NoLabelSet>(sum as f64 / 1e6, count, &buckets, None)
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
