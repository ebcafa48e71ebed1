//! Control's time and the lease, as workers see them.
//!
//! Every `now_ms` in the ledger is the proxy's own monotonic clock.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use saltgate_core::time::UnixMs;

/// How far the two clocks may drift apart between renewals.
const DRIFT_MS: i64 = 1;

#[derive(Default)]
pub(super) struct Clock {
    offset_ms: AtomicI64,
    lease_until_ms: AtomicU64,
}

impl Clock {
    /// Never behind control, so that no grant is spent after its minute has ended there.
    pub fn control_time(&self, now_ms: u64) -> UnixMs {
        UnixMs(self.offset_ms.load(Ordering::Relaxed)).plus(now_ms)
    }

    pub fn set(&self, now_ms: u64, control_time: UnixMs) {
        self.offset_ms.store(control_time.0.saturating_sub_unsigned(now_ms), Ordering::Relaxed);
    }

    /// Control read `reading` between `sent_ms` and `now_ms`. A slow reply proves little, so the
    /// tighter estimate from before it stands unless the reading contradicts it.
    pub fn observe(&self, sent_ms: u64, now_ms: u64, reading: UnixMs) {
        let at_most = reading.plus(now_ms.saturating_sub(sent_ms) + 1);
        let kept = UnixMs(self.control_time(now_ms).0 + DRIFT_MS);
        self.set(now_ms, if kept < reading { at_most } else { kept.min(at_most) });
    }

    pub fn is_leased(&self, now_ms: u64) -> bool {
        now_ms < self.lease_until_ms.load(Ordering::Acquire)
    }

    pub fn extend_lease(&self, until_ms: u64) {
        self.lease_until_ms.fetch_max(until_ms, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reply_does_not_move_the_clock_but_a_step_does() {
        let clock = Clock::default();
        clock.observe(100, 102, UnixMs(5_101));
        assert_eq!(clock.control_time(102), UnixMs(5_104));

        clock.observe(600, 2_100, UnixMs(7_099));
        assert_eq!(clock.control_time(2_100), UnixMs(7_103));

        clock.observe(2_600, 2_602, UnixMs(90_000));
        assert_eq!(clock.control_time(2_602), UnixMs(90_003));
        clock.observe(3_100, 3_102, UnixMs(8_101));
        assert_eq!(clock.control_time(3_102), UnixMs(8_104));
    }
}
