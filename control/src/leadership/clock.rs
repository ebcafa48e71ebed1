//! The database's clock and the end of a term, as this process's monotonic clock sees them.

use std::time::Duration;

use saltgate_core::time::UnixMs;
use tokio::time::Instant;

use super::LIFETIME;

/// Allows for two clocks that run at slightly different rates.
const MARGIN: Duration = Duration::from_millis(100);

pub(super) struct Clock {
    origin: Instant,
    /// The database's time at `origin`.
    offset_ms: i64,
    /// The latest time given out.
    floor: UnixMs,
    deadline: Instant,
}

impl Clock {
    /// Between `sent` and `received`, the database renewed the row and its clock showed `read`.
    pub fn new(sent: Instant, read: UnixMs, received: Instant) -> Self {
        Self { origin: received, offset_ms: read.0, floor: read, deadline: sent + LIFETIME - MARGIN }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Never runs backwards.
    pub fn read(&mut self, now: Instant) -> UnixMs {
        self.floor = self.floor.max(UnixMs(self.offset_ms + self.elapsed_ms(now)));
        self.floor
    }

    /// Takes in a renewal, or says why the term cannot go on.
    pub fn renew(&mut self, sent: Instant, read: UnixMs, received: Instant) -> Result<(), &'static str> {
        if received >= self.deadline {
            return Err("its renewal came too late");
        }
        // A slow answer says little about the time, so the offset moves only as far as it must.
        let (least, most) = (read.0 - self.elapsed_ms(received), read.0 - self.elapsed_ms(sent));
        let offset_ms = self.offset_ms.clamp(least, most);
        if self.offset_ms - offset_ms > LIFETIME.as_millis() as i64 {
            return Err("the database's clock was set back");
        }
        self.offset_ms = offset_ms;
        self.deadline = sent + LIFETIME - MARGIN;
        Ok(())
    }

    fn elapsed_ms(&self, now: Instant) -> i64 {
        now.duration_since(self.origin).as_millis() as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started() -> (Clock, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        (Clock::new(start, UnixMs(100_000), start), move |ms| start + Duration::from_millis(ms))
    }

    #[test]
    fn a_slow_answer_moves_the_deadline_from_its_sending_and_leaves_the_time() {
        let (mut clock, at) = started();
        clock.renew(at(500), UnixMs(100_501), at(2_500)).unwrap();
        assert_eq!(clock.read(at(2_500)), UnixMs(102_500));
        assert_eq!(clock.deadline(), at(3_400));
        assert!(clock.renew(at(3_000), UnixMs(103_000), at(3_400)).is_err());
    }

    #[test]
    fn time_follows_the_database_but_never_backwards() {
        let (mut clock, at) = started();
        clock.renew(at(500), UnixMs(160_500), at(500)).unwrap();
        assert_eq!(clock.read(at(1_000)), UnixMs(161_000));
        clock.renew(at(1_000), UnixMs(160_000), at(1_000)).unwrap();
        assert_eq!(clock.read(at(1_500)), UnixMs(161_000));
        assert_eq!(clock.read(at(2_500)), UnixMs(161_500));
        assert_eq!(clock.renew(at(2_500), UnixMs(0), at(2_500)), Err("the database's clock was set back"));
    }
}
