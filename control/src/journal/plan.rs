//! Decides what becomes of each record of a batch. It does no I/O.

use std::ops::Range;

use foldhash::HashMap;
use saltgate_core::{
    ids::{KeyId, RequestId, TenantId},
    money::{Money, Prices},
    time::UnixMs,
    usage::{Outcome, Record, Tokens},
};

/// How far a proxy's idea of the time may be ahead of the database's.
const MAX_AHEAD_MS: u64 = 3_600_000;
/// A model's name is part of the rollups' index, whose entries have a size limit.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// From the proxy or its successor: the last word on the request.
    Proxy,
    /// From control's copy of a checkpoint. The proxy may yet return and know better.
    Sweep,
}

/// What the database already holds of a request.
pub(super) enum Past {
    /// Only a charge from a checkpoint.
    Swept(Swept),
    /// It is settled, refunded or quarantined, and no record changes it.
    Final,
}

pub(super) struct Swept {
    pub tenant: TenantId,
    pub key: KeyId,
    pub admitted_at: UnixMs,
    pub prices: Prices,
    pub tokens: Tokens,
    pub window_tokens: i64,
}

/// A journal row. Its counts and cost are what it adds to the request's earlier row.
pub(super) struct Charge<'a> {
    pub record: &'a Record,
    pub part: i16,
    pub swept: bool,
    pub prompt_tokens: i64,
    pub cached_tokens: i64,
    pub completion_tokens: i64,
    pub window_tokens: i64,
    pub cost: Money,
}

/// A record to quarantine.
pub(super) struct Suspect<'a> {
    pub record: &'a Record,
    pub reason: &'static str,
    /// By an earlier sweep.
    pub charged: Money,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub charges: Vec<Charge<'a>>,
    pub suspects: Vec<Suspect<'a>>,
    pub repeats: Vec<&'a Record>,
}

/// A charge dated later would move its tenant's budget on to a month that has not begun.
pub(super) fn latest_admission(now: UnixMs) -> UnixMs {
    now.plus(MAX_AHEAD_MS)
}

/// `window` is the times of admission that the journal takes.
pub(super) fn make<'a>(
    records: &'a [Record],
    mut history: HashMap<RequestId, Past>,
    window: &Range<UnixMs>,
    origin: Origin,
) -> Plan<'a> {
    let mut plan = Plan::default();
    history.reserve(records.len());
    for record in records {
        let earlier = match history.get(&record.request_id) {
            None => None,
            Some(Past::Swept(swept)) if origin == Origin::Proxy && supersedes(record, swept) => Some(swept),
            Some(_) => {
                plan.repeats.push(record);
                continue;
            }
        };
        let mut next = Past::Final;
        if let Some(reason) = fault(record, earlier, window) {
            let charged = earlier.map_or(Money::ZERO, |swept| swept.prices.cost(swept.tokens));
            plan.suspects.push(Suspect { record, reason, charged });
        } else {
            let charge = Charge::of(record, earlier);
            if charge.swept {
                next = Past::Swept(Swept::of(&charge));
            }
            plan.charges.push(charge);
        }
        history.insert(record.request_id, next);
    }
    plan
}

/// A dead proxy's disk may hold an older checkpoint than control's, or after an outage a newer one.
fn supersedes(record: &Record, swept: &Swept) -> bool {
    let progress = |tokens: Tokens| (tokens.completion, tokens.prompt);
    record.outcome != Outcome::ProxyDied || progress(record.tokens) > progress(swept.tokens)
}

/// Covers all that Postgres would refuse, because that would fail the whole batch, every time.
fn fault(record: &Record, earlier: Option<&Swept>, window: &Range<UnixMs>) -> Option<&'static str> {
    let unstorable = |name: &str| name.len() > MAX_NAME_BYTES || name.contains('\0');
    let differs = |swept: &Swept| {
        (&swept.tenant, &swept.key, swept.admitted_at, swept.prices)
            != (&record.tenant, &record.key, record.admitted_at, record.prices)
    };
    if record.admitted_at < window.start {
        Some("it is older than the journal's retention, and may have been charged already")
    } else if record.admitted_at >= window.end {
        Some("it was admitted in the future")
    } else if unstorable(&record.model) || unstorable(&record.tier) {
        Some("the name of its model or tier cannot be stored")
    } else if i64::try_from(record.window_tokens).is_err() {
        Some("more tokens than any limit allows")
    } else if earlier.is_some_and(differs) {
        Some("its tenant, key, time or prices differ from its checkpoint's")
    } else {
        record.impossibility()
    }
}

impl<'a> Charge<'a> {
    fn of(record: &'a Record, earlier: Option<&Swept>) -> Self {
        let (now, before) = (record.tokens, earlier.map(|swept| swept.tokens).unwrap_or_default());
        Self {
            record,
            part: earlier.is_some().into(),
            swept: earlier.is_none() && record.outcome == Outcome::ProxyDied,
            prompt_tokens: i64::from(now.prompt) - i64::from(before.prompt),
            cached_tokens: i64::from(now.cached) - i64::from(before.cached),
            completion_tokens: i64::from(now.completion) - i64::from(before.completion),
            window_tokens: record.window_tokens.cast_signed()
                - earlier.map_or(0, |swept| swept.window_tokens),
            cost: record.prices.cost(now) - record.prices.cost(before),
        }
    }
}

impl Swept {
    fn of(Charge { record, window_tokens, .. }: &Charge) -> Self {
        Self {
            tenant: record.tenant.clone(),
            key: record.key.clone(),
            admitted_at: record.admitted_at,
            prices: record.prices,
            tokens: record.tokens,
            window_tokens: *window_tokens,
        }
    }
}

impl<'a> Suspect<'a> {
    pub fn of(record: &'a Record, reason: &'static str) -> Self {
        Self { record, reason, charged: Money::ZERO }
    }
}
