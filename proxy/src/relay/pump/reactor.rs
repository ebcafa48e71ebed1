//! The pump's thread: takes completions, and hands each to its stream.

#![allow(unsafe_code)]

use std::{io, sync::Arc, time::Instant};

use super::{
    Arrival, Inbox,
    ring::{Completion, Op, Ring},
    slot::Slot,
};
use crate::relay::{Counters, Driver, pulse::Pulse};

pub struct Reactor {
    /// Before the slots, so that it is closed before they are freed should this thread panic.
    ring: Ring,
    slots: Vec<Option<Slot>>,
    vacant: Vec<usize>,
    inbox: Arc<Inbox>,
    arrivals: Vec<Arrival>,
    counters: Arc<Counters>,
    ticking: bool,
    stopping: bool,
    closed: bool,
}

impl Reactor {
    pub fn new(inbox: Arc<Inbox>, counters: Arc<Counters>) -> io::Result<Self> {
        let mut ring = Ring::new()?;
        ring.listen(&inbox.bell);
        let (slots, vacant, arrivals) = Default::default();
        Ok(Self {
            ring,
            slots,
            vacant,
            inbox,
            arrivals,
            counters,
            ticking: false,
            stopping: false,
            closed: false,
        })
    }

    pub fn run(mut self) {
        let mut completions = Vec::with_capacity(1024);
        while !(self.closed && self.is_empty()) {
            debug_assert!(
                !self.is_empty() || self.ring.buffers.are_all_back(),
                "a stream left with a buffer"
            );
            if !self.ticking && !self.is_empty() {
                self.ring.await_tick();
                self.ticking = true;
            }
            self.ring.turn(&mut completions);
            let frames = completions.drain(..).map(|completion| self.complete(completion)).sum();
            self.counters.count_frames(Driver::Pump, frames);
        }
        // SAFETY: only a slot has a receive in flight, and none is left.
        unsafe { self.ring.free_buffers() }
    }

    fn is_empty(&self) -> bool {
        self.vacant.len() == self.slots.len()
    }

    /// Returns how many frames it brought.
    fn complete(&mut self, completion: Completion) -> u64 {
        match completion.op {
            Op::Cancel => {}
            Op::Tick => {
                self.ticking = false;
                self.tick();
            }
            Op::Bell => {
                if !completion.more {
                    self.ring.listen(&self.inbox.bell);
                }
                self.read_mail();
            }
            _ => {
                if completion.result == -libc::ENOBUFS {
                    self.counters.count_buffer_shortage();
                }
                let index = completion.slot;
                let slot = self.slots[index].as_mut().expect("a slot outlives its operations");
                let frames = slot.complete(completion, &mut self.ring);
                self.advance(index);
                return frames;
            }
        }
        0
    }

    fn read_mail(&mut self) {
        let stopping = {
            let mut mail = self.inbox.mail.lock();
            std::mem::swap(&mut mail.arrivals, &mut self.arrivals);
            self.closed = mail.closed;
            mail.stopping
        };
        while let Some(arrival) = self.arrivals.pop() {
            let index = self.vacant.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() - 1
            });
            self.slots[index] = Some(Slot::new(arrival, index));
            self.advance(index);
        }
        if stopping && !std::mem::replace(&mut self.stopping, true) {
            self.tick();
        }
    }

    fn tick(&mut self) {
        let pulse = Pulse { now: Instant::now(), stopping: self.stopping };
        for index in 0..self.slots.len() {
            if let Some(slot) = &mut self.slots[index] {
                slot.tick(pulse);
                self.advance(index);
            }
        }
    }

    fn advance(&mut self, index: usize) {
        if let Some(slot) = self.slots[index].take_if(|slot| slot.advance(&mut self.ring)) {
            self.vacant.push(index);
            slot.give_back();
        }
    }
}

impl Drop for Reactor {
    /// Should this thread panic, later streams stay with the Pingora loop.
    fn drop(&mut self) {
        let mut mail = self.inbox.mail.lock();
        mail.closed = true;
        for Arrival { cargo, back } in mail.arrivals.drain(..) {
            drop(back.send(cargo));
        }
    }
}
