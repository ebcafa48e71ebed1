//! The driver that runs on the worker's runtime: for TLS, HTTP/2, and hosts that forbid io_uring.
//!
//! It also starts every stream that the pump finishes.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::io::AsyncWrite;

use super::{
    Counters, Driver,
    client::Client,
    flow::{Flow, RESTING_BYTES, Upstream},
    pulse::{self, Pulses},
};
use crate::socket::Socket;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// The client is owed nothing for the moment.
    CaughtUp,
    Finished,
}

pub struct PingoraLoop<'a> {
    pub flow: &'a mut Flow,
    /// Taken to close it.
    pub engine: &'a mut Option<Socket>,
    pub pulses: &'a mut Pulses,
    pub counters: &'a Counters,
}

impl PingoraLoop<'_> {
    pub async fn run(mut self, client: &mut Client, until: Until) {
        let mut sending = Vec::new();
        loop {
            let finished = matches!(self.release_engine(), Upstream::Keep | Upstream::Close);
            if !self.flow.queue.is_empty() {
                self.flow.swap_queue(&mut sending);
                self.send(client, &mut sending).await;
                sending.shrink_to(RESTING_BYTES);
            } else if finished || (until == Until::CaughtUp && !self.flow.has_ended()) {
                return;
            } else if let Some(socket) = client.socket_after_head()
                && self.coast(socket, &mut sending).await
            {
                self.send(client, &mut sending).await;
            } else if self.flow.queue.is_empty() && self.release_engine() == Upstream::Read {
                // Once the reply is out, what the client sends is its next request.
                let watching = !self.flow.has_ended();
                tokio::select! {
                    biased;
                    () = client.gone(), if watching => self.flow.client_left(),
                    () = self.step() => {}
                }
            }
        }
    }

    /// The usual life of an HTTP/1 stream: each read is edited where it lies and written at once, and the
    /// waits are set up once for many frames. It returns on anything else. True means that the client is still
    /// owed `rest` and a flush.
    async fn coast(&mut self, client: &mut Socket, rest: &mut Vec<u8>) -> bool {
        let Self { flow, engine: Some(engine), pulses, counters } = self else { return false };
        let is_usual = |flow: &Flow| flow.queue.is_empty() && !flow.has_ended();
        while is_usual(flow) {
            let mut pulse = pin!(pulse::next(pulses));
            let until_pulse = poll_fn(|context| {
                if let Poll::Ready(pulse) = pulse.as_mut().poll(context) {
                    flow.tick(pulse);
                    return Poll::Ready(None);
                }
                while is_usual(flow) && client.tcp().poll_read_ready(context).is_pending() {
                    let (before, waker) = (flow.events(), context.waker());
                    let written = ready!(engine.poll_receive(context, |bytes| {
                        let len = flow.feed(bytes, true);
                        write_now(client, &bytes[..len], rest, &mut Context::from_waker(waker))
                    }));
                    counters.count_frames(Driver::Pingora, flow.events() - before);
                    match written {
                        Some(Poll::Ready(Ok(()))) => {}
                        Some(Poll::Ready(Err(_))) => flow.client_left(),
                        Some(Poll::Pending) => return Poll::Ready(Some(true)),
                        None => flow.engine_closed(),
                    }
                }
                Poll::Ready(Some(false))
            });
            if let Some(is_owed) = until_pulse.await {
                return is_owed;
            }
        }
        false
    }

    /// Keeps reading the engine while the client takes its time.
    async fn send(&mut self, client: &mut Client, bytes: &mut Vec<u8>) {
        let mut sent = pin!(client.send(bytes));
        while !self.flow.client_gone() {
            tokio::select! {
                biased;
                sent = &mut sent => match sent {
                    Ok(()) => return,
                    Err(_) => self.flow.client_left(),
                },
                () = self.step() => {}
            }
        }
    }

    /// Takes one tick, or one read of the engine. Safe to cancel.
    async fn step(&mut self) {
        let reading = self.release_engine() == Upstream::Read;
        let Some(socket) = self.engine.as_mut().filter(|_| reading) else {
            return self.flow.tick(pulse::next(self.pulses).await);
        };
        let before = self.flow.events();
        tokio::select! {
            biased;
            pulse = pulse::next(self.pulses) => self.flow.tick(pulse),
            read = socket.receive(|bytes| self.flow.feed(bytes, false)) => match read {
                Some(_) => self.counters.count_frames(Driver::Pingora, self.flow.events() - before),
                None => self.flow.engine_closed(),
            },
        }
    }

    fn release_engine(&mut self) -> Upstream {
        let upstream = self.flow.upstream();
        if upstream == Upstream::Close {
            *self.engine = None;
        }
        upstream
    }
}

/// Pending leaves in `rest` what the client has not taken.
fn write_now(
    client: &mut Socket,
    bytes: &[u8],
    rest: &mut Vec<u8>,
    context: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    if bytes.is_empty() {
        return Poll::Ready(Ok(()));
    }
    let taken =
        if let Poll::Ready(taken) = Pin::new(&mut *client).poll_write(context, bytes)? { taken } else { 0 };
    rest.extend_from_slice(&bytes[taken..]);
    if rest.is_empty() { Pin::new(client).poll_flush(context) } else { Poll::Pending }
}
