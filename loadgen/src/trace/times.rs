//! A trace's timestamps. Only their differences matter, so a time with no zone needs none.

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use jiff::civil::{self, Date, DateTime};
use jiff::tz::TimeZone;

use super::cells::{self, Style};

/// A number of seconds this large is really one of milliseconds since 1970.
const EPOCH_MS: f64 = 1e11;
/// The years 1982 to 2064, as a spreadsheet numbers its days.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 30_000.0..60_000.0;

const UNAMBIGUOUS_DATES: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%y",
    "%d.%m.%Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%b %d, %Y",
    "%B %d, %Y",
];
/// For each [`Reading`].
const ORDERED_DATES: [[&str; 3]; 2] =
    [["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"], ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"]];

/// What a format's timestamps usually are. A date is accepted in any of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Date,
    Seconds,
    Milliseconds,
}

/// Which of the two ways to read such as 03/04/2030.
#[derive(Clone, Copy)]
pub enum Reading {
    MonthFirst,
    DayFirst,
}

#[derive(Clone, Copy)]
pub struct Time {
    is_date: bool,
    /// For each [`Reading`] that makes a date of it.
    micros: [Option<i64>; 2],
}

impl Time {
    pub fn micros(&self, reading: Reading) -> Option<i64> {
        self.micros[reading as usize]
    }
}

pub fn read(text: &str, unit: Unit, style: Style) -> anyhow::Result<Time> {
    match text.matches(':').count() {
        0 => Ok(Time { is_date: false, micros: [Some(number(text, unit, style)?); 2] }),
        1 => bail!(
            "it has lost its date or its seconds, as in a spreadsheet; format the column as yyyy-mm-dd hh:mm:ss.000"
        ),
        _ => {
            let micros = date_and_time(text.trim_end_matches(" UTC"));
            ensure!(micros != [None; 2], "it must be a number, or a time such as 2030-01-31 12:00:00.25");
            Ok(Time { is_date: true, micros })
        }
    }
}

fn number(text: &str, unit: Unit, style: Style) -> anyhow::Result<i64> {
    let value = match cells::readings(text, style)[..] {
        [value] if value.abs() < 1e15 => value,
        [one, other] => bail!("that may be {one} or {other}; save the file with commas between its cells"),
        _ => {
            bail!("it must be a number of seconds or milliseconds, or a time such as 2030-01-31 12:00:00.25")
        }
    };
    ensure!(
        unit != Unit::Date || !SPREADSHEET_DAYS.contains(&value),
        "that may be seconds, or a spreadsheet's day; format the column as yyyy-mm-dd hh:mm:ss.000"
    );
    Ok((value * if unit == Unit::Milliseconds || value >= EPOCH_MS { 1e3 } else { 1e6 }).round() as i64)
}

fn date_and_time(text: &str) -> [Option<i64>; 2] {
    let micros = |at: DateTime| TimeZone::UTC.to_timestamp(at).ok().map(|at| at.as_microsecond());
    if let Some(iso) = text.parse().map(Timestamp::as_microsecond).ok().or_else(|| micros(text.parse().ok()?))
    {
        return [Some(iso); 2];
    }
    let hour = text.find(':').and_then(|colon| text[..colon].rfind(' ')).unwrap_or(0);
    let (date, time) = (text[..hour].trim_end_matches([' ', ',']), text[hour..].trim().replace(',', "."));
    let time =
        ["%H:%M:%S%.f", "%I:%M:%S%.f %p"].iter().find_map(|form| civil::Time::strptime(form, &time).ok());
    ORDERED_DATES.map(|ordered| {
        let dates =
            UNAMBIGUOUS_DATES.iter().chain(&ordered).filter_map(|form| Date::strptime(form, date).ok());
        micros(dates.into_iter().find(|date| date.year() >= 1900)?.to_datetime(time?))
    })
}

/// One reading's view of the rows so far.
#[derive(Clone, Copy)]
struct Span {
    first_us: i64,
    least_us: i64,
    most_us: i64,
    last_us: i64,
    is_sorted: bool,
}

/// Finds the one reading that fits a whole file.
#[derive(Default)]
pub struct Survey {
    is_date: Option<bool>,
    spans: [Option<Span>; 2],
    /// Whether the readings put some row at different distances from the first.
    differ: bool,
}

impl Survey {
    pub fn add(&mut self, time: Time) -> anyhow::Result<()> {
        let earlier = self.is_date.replace(time.is_date);
        ensure!(earlier != Some(!time.is_date), "some timestamps are numbers, and some are dates");
        for (span, micros) in self.spans.iter_mut().zip(time.micros) {
            *span = match (*span, micros) {
                (_, Some(us)) if earlier.is_none() => {
                    Some(Span { first_us: us, least_us: us, most_us: us, last_us: us, is_sorted: true })
                }
                (Some(span), Some(us)) => Some(Span {
                    least_us: span.least_us.min(us),
                    most_us: span.most_us.max(us),
                    last_us: us,
                    is_sorted: span.is_sorted && us >= span.last_us,
                    ..span
                }),
                _ => None,
            };
        }
        match self.spans {
            [None, None] => bail!("some dates have the month first, and some the day"),
            [Some(a), Some(b)] => self.differ |= a.last_us - a.first_us != b.last_us - b.first_us,
            _ => {}
        }
        Ok(())
    }

    /// The reading, the earliest and the latest time, and whether the rows were in order.
    pub fn conclude(self) -> anyhow::Result<(Reading, [i64; 2], bool)> {
        let [month_first, day_first] = self.spans;
        ensure!(
            !(self.differ && month_first.is_some() && day_first.is_some()),
            "its dates may have the month first or the day first; write them as yyyy-mm-dd"
        );
        let reading = if month_first.is_some() { Reading::MonthFirst } else { Reading::DayFirst };
        let span = month_first.or(day_first).context("it holds no request")?;
        Ok((reading, [span.least_us, span.most_us], span.is_sorted))
    }
}
