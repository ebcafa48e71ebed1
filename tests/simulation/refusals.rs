//! The other direction of exactness: with every proxy connected, nothing is refused or cut while it has room.

use saltgate_core::{admit::Denial, money::Money, time::UnixMs};

use super::truth::{Fate, Request, Truth};

/// How stale a refusal may be: a flood's is cached for 20 ms, and messages and commits take time.
const SLACK_MS: u64 = 60;
/// A charge of last month counts against this month's budget until it has settled.
const SETTLING_MS: u64 = 250;

/// The least that can have been left of each limit at any moment while a request waited.
#[derive(Debug)]
struct Left {
    requests: i64,
    tokens: i64,
    streams: i64,
    /// Of the balance, the budget and the key's limit.
    money: [Money; 3],
    /// The same, less what open requests hold.
    unheld: [Money; 3],
}

impl Truth {
    pub fn check_refusals(&self, origin: UnixMs) {
        for (index, request) in self.requests.iter().enumerate() {
            let needs = &request.needs;
            let served_whole =
                request.admission().is_some_and(|admitted| admitted.max_tokens == needs.output_tokens);
            if served_whole {
                continue;
            }
            let moments = [request.arrived_at.saturating_sub(SLACK_MS), request.decided_at + SLACK_MS];
            let left = moments.map(|moment| self.left_for(index, origin.plus(moment)));
            assert!(
                left.iter().any(|left| has_cause(request, left)),
                "there was room for {request:?}: {left:?}"
            );
        }
    }

    /// `window` names the minute and the month.
    fn left_for(&self, index: usize, window: UnixMs) -> Left {
        let request = &self.requests[index];
        let (from, to) = (request.arrived_at.saturating_sub(SLACK_MS), request.decided_at);
        let history = &self.terms[request.tenant];
        let first = history.iter().rposition(|(set_at, _)| *set_at <= from).unwrap();
        let terms = || history[first..].iter().filter(|(set_at, _)| *set_at <= to).map(|(_, terms)| terms);
        let key_limit = if request.limited_key { terms().map(|t| t.key_limit).min() } else { None };
        let money = [terms().map(|t| t.credits).min(), terms().map(|t| t.budget).min(), key_limit]
            .map(|limit| limit.unwrap_or(Money::from_units(i64::MAX)));
        let mut left = Left {
            requests: terms().map(|terms| terms.rpm as i64).min().unwrap(),
            tokens: terms().map(|terms| terms.tpm as i64).min().unwrap(),
            streams: terms().map(|terms| terms.streams as i64).min().unwrap(),
            money,
            unheld: money,
        };
        let (minute, month) = (window.minute(), window.month());
        for (_, other, admission) in
            self.admitted(request.tenant).filter(|(i, o, _)| *i != index && o.arrived_at <= to)
        {
            let (ended_at, cost) = (admission.end.unwrap().0, other.takes(admission).1);
            let open = ended_at >= from;
            let takes = if open { other.worst_case(admission) } else { other.takes(admission) };
            if admission.minute == minute {
                left.requests -= 1;
                left.tokens -= takes.0 as i64;
            }
            left.streams -= i64::from(open);
            let counts =
                [true, admission.month == month || ended_at + SETTLING_MS >= from, other.limited_key];
            for purse in (0..3).filter(|&purse| counts[purse]) {
                left.money[purse] -= if ended_at <= to { cost } else { Money::ZERO };
                left.unheld[purse] -= takes.1;
            }
        }
        left
    }
}

fn has_cause(request: &Request, left: &Left) -> bool {
    let needs = &request.needs;
    let any_below = |purses: &[Money], output| purses.iter().any(|&purse| purse < needs.money(output));
    match &request.fate {
        Fate::Admitted(admission) => {
            let quarter = (left.tokens / 4).min(left.tokens - needs.prompt_tokens as i64);
            let more = admission.max_tokens + 1;
            any_below(&left.money, more) || (!needs.explicit && quarter < i64::from(needs.fanout * more))
        }
        Fate::Denied(Denial::Rpm { .. }) => left.requests <= 0,
        Fate::Denied(Denial::Tpm { .. } | Denial::NeverFits { .. }) => {
            let least = if needs.explicit { needs.output_tokens } else { needs.output_tokens.min(256) };
            left.tokens < needs.tokens(least) as i64
        }
        Fate::Denied(Denial::Streams) => left.streams <= 0,
        Fate::Denied(Denial::Balance) => any_below(&left.money[..1], 1),
        Fate::Denied(Denial::MonthlyBudget) => any_below(&left.money[1..2], 1),
        Fate::Denied(Denial::KeyLimit) => any_below(&left.money[2..], 1),
        Fate::Denied(Denial::InflightSpend) => any_below(&left.unheld, needs.output_tokens),
        Fate::Denied(Denial::Flawed) | Fate::Unconfirmed | Fate::Unavailable | Fate::Undecided => false,
    }
}
