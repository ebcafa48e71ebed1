//! Where workers meet the ledger: they spend grants here, and leave it events to read.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use crossbeam::queue::SegQueue;
use saltgate_core::{
    admit::{Denial, Needs},
    catalog::{Endpoint, Limits},
    ids::{KeyId, RequestId},
    sync::Share,
    time::UnixMs,
};
use tokio::sync::{Notify, oneshot};

use super::{
    clock::Clock,
    ticket::{Ending, Flight, Source, Ticket},
    wallet::Wallet,
};

/// The most requests that wait for a verdict at once. Each keeps its body in memory.
const MAX_WAITING: usize = 16_384;
pub(super) const LANES: usize = 32;

/// A prompt whose exact size has not been worked out.
pub trait Prompt: Send + Sync {
    /// None if the prompt cannot be counted. It may take long.
    fn count(&self) -> Option<u64>;

    /// Whether it may take seconds.
    fn is_huge(&self) -> bool {
        false
    }
}

/// A request that wants to be admitted.
pub struct Applicant {
    pub request_id: RequestId,
    pub wallet: Arc<Wallet>,
    pub key: KeyId,
    pub model: Arc<str>,
    pub tier: Arc<str>,
    pub endpoint: Endpoint,
    pub streamed: bool,
    pub needs: Needs,
    /// The part of the needs' prompt tokens that is held for images.
    pub image_tokens: u64,
}

pub enum Answer {
    Admitted(Ticket),
    Denied(Denial),
    /// Another proxy holds grants and does not answer.
    Unconfirmed,
    /// Control is away, and the bounds on serving without it are reached.
    Unavailable,
}

pub(super) struct Waiting {
    pub applicant: Box<Applicant>,
    pub limits: Limits,
    pub reply: oneshot::Sender<Answer>,
}

pub(super) enum Event {
    Opened(Arc<Flight>),
    Ended(Arc<Flight>, Ending),
    Asked(Waiting),
}

/// Bounded by the grants, which every admission spends, and by `MAX_WAITING`. The alignment gives the count
/// of its `Arc` a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Lane(pub SegQueue<Event>);

#[derive(Default)]
pub struct Desk {
    /// An account's events keep their order in one lane. Workers that serve different accounts rarely meet.
    pub(super) lanes: [Arc<Lane>; LANES],
    pub(super) clock: Clock,
    waiting: AtomicUsize,
    asked: Notify,
}

impl Desk {
    pub fn control_time(&self, now_ms: u64) -> UnixMs {
        self.clock.control_time(now_ms)
    }

    /// The fast path: admits on this proxy's grants, or hands the applicant back.
    /// `estimated` is the prompt, where `needs` holds only an upper bound on its size.
    pub fn spend(
        &self,
        applicant: Box<Applicant>,
        estimated: Option<Arc<dyn Prompt>>,
        now_ms: u64,
    ) -> Result<Ticket, Box<Applicant>> {
        let (now, max_tokens) = (self.control_time(now_ms), applicant.needs.output_tokens);
        let hold = Share::of_request(now.minute(), &applicant.needs, max_tokens);
        if !self.clock.is_leased(now_ms) || !applicant.wallet.counters.take(&hold) {
            return Err(applicant);
        }
        let flight = Flight::new(applicant, Source::Grants, max_tokens, now, now_ms, estimated.as_ref());
        self.lane(&flight.applicant).0.push(Event::Opened(flight.clone()));
        Ok(Ticket::new(self, flight, estimated))
    }

    pub(super) fn lane(&self, applicant: &Applicant) -> &Arc<Lane> {
        &self.lanes[applicant.wallet.lane]
    }

    /// The slow path, for an exactly counted request that the grants did not cover.
    pub fn ask(&self, applicant: Box<Applicant>, limits: Limits) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let waiting = Waiting { applicant, limits, reply };
        if self.waiting.fetch_add(1, Ordering::Relaxed) >= MAX_WAITING {
            self.answer(waiting.reply, Answer::Unconfirmed);
        } else {
            self.lane(&waiting.applicant).0.push(Event::Asked(waiting));
            self.asked.notify_one();
        }
        answer
    }

    /// Resolves when an ask waits. Other events are read on the ledger's own schedule.
    pub async fn asked(&self) {
        self.asked.notified().await;
    }

    /// If the client has left, the dropped ticket gives its holds back.
    pub(super) fn answer(&self, reply: oneshot::Sender<Answer>, answer: Answer) {
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        drop(reply.send(answer));
    }
}
