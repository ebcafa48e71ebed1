//! Finds the leader among control's addresses, and carries one session's messages.

use std::{
    io,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Context, bail};
use futures_util::{SinkExt, StreamExt, future::select_all};
use saltgate_core::sync::{Envelope, Greeting, Hello, MAX_MESSAGE_BYTES, Session, Up};
use saltgate_net::{
    secrets::Secrets,
    sync::{Wire, codec, encode},
    tls::Trust,
};
use secrecy::ExposeSecret;
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{Address, driver::Event};

const HANDSHAKE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(100);
/// Two names of one daemon, tried at the same instant, would each end the other's session.
const STAGGER: Duration = Duration::from_millis(20);

/// The driver's end of a session. Dropping it closes the connection at once.
pub(super) struct Connection {
    /// Grows for no longer than the ledger waits on a silent control.
    pub outgoing: mpsc::UnboundedSender<Envelope<Up>>,
    closed: oneshot::Receiver<()>,
}

impl Connection {
    /// Sends what is queued, and waits until control has read it.
    pub async fn finish(self) {
        drop(self.outgoing);
        drop(self.closed.await);
    }
}

pub(super) struct Suitor {
    /// Its credential is filled in for each attempt, from the file as it is then.
    pub hello: Hello,
    pub credential: Secrets,
    pub trust: Trust,
    pub events: mpsc::Sender<Event>,
}

impl Suitor {
    pub async fn keep_connected(self, addresses: Vec<Address>) {
        loop {
            let untried = AtomicUsize::new(addresses.len());
            let courtships = (addresses.iter().zip(0..))
                .map(|(address, position)| Box::pin(self.court(address, STAGGER * position, &untried)));
            let ((address, wire, session), ..) = select_all(courtships).await;
            tracing::info!(%address, epoch = session.epoch, "connected to control");

            let ((outgoing, to_send), (mut open, closed)) = (mpsc::unbounded_channel(), oneshot::channel());
            drop(self.events.send(Event::Connected(session, Connection { outgoing, closed })).await);
            let result = tokio::select! {
                result = carry(wire, to_send, &self.events) => result,
                () = open.closed() => Err(anyhow::anyhow!("control went silent, or the lease lapsed")),
            };
            drop(open);
            if let Err(error) = result {
                tracing::warn!(%address, "lost control: {error:#}");
            }
            drop(self.events.send(Event::Disconnected).await);
            sleep(STAGGER).await;
        }
    }

    /// Tries one address until it welcomes the proxy. A daemon that hangs so delays no other.
    async fn court<'a>(
        &self,
        address: &'a Address,
        delay: Duration,
        untried: &AtomicUsize,
    ) -> (&'a Address, Wire, Session) {
        sleep(delay).await;
        let mut last_problem = None;
        loop {
            let attempt = timeout(HANDSHAKE, self.greet(address)).await.context("it does not answer");
            let problem = match attempt.flatten() {
                Ok((wire, session)) => return (address, wire, session),
                Err(error) => format!("{error:#}"),
            };
            if last_problem.is_none() && untried.fetch_sub(1, Ordering::Relaxed) == 1 {
                drop(self.events.send(Event::Disconnected).await);
            }
            if last_problem.as_ref() != Some(&problem) {
                tracing::warn!(%address, "no session with control: {problem}");
            }
            last_problem = Some(problem);
            sleep(RETRY).await;
        }
    }

    async fn greet(&self, address: &Address) -> anyhow::Result<(Wire, Session)> {
        let stream = TcpStream::connect(&address.authority).await?;
        stream.set_nodelay(true)?;
        let channel = self.trust.secure(stream, address.tls_name.as_ref()).await;
        let channel = channel.context("TLS failed; see control.tls_cert_file and proxy.control_ca_file")?;
        let mut wire = Wire::new(channel, codec(MAX_MESSAGE_BYTES));
        let credential = self.credential.first().expose_secret().to_owned();
        wire.send(encode(&Hello { credential, ..self.hello.clone() })?).await?;
        let greeting = wire.next().await.context("it closed the connection")?;
        let greeting = greeting.context("is this its sync port, and does it want tls://?")?;
        match serde_json::from_slice(&greeting)? {
            Greeting::Welcome(session) => Ok((wire, session)),
            Greeting::Standby => bail!("it is not the leader"),
            Greeting::Refused(reason) => bail!("it refuses this proxy: {reason}"),
        }
    }
}

async fn carry(
    wire: Wire,
    mut to_send: mpsc::UnboundedReceiver<Envelope<Up>>,
    events: &mpsc::Sender<Event>,
) -> anyhow::Result<()> {
    let (mut sink, mut stream) = wire.split();
    let write = async {
        while let Some(envelope) = to_send.recv().await {
            sink.feed(encode(&envelope)?).await?;
            if to_send.is_empty() {
                sink.flush().await?;
            }
        }
        anyhow::Ok(sink.close().await?)
    };
    let read = async {
        while let Some(frame) = stream.next().await {
            // TLS takes a close without its own farewell for an error.
            if frame.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof) {
                break;
            }
            // Nobody listens once the proxy is stopping.
            drop(events.send(Event::Received(serde_json::from_slice(&frame?)?)).await);
        }
        if events.is_closed() { Ok(()) } else { bail!("it closed the connection") }
    };
    tokio::try_join!(write, read).map(drop)
}
