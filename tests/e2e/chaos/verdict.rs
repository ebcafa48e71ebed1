//! The engine's tally bounds each bill from above, and what its client received bounds it from below.

use std::collections::HashMap;

use saltgate_admin::{Usage, UsageState};
use saltgate_core::money::Money;
use saltgate_core::usage::Outcome;

use super::CREDIT;
use super::faults::Kill;
use super::load::{Ending, Seen};
use crate::harness::{Account, Stack, Tenant, money};

/// What a killed proxy may lose, of finished requests and of open streams.
const FINISHED_BOUND_MS: i64 = 100;
const OPEN_BOUND_MS: i64 = 1000;
/// The bounds hold for a proxy that gets to run. Other tests share its cores, so only a loss beyond
/// this margin fails; the worst losses are printed.
const MARGIN_MS: i64 = 1000;

#[derive(Default)]
struct Losses {
    tokens: usize,
    oldest_finished_ms: i64,
    oldest_token_ms: i64,
}

pub fn judge(stack: &Stack, tenants: &[Tenant], kills: &[Kill], seen: &[Seen]) {
    let mut tally = stack.sim().tally();
    tally.retain(|id, _| !id.starts_with("saltgate-proof-"));
    let mut bills = HashMap::new();
    for tenant in tenants {
        let rows = stack.usage(tenant);
        let paid = rows.iter().fold(Money::ZERO, |sum, row| sum + row.cost);
        assert_eq!(stack.balance(tenant), money(CREDIT) - paid);
        for row in rows {
            check_not_overcharged(&row, tally.get(&row.request_id.to_string()));
            let earlier = bills.insert(row.request_id.to_string(), row);
            assert!(earlier.is_none(), "charged twice: {earlier:?}");
        }
    }

    let mut losses = Losses::default();
    for stream in seen {
        losses.check(stream, bills.get(&stream.id), kills);
    }
    for (id, account) in tally.iter().filter(|(id, _)| !bills.contains_key(*id)) {
        let died_with_it = |kill: &Kill| {
            let ended_ms = account.ended_unix_ms.unwrap_or(i64::MAX / 2);
            account.started_unix_ms <= kill.to_ms + MARGIN_MS
                && kill.ms_awake_after(ended_ms) <= FINISHED_BOUND_MS + MARGIN_MS
        };
        assert!(kills.iter().any(died_with_it), "{id} was served, and never billed: {account:?}");
    }

    let ended = |ending| seen.iter().filter(|stream| stream.ending == ending).count();
    let degraded = bills.values().filter(|row| row.degraded).count();
    println!(
        "{} streams: {} finished, {} left, {} cut by {} kills of proxies; {degraded} admitted without control",
        seen.len(),
        ended(Ending::Done),
        ended(Ending::Left),
        ended(Ending::Cut),
        kills.len(),
    );
    println!(
        "{} of {} delivered tokens were not billed. Before a kill, the oldest lost request had finished by {} ms, \
         and the oldest lost token had come by {} ms",
        losses.tokens,
        seen.iter().map(|stream| stream.token_ms.len()).sum::<usize>(),
        losses.oldest_finished_ms,
        losses.oldest_token_ms,
    );
    assert!(ended(Ending::Done) > 0 && !kills.is_empty(), "the run tested nothing");
}

fn check_not_overcharged(row: &Usage, engine: Option<&Account>) {
    assert_eq!(row.state, UsageState::Settled, "{row:?}");
    let Some(engine) = engine else {
        return assert!(row.cost == Money::ZERO || row.estimated, "the engine never saw {row:?}");
    };
    let price = |prompt: u64, cached: u64, completion: u64| {
        row.prices.input.times(prompt - cached)
            + row.prices.cached.times(cached)
            + row.prices.output.times(completion)
    };
    let most = price(engine.prompt_tokens, engine.cached_tokens, engine.completion_tokens);
    assert_eq!(row.cost, price(row.prompt_tokens, row.cached_tokens, row.completion_tokens), "{row:?}");
    assert!(row.completion_tokens <= engine.completion_tokens, "{row:?} exceeds {engine:?}");
    assert!(row.cost <= most || row.estimated, "{row:?} exceeds {engine:?}");
    assert!(row.outcome != Outcome::Completed || row.cost == most, "{row:?} differs from {engine:?}");
}

impl Losses {
    fn check(&mut self, stream: &Seen, bill: Option<&Usage>, kills: &[Kill]) {
        let kill = kills.iter().find(|kill| kill.proxy == stream.proxy && kill.to_ms >= stream.sent_ms);
        let killed_meanwhile = kill.is_some_and(|kill| kill.from_ms <= stream.ended_ms);
        assert!(
            stream.ending != Ending::Cut || killed_meanwhile,
            "cut, yet its proxy lived: {stream:?} {bill:?}"
        );

        let billed = bill.map_or(0, |bill| bill.completion_tokens as usize);
        if bill.is_some_and(|bill| bill.outcome != Outcome::ProxyDied) {
            return assert!(billed >= stream.token_ms.len(), "{bill:?} is less than {stream:?}");
        }
        let kill =
            kill.unwrap_or_else(|| panic!("no final record, yet its proxy lived: {stream:?} {bill:?}"));
        if stream.ending != Ending::Cut {
            let age_ms = kill.ms_awake_after(stream.ended_ms);
            assert!(
                age_ms <= FINISHED_BOUND_MS + MARGIN_MS,
                "lost after {age_ms} ms: {stream:?} {bill:?} {kill:?}"
            );
            self.oldest_finished_ms = self.oldest_finished_ms.max(age_ms);
        }
        if let Some(&first_lost_ms) = stream.token_ms.get(billed) {
            let age_ms = kill.ms_awake_after(first_lost_ms);
            assert!(
                age_ms <= OPEN_BOUND_MS + MARGIN_MS,
                "a token lost after {age_ms} ms: {stream:?} {bill:?} {kill:?}"
            );
            self.oldest_token_ms = self.oldest_token_ms.max(age_ms);
            self.tokens += stream.token_ms.len() - billed;
        }
    }
}
