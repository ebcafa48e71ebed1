//! Finds the leader among control's addresses, and carries one session's messages.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, future::select_all};
use saltgate_core::sync::{Envelope, Greeting, Hello, MAX_MESSAGE_BYTES, Session, Up};
use serde::Serialize;
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::driver::Event;

const HANDSHAKE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(100);
/// Two names of one daemon, tried at the same instant, would each end the other's session.
const STAGGER: Duration = Duration::from_millis(20);

type Wire = Framed<TcpStream, LengthDelimitedCodec>;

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

pub(super) async fn keep_connected(addresses: Vec<String>, hello: Hello, events: mpsc::Sender<Event>) {
    loop {
        let untried = AtomicUsize::new(addresses.len());
        let courtships = addresses.iter().zip(0..).map(|(address, position)| {
            Box::pin(court(address, STAGGER * position, &hello, &untried, &events))
        });
        let ((address, wire, session), ..) = select_all(courtships).await;
        tracing::info!(address, epoch = session.epoch, "connected to control");

        let ((outgoing, to_send), (mut open, closed)) = (mpsc::unbounded_channel(), oneshot::channel());
        drop(events.send(Event::Connected(session, Connection { outgoing, closed })).await);
        let result = tokio::select! {
            result = carry(wire, to_send, &events) => result,
            () = open.closed() => Err(anyhow::anyhow!("control went silent, or the lease lapsed")),
        };
        drop(open);
        if let Err(error) = result {
            tracing::warn!(address, "lost control: {error:#}");
        }
        drop(events.send(Event::Disconnected).await);
        sleep(STAGGER).await;
    }
}

/// Tries one address until it welcomes the proxy. A daemon that hangs so delays no other.
async fn court<'a>(
    address: &'a str,
    delay: Duration,
    hello: &Hello,
    untried: &AtomicUsize,
    events: &mpsc::Sender<Event>,
) -> (&'a str, Wire, Session) {
    sleep(delay).await;
    let mut last_problem = None;
    loop {
        let attempt = timeout(HANDSHAKE, greet(address, hello)).await.context("it does not answer");
        let problem = match attempt.flatten() {
            Ok((wire, session)) => return (address, wire, session),
            Err(error) => format!("{error:#}"),
        };
        if last_problem.is_none() && untried.fetch_sub(1, Ordering::Relaxed) == 1 {
            drop(events.send(Event::Disconnected).await);
        }
        if last_problem.as_ref() != Some(&problem) {
            tracing::warn!(address, "no session with control: {problem}");
        }
        last_problem = Some(problem);
        sleep(RETRY).await;
    }
}

async fn greet(address: &str, hello: &Hello) -> anyhow::Result<(Wire, Session)> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let mut wire = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_framed(stream);
    wire.send(encode(hello)?).await?;
    let greeting = wire.next().await.context("it closed the connection")?;
    match serde_json::from_slice(&greeting.context("is this its sync port?")?)? {
        Greeting::Welcome(session) => Ok((wire, session)),
        Greeting::Standby => bail!("it is not the leader"),
        Greeting::Refused(reason) => bail!("it refuses this proxy: {reason}"),
    }
}

fn encode(message: &impl Serialize) -> serde_json::Result<Bytes> {
    serde_json::to_vec(message).map(Bytes::from)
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
            // Nobody listens once the proxy is stopping.
            drop(events.send(Event::Received(serde_json::from_slice(&frame?)?)).await);
        }
        if events.is_closed() { Ok(()) } else { bail!("it closed the connection") }
    };
    tokio::try_join!(write, read).map(drop)
}
