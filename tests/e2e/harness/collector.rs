//! Receives spans over OTLP/HTTP.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span};
use prost::Message;
use tokio::{net::TcpListener, runtime::Runtime};

use super::{Builder, wait_for};

pub struct Collector {
    url: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
    _runtime: Runtime,
}

impl Collector {
    pub fn start() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (listener, bodies) =
            (runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), bodies.clone());
        let router =
            Router::new().route("/v1/traces", post(async move |body: Bytes| kept.lock().unwrap().push(body)));
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, bodies, _runtime: runtime }
    }

    pub fn spans(&self) -> Vec<Span> {
        let bodies = self.bodies.lock().unwrap().clone();
        let exports = bodies
            .into_iter()
            .flat_map(|body| ExportTraceServiceRequest::decode(body).unwrap().resource_spans);
        exports.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect()
    }

    #[track_caller]
    pub fn span(&self, request_id: &str) -> Span {
        wait_for("a request's span", || {
            self.spans().into_iter().find(|span| format!("{span:?}").contains(request_id))
        })
    }

    /// Every byte that has come.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bodies.lock().unwrap().concat()).into_owned()
    }
}

impl Builder {
    /// Every request has a span.
    pub fn traced(self, collector: &Collector) -> Self {
        self.proxy_setting("otlp_url", &collector.url).proxy_setting("otlp_sample_ratio", "1.0")
    }
}
