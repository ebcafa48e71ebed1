//! One span for each sampled request, under OpenTelemetry's conventions for generative AI.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use crossbeam::channel::{self, Receiver, Sender};
use futures_util::FutureExt;
use opentelemetry::{
    Array, InstrumentationScope, KeyValue, Value,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{SpanData, SpanExporter},
};
use saltgate_core::{catalog::Endpoint, ids::RequestId};
use saltgate_net::tls;

use super::Trip;
use crate::Config;

const PATH: &str = "/v1/traces";
const QUEUE_SPANS: usize = 8192;
const BATCH_SPANS: usize = 1024;
const GATHER: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);

/// The caller's own span. Its wish to be sampled counts for nothing, or a tenant could flood the collector.
#[derive(Clone, Copy)]
pub struct Parent(TraceId, SpanId);

impl Parent {
    /// From a `traceparent` header.
    pub fn read(header: &[u8]) -> Option<Self> {
        let [_, trace, span, _] = Vec::from_iter(str::from_utf8(header).ok()?.splitn(4, '-'))[..] else {
            return None;
        };
        let (trace, span) = (TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?);
        (trace != TraceId::INVALID && span != SpanId::INVALID).then_some(Self(trace, span))
    }
}

#[derive(Default)]
struct Totals {
    exported: AtomicU64,
    dropped: AtomicU64,
}

/// A worker never waits for the collector: past the queue's bound, spans are dropped.
pub struct Spans {
    ratio: f64,
    queue: Sender<SpanData>,
    totals: Arc<Totals>,
}

impl Spans {
    /// Call it outside any runtime.
    pub fn start(config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(url) = &config.otlp_url else { return Ok(None) };
        let trust =
            tls::client_config(tls::roots(config.otlp_ca_file.as_deref()).context("proxy.otlp_ca_file")?);
        let http =
            reqwest::blocking::Client::builder().no_proxy().tls_backend_preconfigured(trust).timeout(TIMEOUT);
        let url = format!("{}{PATH}", url.trim_end_matches('/').trim_end_matches(PATH));
        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_http().with_http_client(http.build()?);
        let mut exporter = exporter.with_endpoint(url).build().context("proxy.otlp_url")?;
        let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
        exporter
            .set_resource(&Resource::builder().with_service_name("saltgate").with_attribute(version).build());

        let ((queue, spans), totals) = (channel::bounded(QUEUE_SPANS), Arc::<Totals>::default());
        let counted = totals.clone();
        thread::Builder::new().name("spans".into()).spawn(move || export(&exporter, &spans, &counted))?;
        Ok(Some(Self { ratio: config.otlp_sample_ratio, queue, totals }))
    }

    pub fn samples(&self) -> bool {
        rand::random_bool(self.ratio)
    }

    /// Without a parent, the trace's id is the request's.
    pub fn record(&self, id: RequestId, endpoint: Endpoint, parent: Option<Parent>, trip: &Trip<'_>) {
        let operation = match endpoint.upstream() {
            Endpoint::Completions => "text_completion",
            other => other.as_str(),
        };
        let (Parent(trace, parent_span_id), end_time) =
            (parent.unwrap_or(Parent(id.0.as_u128().into(), SpanId::INVALID)), SystemTime::now());
        let span_id = rand::random_range(1..=u64::MAX).into();
        let span = SpanData {
            span_context: SpanContext::new(trace, span_id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id,
            parent_span_is_remote: parent.is_some(),
            span_kind: SpanKind::Server,
            name: trip.model.map_or(operation.into(), |model| format!("{operation} {model}").into()),
            start_time: end_time - trip.took,
            end_time,
            attributes: attributes(id, endpoint, operation, trip),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: if trip.status >= 500 { Status::error("") } else { Status::Unset },
            instrumentation_scope: InstrumentationScope::builder("saltgate").build(),
        };
        if self.queue.try_send(span).is_err() {
            self.totals.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn totals(&self) -> [u64; 2] {
        [self.totals.exported.load(Relaxed), self.totals.dropped.load(Relaxed)]
    }
}

fn attributes(id: RequestId, endpoint: Endpoint, operation: &'static str, trip: &Trip<'_>) -> Vec<KeyValue> {
    let text = |text: &str| Value::from(text.to_owned());
    let count = |count: u32| trip.outcome.map(|_| Value::I64(count.into()));
    let output = |tokens| count(tokens).filter(|_| endpoint != Endpoint::Embeddings);
    let reasons = trip.finish.map(|finish| Value::Array(Array::String(vec![finish.as_str().into()])));
    let all = [
        ("gen_ai.operation.name", Some(operation.into())),
        ("gen_ai.provider.name", Some("vllm".into())),
        ("gen_ai.request.model", trip.model.map(text)),
        ("gen_ai.request.max_tokens", output(trip.max_tokens)),
        ("gen_ai.request.choice.count", output(trip.fanout).filter(|_| trip.fanout > 1)),
        ("gen_ai.response.finish_reasons", reasons),
        ("gen_ai.response.time_to_first_chunk", trip.ttft.map(|ttft| ttft.as_secs_f64().into())),
        ("gen_ai.usage.input_tokens", count(trip.tokens.prompt)),
        ("gen_ai.usage.cache_read.input_tokens", output(trip.tokens.cached)),
        ("gen_ai.usage.output_tokens", output(trip.tokens.completion)),
        ("error.type", trip.code.map(Value::from)),
        ("http.route", Some(endpoint.path().into())),
        ("saltgate.request_id", Some(id.to_string().into())),
        ("saltgate.outcome", trip.outcome.map(|outcome| outcome.as_str().into())),
        ("saltgate.pool", trip.pool.map(text)),
        ("saltgate.tier", trip.tier.map(text)),
    ];
    all.into_iter().filter_map(|(name, value)| Some(KeyValue::new(name, value?))).collect()
}

fn export(exporter: &impl SpanExporter, spans: &Receiver<SpanData>, totals: &Totals) {
    let mut is_failing = false;
    while let Ok(first) = spans.recv() {
        if spans.len() < BATCH_SPANS {
            thread::sleep(GATHER);
        }
        let batch = Vec::from_iter([first].into_iter().chain(spans.try_iter().take(BATCH_SPANS)));
        let count = batch.len() as u64;
        // With a blocking client, the first poll does all.
        let is_sent = exporter.export(batch).now_or_never().is_some_and(|result| result.is_ok());
        if is_sent { &totals.exported } else { &totals.dropped }.fetch_add(count, Relaxed);
        if !std::mem::replace(&mut is_failing, !is_sent) && !is_sent {
            tracing::warn!("the collector at proxy.otlp_url takes no spans, so they are dropped");
        }
    }
}
