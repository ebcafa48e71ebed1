//! The lock-free counters from which workers spend an account's grants.

use std::sync::atomic::{AtomicU64, Ordering};

use saltgate_core::{money::Money, sync::Share, time::Minute};

const AMOUNT_BITS: u32 = 40;
const MAX_AMOUNT: u64 = (1 << AMOUNT_BITS) - 1;
/// The most money that the counter is filled to, which leaves room for whatever is put back.
pub(super) const MAX_MONEY: Money = Money::from_picos(1 << 62);

/// An atomic word. It is a trait so that loom can check the very code that serves.
pub trait Word: Default {
    fn get(&self) -> u64;
    /// Returns the value that was replaced, or None if `change` declined.
    fn change(&self, change: impl FnMut(u64) -> Option<u64>) -> Option<u64>;
}

impl Word for AtomicU64 {
    fn get(&self) -> u64 {
        self.load(Ordering::Acquire)
    }

    fn change(&self, change: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        self.fetch_update(Ordering::AcqRel, Ordering::Acquire, change).ok()
    }
}

/// An amount and its minute in one word, so that nothing is taken from or returned to another minute.
#[derive(Default)]
pub(super) struct Windowed<W = AtomicU64>(W);

fn tag(minute: Minute) -> u64 {
    u64::from(minute.0) << AMOUNT_BITS
}

fn amount_in(word: u64, minute: Minute) -> Option<u64> {
    (word & !MAX_AMOUNT == tag(minute)).then_some(word & MAX_AMOUNT)
}

impl<W: Word> Windowed<W> {
    pub fn get(&self, minute: Minute) -> Option<u64> {
        amount_in(self.0.get(), minute)
    }

    pub fn set(&self, minute: Minute, amount: u64) {
        self.change(minute, |_| Some(amount));
    }

    fn take(&self, minute: Minute, amount: u64) -> bool {
        self.change(minute, |had| had?.checked_sub(amount)).is_some()
    }

    fn put_back(&self, minute: Minute, amount: u64) {
        self.change(minute, |had| Some(had? + amount));
    }

    fn deposit(&self, minute: Minute, amount: u64) {
        self.change(minute, |had| Some(had.unwrap_or(0) + amount));
    }

    fn withdraw(&self, minute: Minute) -> u64 {
        self.change(minute, |_| Some(0)).and_then(|word| amount_in(word, minute)).unwrap_or(0)
    }

    fn change(&self, minute: Minute, next: impl Fn(Option<u64>) -> Option<u64>) -> Option<u64> {
        self.0.change(|word| Some(tag(minute) | next(amount_in(word, minute))?.min(MAX_AMOUNT)))
    }
}

/// Workers take and put back. Only the ledger deposits and withdraws.
///
/// Every admission needs a request, so an account without one is frozen whatever else it holds.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Counters<W = AtomicU64> {
    requests: Windowed<W>,
    tokens: Windowed<W>,
    streams: W,
    money: W,
}

impl<W: Word> Counters<W> {
    /// Takes all of `share` or none of it.
    pub fn take(&self, share: &Share) -> bool {
        let Share { minute, requests, tokens, streams, money } = *share;
        let Ok(money) = u64::try_from(money.picos()) else { return false };
        if !self.requests.take(minute, requests) {
            return false;
        }
        if self.tokens.take(minute, tokens) {
            if self.streams.change(|had| had.checked_sub(streams)).is_some() {
                if self.money.change(|had| had.checked_sub(money)).is_some() {
                    return true;
                }
                self.streams.change(|had| Some(had + streams));
            }
            self.tokens.put_back(minute, tokens);
        }
        self.requests.put_back(minute, requests);
        false
    }

    pub fn release_slot(&self) {
        self.streams.change(|had| Some(had + 1));
    }

    /// What is left of an earlier minute's requests and tokens is dropped.
    pub fn deposit(&self, share: &Share) {
        let money = u64::try_from(share.money.picos()).unwrap_or(0);
        self.money.change(|had| Some(had.saturating_add(money)));
        self.streams.change(|had| Some(had + share.streams));
        self.tokens.deposit(share.minute, share.tokens);
        self.requests.deposit(share.minute, share.requests);
    }

    pub fn withdraw(&self, minute: Minute) -> Share {
        let empty = |word: &W| word.change(|_| Some(0)).unwrap_or(0);
        Share {
            minute,
            requests: self.requests.withdraw(minute),
            tokens: self.tokens.withdraw(minute),
            streams: empty(&self.streams),
            money: Money::from_picos(empty(&self.money).into()),
        }
    }

    pub fn peek(&self, minute: Minute) -> Share {
        Share {
            minute,
            requests: self.requests.get(minute).unwrap_or(0),
            tokens: self.tokens.get(minute).unwrap_or(0),
            streams: self.streams.get(),
            money: Money::from_picos(self.money.get().into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use loom::{sync::Arc, thread};

    use super::*;

    type Checked = loom::sync::atomic::AtomicU64;

    impl Word for Checked {
        fn get(&self) -> u64 {
            self.load(Ordering::Acquire)
        }

        fn change(&self, change: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
            self.fetch_update(Ordering::AcqRel, Ordering::Acquire, change).ok()
        }
    }

    fn share(minute: u32, requests: u64, tokens: u64, streams: u64, money: i128) -> Share {
        Share { minute: Minute(minute), requests, tokens, streams, money: Money::from_picos(money) }
    }

    fn explore(granted: Share, scenario: impl Fn(Arc<Counters<Checked>>) + Send + Sync + 'static) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let counters = Counters::default();
            counters.deposit(&granted);
            scenario(Arc::new(counters));
        });
    }

    fn spawn_take(counters: &Arc<Counters<Checked>>, wanted: Share) -> thread::JoinHandle<Share> {
        let counters = counters.clone();
        thread::spawn(move || if counters.take(&wanted) { wanted } else { Share::default() })
    }

    #[test]
    fn loom_two_workers_never_spend_the_same_grant() {
        let wanted = share(1, 1, 10, 1, 5);
        for granted in
            [share(1, 1, 20, 2, 10), share(1, 2, 19, 2, 10), share(1, 2, 20, 1, 10), share(1, 2, 20, 2, 9)]
        {
            explore(granted, move |counters| {
                let workers = [spawn_take(&counters, wanted), spawn_take(&counters, wanted)];
                let [first, second] = workers.map(|worker| worker.join().unwrap());
                assert_eq!(first.plus(second), wanted);
                assert_eq!(counters.withdraw(Minute(1)).plus(wanted), granted);
            });
        }
    }

    #[test]
    fn loom_a_recall_and_a_worker_lose_nothing_between_them() {
        let granted = share(1, 2, 20, 2, 10);
        explore(granted, move |counters| {
            let worker = spawn_take(&counters, share(1, 1, 10, 1, 5));
            let recalled = counters.withdraw(Minute(1));
            let taken = worker.join().unwrap();
            assert_eq!(recalled.plus(taken).plus(counters.withdraw(Minute(1))), granted);
        });
    }

    #[test]
    fn loom_a_failed_take_returns_nothing_to_the_next_minute() {
        explore(share(1, 2, 20, 2, 0), |counters| {
            let worker = spawn_take(&counters, share(1, 1, 10, 1, 5));
            counters.deposit(&share(2, 3, 30, 0, 0));
            assert!(worker.join().unwrap().is_empty());
            assert_eq!(counters.withdraw(Minute(2)), share(2, 3, 30, 2, 0));
        });
    }

    #[test]
    fn the_largest_limit_fits_beside_its_minute() {
        let most = saltgate_core::catalog::MAX_LIMIT;
        let granted = share(29_970_000, most, most, most, MAX_MONEY.picos());
        let counters = Counters::<AtomicU64>::default();
        counters.deposit(&granted);
        assert!(!counters.take(&share(29_970_001, 1, 1, 1, 1)));
        assert_eq!(counters.withdraw(granted.minute), granted);
    }
}
