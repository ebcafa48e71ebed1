//! Instants and the windows that limits count in. All are UTC, on the database's clock.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

const MINUTE_MS: i64 = 60_000;

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnixMs(pub i64);

/// Minutes since 1970: the window of the request and token limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Minute(pub u32);

/// A calendar month, the window of a budget, as its first day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Month(pub Date);

impl UnixMs {
    pub fn plus(self, ms: u64) -> Self {
        Self(self.0.saturating_add_unsigned(ms))
    }

    /// Zero when `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0).max(0).unsigned_abs()
    }

    pub fn minute(self) -> Minute {
        Minute(u32::try_from(self.0.max(0) / MINUTE_MS).unwrap_or(u32::MAX))
    }

    pub fn date(self) -> Date {
        TimeZone::UTC.to_datetime(self.timestamp()).date()
    }

    pub fn month(self) -> Month {
        Month(self.date().first_of_month())
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0.max(0)).unwrap_or(Timestamp::MAX)
    }
}

impl From<Timestamp> for UnixMs {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl Minute {
    pub fn start(self) -> UnixMs {
        UnixMs(i64::from(self.0) * MINUTE_MS)
    }

    /// The first instant of the next minute.
    pub fn end(self) -> UnixMs {
        UnixMs(self.start().0 + MINUTE_MS)
    }

    /// From `now` until this minute ends: at least 1 ms, and at most a minute.
    pub fn ms_left(self, now: UnixMs) -> u32 {
        (self.end().0 - self.nearest(now).0) as u32
    }

    /// The instant of this minute that is nearest to `at`.
    pub fn nearest(self, at: UnixMs) -> UnixMs {
        at.clamp(self.start(), UnixMs(self.end().0 - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> UnixMs {
        text.parse::<Timestamp>().unwrap().into()
    }

    #[test]
    fn windows_turn_on_the_utc_boundary() {
        let (last, first) = (at("2028-02-29T23:59:59.999Z"), at("2028-03-01T00:00:00Z"));
        assert_eq!(last.month().0.to_string(), "2028-02-01");
        assert_eq!(first.month().0.to_string(), "2028-03-01");
        assert_eq!(last.minute().end(), first);
        assert_eq!(last.minute().nearest(first), last);
        assert_eq!(first.minute().nearest(last), first);
    }
}
