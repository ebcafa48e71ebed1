//! The proxy's end of one session with control.

use saltgate_core::sync::{LEASE_MS, RENEW_EVERY_MS, SILENCE_MS, Sequence, Session};

pub(super) struct Uplink {
    pub sequence: Sequence,
    /// The last batch that was spooled before the session began.
    pub backlog_end: u64,
    pub snapshot_applied: bool,
    pub ready_sent: bool,
    pub leased: bool,
    pub granting: bool,
    /// Whether control's copy of the checkpoint may list open requests.
    pub checkpoint_stands: bool,
    renew_at_ms: u64,
    /// When the proxy first renewed without hearing anything since. Time spent paused is no silence.
    unanswered_since_ms: Option<u64>,
}

impl Uplink {
    pub fn new(session: Session, backlog_end: u64) -> Self {
        Self {
            sequence: Sequence::new(session),
            backlog_end,
            snapshot_applied: false,
            ready_sent: false,
            leased: false,
            granting: false,
            checkpoint_stands: true,
            renew_at_ms: 0,
            unanswered_since_ms: None,
        }
    }

    pub fn heard(&mut self) {
        self.unanswered_since_ms = None;
    }

    /// The first lease comes behind the snapshot, whose tokenizers may be slow to arrive.
    pub fn is_silent(&self, now_ms: u64) -> bool {
        let patience_ms = if self.leased { SILENCE_MS } else { LEASE_MS };
        self.unanswered_since_ms.is_some_and(|since_ms| now_ms >= since_ms + patience_ms)
    }

    /// Whether to renew now.
    pub fn renews(&mut self, now_ms: u64) -> bool {
        let due = now_ms >= self.renew_at_ms;
        if due {
            self.renew_at_ms = now_ms + RENEW_EVERY_MS;
            self.unanswered_since_ms.get_or_insert(now_ms);
        }
        due
    }
}
