//! Requests that the grants did not cover: sent to control, or decided on the proxy's ration.

use std::{collections::BTreeMap, mem, sync::Arc};

use saltgate_core::{
    sync::{Allot, Ask, Share, Verdict},
    time::UnixMs,
};

use super::{
    books::Books,
    desk::{Answer, Waiting},
    ticket::{Flight, Source, Ticket},
};

#[derive(Default)]
pub(super) struct Asks {
    sent: BTreeMap<u64, Waiting>,
    pub total: u64,
    pub degraded_admissions: u64,
}

impl Asks {
    pub fn send(&mut self, books: &mut Books, waiting: Waiting, now: UnixMs) {
        let wallet = &waiting.applicant.wallet;
        // A frozen account cannot use what it still holds. Giving that back now may save a recall.
        if wallet.counters.peek(now.minute()).requests == 0 {
            books.withdraw(&wallet.account);
        }
        self.total += 1;
        books.holding(wallet).asks.push(Ask { id: self.total, needs: waiting.applicant.needs });
        self.sent.insert(self.total, waiting);
    }

    pub fn receive(&mut self, books: &mut Books, allot: Allot, now_ms: u64) {
        let (minute, desk) = (allot.total.minute, books.desk.clone());
        let mut admitted = Share::default();
        let mut answered = Vec::new();
        for (id, verdict) in allot.verdicts {
            let Some(waiting) = self.sent.remove(&id) else { continue };
            if let Verdict::Admit { max_tokens } = verdict {
                admitted = admitted.plus(Share::of_request(minute, &waiting.applicant.needs, max_tokens));
            }
            answered.push((waiting, verdict));
        }
        if let Some(holding) = books.known(&allot.account) {
            holding.receive(allot.total, admitted);
            holding.wallet.ungranted_requests.set(minute, allot.ungranted_requests);
            holding.wallet.ungranted_tokens.set(minute, allot.ungranted_tokens);
            holding.wallet.refusal.store(allot.refusal.map(Arc::new));
        }
        let admitted_at = minute.nearest(desk.control_time(now_ms));
        for (Waiting { applicant, reply, .. }, verdict) in answered {
            let answer = match verdict {
                Verdict::Admit { max_tokens } => open(
                    books,
                    Flight::new(applicant, Source::Verdict, max_tokens, admitted_at, now_ms, None),
                ),
                Verdict::Deny(denial) => Answer::Denied(denial),
                Verdict::Unconfirmed => Answer::Unconfirmed,
            };
            desk.answer(reply, answer);
        }
    }

    pub fn ration(&mut self, books: &mut Books, waiting: Waiting, now_ms: u64) {
        let Waiting { applicant, limits, reply } = waiting;
        let (now, granted) = (books.desk.control_time(now_ms), books.holding(&applicant.wallet).busy);
        let answer =
            match books.rations.admit(&applicant.wallet.account, &applicant.needs, &limits, granted, now) {
                Ok(max_tokens) => {
                    self.degraded_admissions += 1;
                    open(books, Flight::new(applicant, Source::Degraded, max_tokens, now, now_ms, None))
                }
                Err(denial) => denial.map_or(Answer::Unavailable, Answer::Denied),
            };
        books.desk.answer(reply, answer);
    }

    /// The session is gone, so what it left unanswered is decided afresh, ahead of newer asks.
    pub fn take_back(&mut self, books: &mut Books) {
        books.asked.splice(..0, mem::take(&mut self.sent).into_values());
    }
}

fn open(books: &mut Books, flight: Arc<Flight>) -> Answer {
    books.holding(&flight.applicant.wallet).opened(flight.clone());
    Answer::Admitted(Ticket::new(&books.desk, flight, None))
}
