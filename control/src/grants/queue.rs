//! One tenant's requests that wait for a verdict, decided in the order in which they came.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use saltgate_core::{
    admit::{Denial, decide},
    ids::RunId,
    sync::{Allot, Ask, CachedRefusal, Down, RECALL_MS, Report, Session, Share, Verdict},
};

use super::{
    Clock,
    book::{Book, Holder, Rooms},
    roster::Roster,
};

/// A refusal that the end of any open request could undo is cached only for a tenant that is refused
/// more often than this in a second, and then only briefly.
const FLOOD_PER_SECOND: u32 = 64;
const FLOOD_CACHE_MS: u64 = 20;

struct Waiting {
    holder: Holder,
    session: Session,
    ask: Ask,
}

/// A recall of all the tenant's grants. Its answers say nothing about asks that came after it began.
struct Round {
    unanswered: BTreeSet<Holder>,
    asks: usize,
    deadline_ms: u64,
}

#[derive(Default)]
struct Reply {
    verdicts: Vec<(u64, Verdict)>,
    admitted: Share,
    refused: bool,
    refusal: Option<CachedRefusal>,
}

/// No longer than the requests that proxies let wait.
#[derive(Default)]
pub(super) struct Queue {
    waiting: VecDeque<Waiting>,
    running_low: BTreeSet<Holder>,
    round: Option<Round>,
    rounds: u64,
    /// A second, and how many were refused in it.
    refusals: (u64, u32),
}

impl Queue {
    pub fn take_report(&mut self, holder: Holder, session: Session, report: Report) {
        if let Some(round) = self.round.as_mut().filter(|_| report.round >= self.rounds) {
            round.unanswered.remove(&holder);
        }
        self.waiting.extend(report.asks.into_iter().map(|ask| Waiting {
            holder: holder.clone(),
            session,
            ask,
        }));
        if report.wants_more {
            self.running_low.insert(holder);
        }
    }

    pub fn stop_waiting_for(&mut self, run: RunId) {
        self.round.iter_mut().for_each(|round| round.unanswered.retain(|holder| holder.1 != run));
    }

    /// Decides all that can be decided. Returns the deadline of the recall that it began, if it began one.
    pub fn serve(&mut self, book: &mut Book, roster: &mut Roster, clock: &Clock) -> Option<u64> {
        let (mut covered, mut exact) = match &self.round {
            Some(round) if round.unanswered.is_empty() => (round.asks, true),
            Some(round) if clock.ms >= round.deadline_ms => (round.asks, false),
            Some(_) => return None,
            None => (0, false),
        };
        let low =
            std::mem::take(&mut self.running_low).into_iter().filter(|holder| roster.is_granting(holder.1));
        let mut replies: BTreeMap<Holder, Reply> = low.map(|holder| (holder, Reply::default())).collect();
        let mut to_recall = Vec::new();
        while let Some(next) = self.waiting.pop_front() {
            if roster.run_of(next.session).is_some() {
                let rooms = book.rooms(next.holder.0.as_ref(), clock);
                let (sure, hopeful) =
                    (decide(&next.ask.needs, &rooms.least), decide(&next.ask.needs, &rooms.most));
                if sure != hopeful && covered == 0 {
                    to_recall = book.holders(|stake| !stake.is_idle(clock.minute));
                    if !to_recall.is_empty() {
                        self.waiting.push_front(next);
                        break;
                    }
                    (covered, exact) = (self.waiting.len() + 1, true);
                }
                let reply = replies.entry(next.holder.clone()).or_default();
                let verdict = match sure {
                    Ok(max_tokens) => {
                        let share = Share::of_request(clock.minute, &next.ask.needs, max_tokens);
                        book.change(&next.holder, |stake| stake.give(share));
                        reply.admitted = reply.admitted.plus(share);
                        Verdict::Admit { max_tokens }
                    }
                    Err(Denial::Flawed) => Verdict::Deny(Denial::Flawed),
                    Err(denial) if sure == hopeful || exact => {
                        reply.refused = true;
                        reply.refusal = self.cacheable(denial, sure == hopeful, &rooms, clock);
                        Verdict::Deny(denial)
                    }
                    Err(_) => {
                        reply.refused = true;
                        Verdict::Unconfirmed
                    }
                };
                reply.verdicts.push((next.ask.id, verdict));
            }
            covered = covered.saturating_sub(1);
        }
        // Verdicts go first, so that the answers to the recall count them.
        for (holder, reply) in replies {
            allot(book, &holder, reply, to_recall.is_empty(), roster, clock);
        }
        self.round = None;
        if to_recall.is_empty() {
            return None;
        }
        self.rounds += 1;
        book.recall(&to_recall, self.rounds, roster);
        let (asks, deadline_ms) = (self.waiting.len(), clock.ms + RECALL_MS);
        self.round = Some(Round { unanswered: to_recall.into_iter().collect(), asks, deadline_ms });
        Some(deadline_ms)
    }

    /// A refusal is `lasting` if it would stand with every open request ended.
    fn cacheable(
        &mut self,
        denial: Denial,
        lasting: bool,
        rooms: &Rooms,
        clock: &Clock,
    ) -> Option<CachedRefusal> {
        if lasting {
            return Some(CachedRefusal { denial, room: rooms.most, until: clock.minute.end() });
        }
        let second = clock.ms / 1_000;
        self.refusals = (second, if self.refusals.0 == second { self.refusals.1 + 1 } else { 1 });
        let until = clock.time.plus(FLOOD_CACHE_MS).min(clock.minute.end());
        (self.refusals.1 > FLOOD_PER_SECOND).then_some(CachedRefusal { denial, room: rooms.least, until })
    }
}

fn allot(book: &mut Book, holder: &Holder, reply: Reply, calm: bool, roster: &mut Roster, clock: &Clock) {
    let Reply { verdicts, admitted, refused, refusal } = reply;
    let advance = if calm && !refused {
        book.advance(holder, admitted, roster.proxies(), clock)
    } else {
        Share { minute: clock.minute, ..Share::default() }
    };
    if verdicts.is_empty() && advance.is_empty() {
        return;
    }
    let total = book.change(holder, |stake| {
        stake.recalled &= advance.is_empty();
        stake.refusing = refusal.is_some();
        stake.give(advance)
    });
    let room = book.rooms(None, clock).least;
    let (account, ungranted_requests, ungranted_tokens) = (book.account(holder), room.requests, room.tokens);
    let allot = Allot { account, total, verdicts, ungranted_requests, ungranted_tokens, refusal };
    roster.send(holder.1, Down::Allot(allot));
}
