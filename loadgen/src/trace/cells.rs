//! Numbers as spreadsheets write them.

use anyhow::{Context, ensure};

use crate::lengths::MAX_TOKENS;

/// What a file's form says about its numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// JSON, or commas between cells: a point is a decimal point.
    Point,
    /// Either sign may be the decimal one.
    Unknown,
}

/// Whether `text` is such as 1,234,567 with `sign` between the groups.
fn is_grouped(text: &str, sign: char) -> bool {
    let mut groups = text.split(sign);
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let first = groups
        .next()
        .is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0') && digits(first));
    first && text.contains(sign) && groups.all(|group| group.len() == 3 && digits(group))
}

/// The values that `text` may stand for: none, one, or for such as 1.234 two.
pub fn readings(text: &str, style: Style) -> Vec<f64> {
    let with = |decimal: char| {
        let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
        let signs = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’'];
        let whole = signs
            .into_iter()
            .find(|&sign| is_grouped(whole, sign))
            .map_or(whole.to_owned(), |sign| whole.replace(sign, ""));
        let plain = if text.contains(decimal) { format!("{whole}.{fraction}") } else { whole.clone() };
        plain.parse::<f64>().ok().filter(|value| value.is_finite() && !whole.contains('.'))
    };
    let mut values: Vec<_> = match (with('.'), style) {
        (Some(value), Style::Point) => return vec![value],
        (by_point, _) => by_point.into_iter().chain(with(',')).collect(),
    };
    values.dedup();
    values
}

/// A number of tokens. Only one reading of 1.234 is a whole number, but both of 2.000 are.
pub fn count(text: &str, style: Style) -> anyhow::Result<u32> {
    if let Ok(count @ 0..=MAX_TOKENS) = text.parse() {
        return Ok(count);
    }
    let mut values = readings(text, style);
    values.retain(|value| value.fract() == 0.0 && (0.0..=MAX_TOKENS.into()).contains(value));
    ensure!(values.len() < 2, "that may be {} or {}; save numbers without separators", values[0], values[1]);
    values
        .pop()
        .map(|value| value as u32)
        .with_context(|| format!("it must be a whole number from 0 to {MAX_TOKENS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_read_however_it_is_grouped_unless_that_is_ambiguous() {
        for text in [
            "1234",
            "1,234",
            "1.234",
            "1 234",
            "1\u{a0}234",
            "1'234",
            "1234.0",
            "1234,00",
            "1.234,0",
            "1.234E+03",
            "01234",
        ] {
            assert_eq!(count(text, Style::Unknown).unwrap(), 1234, "{text}");
        }
        assert_eq!(["2,000", "2.000"].map(|text| count(text, Style::Point).unwrap()), [2000, 2]);
        assert!(count("2.000", Style::Unknown).unwrap_err().to_string().contains("2 or 2000"));
        for text in ["", "-1", "1.5", "12,34", "1,2,3", "NaN", "inf", "ten", "1e9"] {
            assert!(count(text, Style::Unknown).is_err(), "{text}");
        }
    }
}
