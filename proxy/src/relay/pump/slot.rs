//! One stream in the pump: which operations the kernel has for it, and which it needs next.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, RawFd};

use super::{
    Arrival,
    buffers::Filled,
    ring::{Completion, Op, Ring},
};
use crate::relay::{
    flow::{RESTING_BYTES, Upstream},
    pulse::Pulse,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flight {
    Idle,
    Running,
    Cancelled,
}

/// It leaves the pump only when the kernel has nothing of it.
pub struct Slot {
    arrival: Arrival,
    index: usize,
    client: RawFd,
    receive: Flight,
    watch: Flight,
    send: Flight,
    /// The buffer that is being sent from, and how much of it.
    in_place: Option<(Filled, usize)>,
    /// Goes out before the flow's queue. The kernel reads it while `send` is in flight.
    sending: Vec<u8>,
    sent: usize,
}

impl Slot {
    pub fn new(arrival: Arrival, index: usize) -> Self {
        let (client, idle) = (arrival.cargo.client.tcp().as_raw_fd(), Flight::Idle);
        Self {
            arrival,
            index,
            client,
            receive: idle,
            watch: idle,
            send: idle,
            in_place: None,
            sending: Vec::new(),
            sent: 0,
        }
    }

    pub fn tick(&mut self, pulse: Pulse) {
        self.arrival.cargo.flow.tick(pulse);
        if self.sending.is_empty() {
            self.sending.shrink_to(RESTING_BYTES);
        }
    }

    /// Returns how many frames it brought.
    pub fn complete(&mut self, completion: Completion, ring: &mut Ring) -> u64 {
        let Completion { op, result, more, filled, .. } = completion;
        let flow = &mut self.arrival.cargo.flow;
        match op {
            Op::Receive => {
                if !more {
                    self.receive = Flight::Idle;
                }
                match filled {
                    Some(filled) if result > 0 => return self.received(filled, ring),
                    Some(empty) => ring.buffers.recycle(empty),
                    None => {}
                }
                // Buffers come back within a turn, and the receive is then started again.
                if !matches!(-result, libc::ENOBUFS | libc::ECANCELED) {
                    flow.engine_closed();
                }
            }
            Op::SendInPlace => {
                let Some((mut filled, len)) = self.in_place.take() else { return 0 };
                if result >= 0 || result == -libc::EAGAIN {
                    // A slow client gets a copy of the rest, so that it never holds a shared buffer.
                    self.sending
                        .extend_from_slice(&ring.buffers.bytes(&mut filled)[result.max(0) as usize..len]);
                } else {
                    flow.client_left();
                }
                ring.buffers.recycle(filled);
            }
            Op::SendQueued => {
                self.send = Flight::Idle;
                match usize::try_from(result) {
                    Ok(len @ 1..) => self.sent += len,
                    _ => flow.client_left(),
                }
                if self.sent == self.sending.len() {
                    self.sending.clear();
                    self.sent = 0;
                }
            }
            Op::WatchClient => {
                if std::mem::replace(&mut self.watch, Flight::Idle) == Flight::Running {
                    flow.client_left();
                }
            }
            Op::Bell | Op::Tick | Op::Cancel => {}
        }
        0
    }

    fn received(&mut self, mut filled: Filled, ring: &mut Ring) -> u64 {
        let flow = &mut self.arrival.cargo.flow;
        let (before, caught_up) = (flow.events(), self.in_place.is_none() && self.sending.is_empty());
        let bytes = ring.buffers.bytes(&mut filled);
        let len = flow.feed(bytes, caught_up);
        if len > 0 && flow.queue.is_empty() {
            let bytes = &raw const bytes[..len];
            // SAFETY: the buffer is this slot's alone, and stays untouched in `in_place` until the completion.
            unsafe { ring.send(Op::SendInPlace, self.index, self.client, &*bytes) };
            self.in_place = Some((filled, len));
        } else {
            if len > 0 {
                // Copying costs less than a second send.
                self.sending.extend_from_slice(&bytes[..len]);
                self.sending.append(&mut flow.queue);
            }
            ring.buffers.recycle(filled);
        }
        flow.events() - before
    }

    /// Starts and cancels operations to match what the flow wants. Returns whether the slot is done.
    pub fn advance(&mut self, ring: &mut Ring) -> bool {
        let (index, cargo) = (self.index, &mut self.arrival.cargo);
        let flow = &mut cargo.flow;
        if flow.client_gone() {
            cancel(&mut self.send, Op::SendQueued, index, ring);
        } else if self.in_place.is_none() && self.send == Flight::Idle {
            if self.sending.is_empty() && !flow.queue.is_empty() {
                flow.swap_queue(&mut self.sending);
            }
            if !self.sending.is_empty() {
                // SAFETY: `sending` is changed only while it is empty or `send` is idle, and the slot is kept.
                unsafe { ring.send(Op::SendQueued, index, self.client, &self.sending[self.sent..]) };
                self.send = Flight::Running;
            }
        }
        if self.in_place.is_some() && (flow.has_ended() || !flow.queue.is_empty()) {
            ring.hurry();
        }

        let upstream = flow.upstream();
        match (&cargo.engine, upstream, self.receive) {
            (Some(engine), Upstream::Read, Flight::Idle) => {
                ring.receive(index, engine.as_raw_fd());
                self.receive = Flight::Running;
            }
            (_, Upstream::Read, _) => {}
            (_, Upstream::Close, Flight::Idle) => cargo.engine = None,
            _ => cancel(&mut self.receive, Op::Receive, index, ring),
        }

        if flow.has_ended() {
            cancel(&mut self.watch, Op::WatchClient, index, ring);
        } else if self.watch == Flight::Idle {
            ring.watch_client(index, self.client);
            self.watch = Flight::Running;
        }
        flow.has_ended()
            && self.in_place.is_none()
            && [self.receive, self.watch, self.send] == [Flight::Idle; 3]
    }

    /// If the request's task is gone, this closes the sockets.
    pub fn give_back(self) {
        drop(self.arrival.back.send(self.arrival.cargo));
    }
}

fn cancel(flight: &mut Flight, op: Op, index: usize, ring: &mut Ring) {
    if *flight == Flight::Running {
        ring.cancel(op, index);
        *flight = Flight::Cancelled;
    }
}
