//! Repeated measurements of one thing, and how reports print them.

use std::fmt;
use std::ops::RangeInclusive;

use comfy_table::{Row, Table, presets};
use serde::Serialize;

#[derive(Serialize)]
pub struct Figure {
    pub median: f64,
    /// In the order in which they were taken.
    pub samples: Vec<f64>,
}

impl Figure {
    /// There must be at least one sample.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let samples: Vec<_> = samples.into_iter().collect();
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        Self { median: f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]), samples }
    }

    pub fn range(&self) -> RangeInclusive<f64> {
        let end = |pick: fn(f64, f64) -> f64| self.samples.iter().copied().fold(self.median, pick);
        end(f64::min)..=end(f64::max)
    }

    /// The median and the range.
    pub fn rounded(&self) -> String {
        let (least, most) = self.range().into_inner();
        format!("{} ({} to {})", rounded(self.median), rounded(least), rounded(most))
    }
}

/// With one decimal place below 100, and none above.
pub fn rounded(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0))
}

/// The median and the range, to one decimal place unless the format asks for more.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (least, most) = self.range().into_inner();
        let places = f.precision().unwrap_or(1);
        write!(f, "{:.places$} ({least:.places$} to {most:.places$})", self.median)
    }
}

/// In Markdown, as the manual has them.
pub fn table(header: impl Into<Row>) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    table
}

/// A quick run is too small to say.
pub fn verdict(quick: bool, met: bool) -> &'static str {
    match (quick, met) {
        (true, _) => "not judged by a quick run",
        (false, true) => "met",
        (false, false) => "MISSED",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_of_an_odd_or_even_number() {
        assert_eq!(Figure::of([9.0, 1.0, 2.0]).to_string(), "2.0 (1.0 to 9.0)");
        assert_eq!(format!("{:.2}", Figure::of([9.0, 1.0, 2.0, 3.0])), "2.50 (1.00 to 9.00)");
    }
}
