//! What workers may read and spend of one account.

use std::{
    hash::BuildHasher,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::ArcSwapOption;
use foldhash::fast::FixedState;
use saltgate_core::{
    admit::{Denial, Needs, Room, decide},
    catalog::{Account, Limits},
    sync::CachedRefusal,
    time::{Minute, UnixMs},
};

use super::{
    counters::{Counters, Windowed},
    desk::LANES,
};

/// A proxy has one for each account, for as long as the account exists.
pub struct Wallet {
    pub(super) account: Account,
    pub(super) lane: usize,
    pub(super) counters: Counters,
    pub(super) refusal: ArcSwapOption<CachedRefusal>,
    pub(super) ungranted_requests: Windowed,
    pub(super) ungranted_tokens: Windowed,
    closed: AtomicBool,
}

impl Wallet {
    pub fn new(account: Account) -> Self {
        Self {
            lane: FixedState::default().hash_one(&account) as usize % LANES,
            account,
            counters: Counters::default(),
            refusal: ArcSwapOption::empty(),
            ungranted_requests: Windowed::default(),
            ungranted_tokens: Windowed::default(),
            closed: false.into(),
        }
    }

    /// The key is revoked, or the tenant closed. Neither ever returns.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Control's last refusal, if it holds for these needs too.
    pub fn cached_refusal(&self, needs: &Needs, now: UnixMs) -> Option<Denial> {
        let cached = self.refusal.load();
        let cached = cached.as_ref().filter(|cached| now < cached.until)?;
        let room = Room { reset_ms: now.minute().ms_left(now), ..cached.room };
        decide(needs, &room).err().filter(|denial| denial.code() == cached.denial.code())
    }

    /// Whether unused grants show that no limit is used up.
    pub fn has_room(&self, minute: Minute) -> bool {
        let free = self.counters.peek(minute);
        free.requests > 0 && free.tokens > 0 && free.streams > 0 && free.money.picos() > 0
    }

    /// The minute's requests and tokens that are left, as far as this proxy knows.
    pub fn remaining(&self, minute: Minute, limits: &Limits) -> (u64, u64) {
        let free = self.counters.peek(minute);
        let left = |ungranted: &Windowed, free, limit: u64| {
            ungranted.get(minute).map_or(limit, |ungranted| limit.min(ungranted + free))
        };
        (
            left(&self.ungranted_requests, free.requests, limits.rpm),
            left(&self.ungranted_tokens, free.tokens, limits.tpm),
        )
    }
}
