//! Serves the small HTTP ports: the admin API, metrics and probes. Their connections share a process's
//! files with its real work, so they are few and do not idle for long.

use std::{sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::tls::{self, TlsAcceptor};

/// More wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
/// For a handshake, and for each request's head.
const PATIENCE: Duration = Duration::from_secs(20);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Returns once `stop` is cancelled and open requests are answered.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Router, stop: CancellationToken) {
    let (places, open) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), GracefulShutdown::new());
    let accepting = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let (tls, routes, open) = (tls.clone(), TowerToHyperService::new(routes.clone()), open.watcher());
            tokio::spawn(async move {
                let _place = place;
                let Ok(Ok(channel)) = timeout(PATIENCE, tls::accept(socket, tls.as_ref())).await else {
                    return;
                };
                let mut builder = http1::Builder::new();
                builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
                drop(open.watch(builder.serve_connection(TokioIo::new(channel), routes)).await);
            });
        }
    };
    stop.run_until_cancelled(accepting).await;
    drop(listener);
    open.shutdown().await;
}

/// The body of a reply from such a port. None if it is longer than `most_bytes`.
pub async fn read_body(mut reply: reqwest::Response, most_bytes: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > most_bytes {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, net::TcpStream};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_connection_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut silent = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(serve(listener, None, Router::new(), CancellationToken::new()));
        silent.read_to_end(&mut Vec::new()).await.unwrap();
    }
}
