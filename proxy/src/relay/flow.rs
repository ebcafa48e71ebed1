//! One stream from its first event on: its meter, its deadlines, and what the client is still owed.
//!
//! Both drivers hand it bytes and the time, and do as it says, so they cannot differ in what they decide.

#[cfg(test)]
mod tests;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Metering, Settings,
    fault::Fault,
    frames::Frames,
    pulse::{Pulse, TICK},
};

/// How long the end of an engine's body may trail its `[DONE]` before the connection is given up.
const TRAILING: Duration = Duration::from_millis(300);
/// What a stream's buffers may keep allocated between bursts.
pub const RESTING_BYTES: usize = 16 << 10;

/// What a driver should do with the engine's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstream {
    Read,
    /// The client is behind.
    Pause,
    /// It can carry another request.
    Keep,
    Close,
}

pub struct Flow {
    frames: Frames,
    /// Gone once the stream has ended.
    meter: Option<Box<dyn Metering>>,
    settings: Arc<Settings>,
    /// What waits behind the send in progress.
    pub queue: Vec<u8>,
    /// The last bytes of a padded stream, which wait for their tick.
    tail: Vec<u8>,
    ending: Option<Result<(), Fault>>,
    client_gone: bool,
    /// At the last tick. Frames read no clock, so a deadline is met up to two ticks late and never early.
    now: Instant,
    events_at_tick: u64,
    heard_at: Instant,
    spoke_at: Instant,
    behind_since: Option<Instant>,
    ended_at: Instant,
}

impl Flow {
    /// `queue` holds the output of what `frames` has been fed.
    pub fn new(
        frames: Frames,
        queue: Vec<u8>,
        meter: Box<dyn Metering>,
        settings: Arc<Settings>,
        now: Instant,
    ) -> Self {
        let mut flow = Self {
            frames,
            meter: Some(meter),
            settings,
            queue,
            tail: Vec::new(),
            ending: None,
            client_gone: false,
            now,
            events_at_tick: 0,
            heard_at: now,
            spoke_at: now,
            behind_since: None,
            ended_at: now,
        };
        flow.account();
        flow
    }

    /// As [`Frames::feed`].
    pub fn feed(&mut self, buffer: &mut [u8], in_place: bool) -> usize {
        self.contain(|flow| {
            flow.check_cutoff();
            if flow.fault().is_some() {
                return 0;
            }
            let written = flow.frames.feed(buffer, in_place, &mut flow.queue);
            flow.account();
            written
        })
    }

    /// The pump runs many streams on one thread, and a panic in one must not end the others.
    fn contain<T: Default>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        catch_unwind(AssertUnwindSafe(|| step(self))).unwrap_or_else(|_| {
            // It may end in half an event.
            self.queue.clear();
            drop(catch_unwind(AssertUnwindSafe(|| self.end(Err(Fault::Internal)))));
            self.ending = Some(Err(Fault::Internal));
            T::default()
        })
    }

    pub fn engine_closed(&mut self) {
        self.contain(|flow| {
            flow.frames.close();
            flow.account();
        });
    }

    pub fn client_left(&mut self) {
        self.contain(|flow| flow.end(Err(Fault::ClientLeft)));
        self.client_gone = true;
        (self.queue, self.tail) = Default::default();
    }

    pub fn tick(&mut self, pulse: Pulse) {
        self.contain(|flow| flow.check_deadlines(pulse));
    }

    fn check_deadlines(&mut self, Pulse { now, stopping }: Pulse) {
        self.now = now;
        let passed = |since: Instant, ms| now.duration_since(since) >= Duration::from_millis(ms);
        if self.ending.is_some() {
            if stopping || passed(self.ended_at, self.settings.drain_timeout_ms) {
                self.client_left();
            }
            return;
        }
        let behind = self.upstream() == Upstream::Pause;
        self.behind_since = behind.then(|| self.behind_since.unwrap_or(now));
        if behind || self.events_at_tick != self.events() {
            (self.heard_at, self.spoke_at, self.events_at_tick) = (now, now, self.events());
        }
        self.check_cutoff();
        if stopping {
            self.end(Err(Fault::Stopping));
        } else if self.behind_since.is_some_and(|since| passed(since, self.settings.stuck_reader_ms)) {
            self.client_left();
        } else if passed(self.heard_at, self.settings.silence_timeout_ms) {
            self.end(Err(Fault::TimedOut));
        } else if self.frames.is_padded() {
            self.frames.shrink_to(RESTING_BYTES);
            self.frames.release(&mut self.queue);
            if self.queue.is_empty() {
                self.frames.fill(&mut self.queue);
            }
        } else if self.queue.is_empty() {
            self.queue.shrink_to(RESTING_BYTES);
            self.frames.shrink_to(RESTING_BYTES);
            if passed(self.spoke_at, self.settings.comment_interval_ms) {
                self.queue.extend_from_slice(self.frames.framing().comment());
                self.spoke_at = now;
            }
        }
    }

    /// Exchanges the queue for an empty buffer, whose allocation it then uses.
    pub fn swap_queue(&mut self, empty: &mut Vec<u8>) {
        std::mem::swap(&mut self.queue, empty);
        self.behind_since = None;
    }

    /// What the client of a padded stream is owed once the driver has finished, and when.
    pub fn take_tail(&mut self) -> Option<(Vec<u8>, Instant)> {
        (!self.tail.is_empty()).then(|| (std::mem::take(&mut self.tail), self.ended_at + TICK))
    }

    pub fn upstream(&self) -> Upstream {
        match &self.ending {
            None if self.queue.len() > self.settings.backlog_limit_bytes => Upstream::Pause,
            None => Upstream::Read,
            Some(Err(_)) => Upstream::Close,
            Some(Ok(())) => match self.frames.left_connection_clean() {
                Some(true) => Upstream::Keep,
                None if self.now.duration_since(self.ended_at) < TRAILING => Upstream::Read,
                _ => Upstream::Close,
            },
        }
    }

    pub fn events(&self) -> u64 {
        self.frames.events()
    }

    pub fn frames(&self) -> &Frames {
        &self.frames
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// No later than the engine's last event.
    pub fn ended_at(&self) -> Instant {
        self.ended_at
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.ending.as_ref()?.as_ref().err()
    }

    /// Whether the client has closed its connection, or counts as having done so.
    pub fn client_gone(&self) -> bool {
        self.client_gone
    }

    fn check_cutoff(&mut self) {
        if let Some(cutoff) = self.meter.as_ref().and_then(|meter| meter.cutoff()) {
            self.end(Err(cutoff.into()));
        }
    }

    fn account(&mut self) {
        let Some(meter) = &mut self.meter else { return };
        meter.observe(self.frames.progress());
        if let Some(verdict) = self.frames.verdict() {
            self.end(verdict.clone());
        }
    }

    /// The meter is finished before the last bytes are queued, so a client that has them finds its slot free.
    fn end(&mut self, ending: Result<(), Fault>) {
        let Some(meter) = self.meter.take() else { return };
        meter.finish(super::outcome(ending.as_ref().err()), self.frames.finish());
        if ending != Err(Fault::ClientLeft) {
            let out = if self.frames.is_padded() { &mut self.tail } else { &mut self.queue };
            self.frames.end(&ending, out);
        }
        (self.ending, self.ended_at) = (Some(ending), self.now);
    }
}
