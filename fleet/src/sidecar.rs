//! Serves an engine's `/metrics` on a port of its own, so that reading them gives no way to the API. In a pod it also
//! holds back the engine's end, until that has left the routing table and has finished its requests.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::TryFutureExt;
use reqwest::{Client, redirect};
use saltgate_core::gauges;
use saltgate_net::http::{self, read_body};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::SetOnce,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use url::Url;

/// The controller's scrape carries this once no proxy routes to the engine.
pub(crate) const UNROUTED_HEADER: &str = "x-saltgate-unrouted";

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const MAX_REPLY_BYTES: usize = 4 << 20;
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// Under the 5 s after which vLLM closes an idle connection.
const IDLE: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(200);

pub struct Settings {
    pub engine: Url,
    pub listen: SocketAddr,
    /// An engine that reports another ends the sidecar with an error, and so its pod is never ready.
    pub engine_version: Option<String>,
    /// Exists from the first good scrape until the end of the drain that SIGTERM begins.
    pub serving_file: Option<PathBuf>,
    /// How long a drain waits for the controller's word.
    pub routing_wait: Duration,
}

struct Sidecar {
    settings: Settings,
    http: Client,
    has_served: AtomicBool,
    fault: SetOnce<String>,
    is_unrouted: AtomicBool,
}

/// Until SIGTERM or SIGINT, and the end of any drain. `listening` is told the address.
pub fn run(settings: Settings, listening: impl FnOnce(SocketAddr)) -> anyhow::Result<()> {
    ensure!(settings.engine.scheme() == "http", "the engine's URL must start with http://");
    let http = Client::builder().no_proxy().tls_certs_only([]).redirect(redirect::Policy::none());
    let http = http.pool_idle_timeout(IDLE).timeout(ANSWER_LIMIT).build()?;
    let sidecar = Arc::new(Sidecar {
        settings,
        http,
        has_served: false.into(),
        fault: SetOnce::new(),
        is_unrouted: false.into(),
    });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let Settings { listen, serving_file, .. } = &sidecar.settings;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let listener =
            TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        listening(listener.local_addr()?);
        let routes = Router::new().route("/metrics", get(metrics)).with_state(sidecar.clone());
        tokio::spawn(http::serve(listener, None, routes, CancellationToken::new()));
        let terminated = tokio::select! {
            _ = terminate.recv() => true,
            _ = interrupt.recv() => false,
            fault = sidecar.fault.wait() => bail!(fault.clone()),
        };
        let Some(file) = serving_file.as_ref().filter(|file| terminated && file.exists()) else {
            return Ok(());
        };
        sidecar.drain().await;
        fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))
    })
}

async fn metrics(State(sidecar): State<Arc<Sidecar>>, headers: HeaderMap) -> Response {
    sidecar.is_unrouted.fetch_or(headers.contains_key(UNROUTED_HEADER), Relaxed);
    match sidecar.meet().and_then(|()| sidecar.get("/metrics")).await {
        Ok(text) => ([(CONTENT_TYPE, PROMETHEUS_TEXT)], text).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")).into_response(),
    }
}

impl Sidecar {
    async fn get(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        let reply = self.http.get(self.settings.engine.join(path)?).send().await?.error_for_status()?;
        read_body(reply, MAX_REPLY_BYTES)
            .await?
            .with_context(|| format!("{path} has more than {MAX_REPLY_BYTES} bytes"))
    }

    /// Comes before the first scrape that could make the pod ready.
    async fn meet(&self) -> anyhow::Result<()> {
        if self.has_served.load(Relaxed) {
            return Ok(());
        } else if let Some(wanted) = &self.settings.engine_version {
            let version = serde_json::from_slice::<Value>(&self.get("/version").await?)?["version"].take();
            if version != **wanted {
                let fault =
                    format!("the engine's version is {version}, and the profile's engineVersion is {wanted}");
                drop(self.fault.set(fault.clone()));
                bail!(fault);
            }
        }
        self.get("/health").await?;
        if let Some(file) = &self.settings.serving_file {
            fs::write(file, "").with_context(|| format!("cannot write {}", file.display()))?;
        }
        self.has_served.store(true, Relaxed);
        Ok(())
    }

    /// The pod's grace period bounds it.
    async fn drain(&self) {
        self.is_unrouted.store(false, Relaxed);
        let deadline = Instant::now() + self.settings.routing_wait;
        tracing::info!("waiting for the engine to leave the routing table");
        while !self.is_unrouted.load(Relaxed) && Instant::now() < deadline {
            sleep(POLL).await;
        }
        tracing::info!(
            confirmed = self.is_unrouted.load(Relaxed),
            "waiting for the engine's requests to end"
        );
        while self.may_be_busy().await {
            sleep(POLL).await;
        }
    }

    /// Only an engine that is not there at all is taken to be idle without saying so.
    async fn may_be_busy(&self) -> bool {
        match self.get("/metrics").await {
            Ok(text) => gauges::load(&String::from_utf8_lossy(&text))
                .is_none_or(|gauges| gauges.running + gauges.waiting > 0),
            Err(error) => !error.downcast_ref().is_some_and(reqwest::Error::is_connect),
        }
    }
}
