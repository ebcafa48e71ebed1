//! Runs the batcher in real time, and hands its tokens to the requests that wait for them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use monoio::time::{Instant, sleep_until};

use crate::batch::{Batcher, Gauges, Order, SequenceId};

/// Steps are due at fixed times, so that the timer's coarseness slows nothing. But a longer delay is
/// not made up for, or the engine would seem faster after it.
const MAX_CATCH_UP: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Output {
    tokens: u64,
    cached_tokens: u64,
    has_ended: bool,
    reader: Option<Waker>,
}

pub struct Stepper {
    batcher: RefCell<Batcher>,
    outputs: RefCell<HashMap<SequenceId, Output>>,
    sleeper: RefCell<Option<Waker>>,
}

impl Stepper {
    pub fn new(batcher: Batcher) -> Self {
        Self { batcher: batcher.into(), outputs: RefCell::default(), sleeper: None.into() }
    }

    pub fn gauges(&self) -> Gauges {
        self.batcher.borrow().gauges()
    }

    /// Never returns. Like a real engine, it does not wait for slow readers.
    pub async fn run(&self) {
        let mut step_at = None::<Instant>;
        loop {
            let took = poll_fn(|cx| {
                let took = self.batcher.borrow_mut().begin_step();
                if took.is_none() {
                    (*self.sleeper.borrow_mut(), step_at) = (Some(cx.waker().clone()), None);
                }
                took.map_or(Poll::Pending, Poll::Ready)
            })
            .await;
            let began = step_at.filter(|at| at.elapsed() < MAX_CATCH_UP).unwrap_or_else(Instant::now);
            let ends = *step_at.insert(began + took);
            // The timer rounds up to a millisecond, which a faster profile's steps do not last.
            if ends > Instant::now() {
                sleep_until(ends).await;
            }
            let mut outputs = self.outputs.borrow_mut();
            self.batcher.borrow_mut().end_step(|token| {
                let output = outputs.entry(token.sequence).or_default();
                (output.tokens, output.cached_tokens) = (output.tokens + 1, token.cached_tokens);
                output.has_ended = token.is_last;
                output.reader.take().into_iter().for_each(Waker::wake);
            });
        }
    }

    pub fn seat<'a>(&self, orders: impl Iterator<Item = Order<'a>>) -> Seat<'_> {
        let sequences = orders.map(|order| self.batcher.borrow_mut().submit(order)).collect();
        self.sleeper.take().into_iter().for_each(Waker::wake);
        Seat { stepper: self, sequences }
    }
}

/// One request's sequences, one for each choice. Dropping it aborts them.
pub struct Seat<'a> {
    stepper: &'a Stepper,
    sequences: Vec<SequenceId>,
}

impl Seat<'_> {
    /// Waits until each choice has this many tokens, or has ended.
    pub async fn reach(&self, tokens: u64) {
        for &id in &self.sequences {
            poll_fn(|cx| {
                let mut outputs = self.stepper.outputs.borrow_mut();
                let output = outputs.entry(id).or_default();
                if output.tokens >= tokens || output.has_ended {
                    return Poll::Ready(());
                }
                output.reader = Some(cx.waker().clone());
                Poll::Pending
            })
            .await;
        }
    }

    /// Known once the choice has a token.
    pub fn cached_tokens(&self, choice: usize) -> u64 {
        self.stepper.outputs.borrow().get(&self.sequences[choice]).map_or(0, |output| output.cached_tokens)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        for id in &self.sequences {
            self.stepper.batcher.borrow_mut().abort(*id);
            self.stepper.outputs.borrow_mut().remove(id);
        }
    }
}
