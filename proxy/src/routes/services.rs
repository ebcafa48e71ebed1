//! What every worker reads, and whether it adds up to a proxy that would serve a request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use serde_json::json;

use super::{Cors, free::Allowances, uploads::Uploads};
use crate::{
    Config,
    admission::Gate,
    engines::Engines,
    ledger::Mode,
    refusal::Refusal,
    telemetry::{Objectives, Spans},
};

pub const HEALTH: &str = r#"{"status":"ok"}"#;

pub struct Services {
    pub gate: Gate,
    pub engines: Arc<Engines>,
    pub(super) body_limit_bytes: usize,
    pub uploads: Uploads,
    pub(super) cors: Cors,
    pub(super) body_timeout: Duration,
    pub(super) allowances: Allowances,
    pub(super) objectives: Objectives,
    pub(super) log_requests: bool,
    pub spans: Option<Spans>,
    stopping: AtomicBool,
}

pub const MODES: [(Mode, &str); 4] = [
    (Mode::Starting, "starting"),
    (Mode::Connected, "connected"),
    (Mode::Degraded, "degraded"),
    (Mode::Expired, "expired"),
];

impl Services {
    pub fn new(config: &Config, engines: Arc<Engines>, gate: Gate, spans: Option<Spans>) -> Self {
        Self {
            gate,
            engines,
            body_limit_bytes: config.body_limit_bytes,
            uploads: Uploads::new(config.body_memory_bytes, config.body_limit_bytes),
            cors: Cors(config.cors_origins.clone()),
            body_timeout: Duration::from_millis(config.body_timeout_ms),
            allowances: Allowances::new(config.free_rpm),
            objectives: Objectives {
                ttft: Duration::from_millis(config.slo_ttft_ms),
                per_token: Duration::from_millis(config.slo_tpot_ms),
            },
            log_requests: config.log_requests,
            spans,
            stopping: false.into(),
        }
    }

    pub fn begin_stopping(&self) {
        self.stopping.store(true, Relaxed);
    }

    /// Why a new proxy should not take connections yet.
    pub fn obstacle_to_takeover(&self) -> Option<&'static str> {
        if self.gate.status().mode != Mode::Connected {
            Some("it has no session with control")
        } else if self.engines.table().members().any(|member| member.replica.is_unproven()) {
            Some("it is still proving an engine")
        } else if !self.engines.can_serve_any_model() {
            Some("no engine is fit to serve")
        } else {
            None
        }
    }

    /// The status and body of `/ready`, which takes no key and so names no model or engine.
    ///
    /// A degraded proxy is ready: in an outage of control every proxy is degraded, and they still serve.
    pub fn readiness(&self) -> (u16, String) {
        let status = self.gate.status();
        let cause = if self.stopping.load(Relaxed) {
            Some(Refusal::ShuttingDown)
        } else if matches!(status.mode, Mode::Starting | Mode::Expired) {
            Some(Refusal::ControlUnavailable)
        } else if status.spool_full {
            Some(Refusal::SpoolFull)
        } else if !self.engines.can_serve_any_model() {
            Some(Refusal::NoEngine)
        } else {
            None
        };
        let mode = MODES.iter().find(|(mode, _)| *mode == status.mode).map_or("", |(_, name)| name);
        let body =
            json!({"ready": cause.is_none(), "mode": mode, "cause": cause.as_ref().map(Refusal::code)});
        (if cause.is_none() { 200 } else { 503 }, body.to_string())
    }
}
