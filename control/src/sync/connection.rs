//! Accepts proxies, checks who they are, and carries each session's messages.

use std::time::Duration;

use anyhow::Context;
use futures_util::{SinkExt, StreamExt};
use saltgate_core::{
    key::KeyHash,
    sync::{Greeting, Hello, MAX_HELLO_BYTES, MAX_MESSAGE_BYTES, OLDEST_VERSION, VERSION},
};
use saltgate_net::{
    secrets::Secrets,
    sync::{Wire, codec, encode},
    tls::{self, TlsAcceptor},
};
use serde::Deserialize;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};

use super::{
    Hub,
    driver::{Connection, Inbound, Outbound},
};
use crate::grants::Member;

const HELLO_WITHIN: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What a proxy must get past.
#[derive(Clone)]
pub struct Door {
    pub credentials: Secrets,
    pub tls: Option<TlsAcceptor>,
}

/// All that every version's hello has in common.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// Runs for the daemon's life. While there is no hub, proxies are told to look elsewhere.
pub async fn serve(listener: TcpListener, door: Door, hub: watch::Receiver<Option<Hub>>) {
    loop {
        match listener.accept().await {
            Ok((stream, address)) => {
                let (door, hub) = (door.clone(), hub.borrow().clone());
                tokio::spawn(async move {
                    if let Err(error) = converse(stream, &door, hub).await {
                        tracing::debug!(%address, "a sync connection ended: {error:#}");
                    }
                });
            }
            Err(error) => {
                tracing::error!(%error, "no sync connection can be accepted");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn converse(stream: TcpStream, door: &Door, hub: Option<Hub>) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let channel = timeout(HELLO_WITHIN, tls::accept(stream, door.tls.as_ref())).await??;
    let mut wire = Wire::new(channel, codec(MAX_HELLO_BYTES));
    let hello = timeout(HELLO_WITHIN, wire.next()).await?.context("it sent no hello")??;
    let ((hello, credential), hub) = match (check(&hello, |shown| door.credentials.accepts(shown)), hub) {
        (Ok(checked), Some(hub)) => (checked, hub),
        (Ok(_), None) => return turn_away(wire, Greeting::Standby).await,
        (Err(reason), _) => return turn_away(wire, Greeting::Refused(reason)).await,
    };
    let ((outgoing, to_send), (mut open, _open)) = (mpsc::unbounded_channel(), oneshot::channel());
    let Hello { run, proxy, name, master_fingerprint, follows_pools, runs_errands, .. } = hello.clone();
    let member = Member { run, proxy, name: name.clone(), master_fingerprint, lapsed_at: None };
    let connection = Connection { outgoing, proxy, follows_pools, runs_errands, _open };
    hub.tell(|driver| driver.audit_master_load(hello));
    let session = match hub.ask(|driver| driver.hello(member, connection)).await {
        Some(Ok(session)) => session,
        Some(Err(reason)) => return turn_away(wire, Greeting::Refused(reason)).await,
        None => return turn_away(wire, Greeting::Standby).await,
    };
    tracing::info!(proxy = name, "a proxy has connected");
    wire.codec_mut().set_max_frame_length(MAX_MESSAGE_BYTES);
    let result = tokio::select! {
        result = carry(wire, to_send, &hub) => result,
        () = open.closed() => Ok(()),
        () = door.credentials.withdrawal(credential) => Err(anyhow::anyhow!("its credential was retired")),
    };
    tracing::info!(proxy = name, "a proxy has disconnected");
    drop(hub.inbox.send(Inbound::Closed(session)).await);
    result
}

/// Also returns the hash of the credential. Parse errors are not passed on, since they may quote the credential.
fn check(hello: &[u8], accepts: impl Fn(KeyHash) -> bool) -> Result<(Hello, KeyHash), String> {
    let unreadable = |_| "this is saltgate's sync port, and that was no hello".to_owned();
    let Versioned { version } = serde_json::from_slice(hello).map_err(unreadable)?;
    if !(OLDEST_VERSION..=VERSION).contains(&version) {
        let behind = if version > VERSION { "control" } else { "the proxy" };
        return Err(format!(
            "it speaks version {version} of the sync protocol, and control {OLDEST_VERSION} to {VERSION}; \
             upgrade {behind}"
        ));
    }
    let hello: Hello = serde_json::from_slice(hello).map_err(unreadable)?;
    let credential = KeyHash::of(&hello.credential);
    if !accepts(credential) {
        return Err("its sync credential is not one that control has".into());
    }
    Ok((hello, credential))
}

async fn turn_away(mut wire: Wire, greeting: Greeting) -> anyhow::Result<()> {
    Ok(wire.send(encode(&greeting)?).await?)
}

async fn carry(wire: Wire, mut to_send: mpsc::UnboundedReceiver<Outbound>, hub: &Hub) -> anyhow::Result<()> {
    let (mut sink, mut stream) = wire.split();
    let write = async {
        while let Some(message) = to_send.recv().await {
            sink.feed(encode(&message)?).await?;
            if to_send.is_empty() {
                sink.flush().await?;
            }
        }
        anyhow::Ok(())
    };
    let read = async {
        while let Some(frame) = stream.next().await {
            let report = |error: &_| tracing::error!(%error, "a proxy sent a message that cannot be read");
            let message = Inbound::Message(serde_json::from_slice(&frame?).inspect_err(report)?);
            hub.inbox.send(message).await.ok().context("the term has ended")?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        result = read => result,
        result = write => result,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_hello_needs_the_version_and_the_credential() {
        let id = Uuid::nil();
        let answer = |version: u32, credential: &str| {
            let hello = json!({"version": version, "credential": credential, "master_fingerprint": "f",
                               "proxy": id, "run": id, "name": "p"});
            check(hello.to_string().as_bytes(), |shown| shown == KeyHash::of("right"))
                .map(|(hello, _)| hello.name)
        };
        assert_eq!(answer(VERSION, "right").as_deref(), Ok("p"));
        assert!(answer(VERSION, "wrong").unwrap_err().contains("sync credential"));
        assert_eq!(answer(1, "right").as_deref(), Ok("p"));
        assert!(answer(VERSION + 1, "right").unwrap_err().contains("version 2 of the sync protocol"));
        assert!(answer(VERSION + 1, "right").unwrap_err().ends_with("upgrade control"));
        assert!(answer(OLDEST_VERSION - 1, "right").unwrap_err().ends_with("upgrade the proxy"));
    }
}
