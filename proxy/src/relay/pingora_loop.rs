//! The driver that runs on the worker's runtime: for TLS, HTTP/2, and hosts that forbid io_uring.
//!
//! It also starts every stream that the pump finishes.

use std::pin::pin;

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
            } else {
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
