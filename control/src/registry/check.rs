//! Checks of single fields. Each error names its field.

use std::ops::RangeInclusive;

use saltgate_core::{catalog::MAX_LIMIT, money::Money};

use super::{Error, Result};

const MAX_NAME_BYTES: usize = 256;

/// Free text for people, such as a reason.
pub fn label(field: &str, text: &str, max_bytes: usize) -> Result<()> {
    if text.trim().is_empty() || text.len() > max_bytes || text.contains(char::is_control) {
        return Err(Error::Invalid(format!(
            "{field} takes 1 to {max_bytes} bytes of text, with no control characters"
        )));
    }
    Ok(())
}

/// A name that must also work as one segment of a URL's path.
pub fn nameable(field: &str, text: &str) -> Result<()> {
    label(field, text, MAX_NAME_BYTES)?;
    if text.trim() != text || matches!(text, "." | "..") {
        return Err(Error::Invalid(format!(
            "{field} may not be \".\" or \"..\", nor start or end with a space"
        )));
    }
    Ok(())
}

pub fn rate(field: &str, value: u64) -> Result<i64> {
    if value > MAX_LIMIT {
        return Err(Error::Invalid(format!("{field} is at most {MAX_LIMIT}")));
    }
    Ok(value.cast_signed())
}

pub fn size(field: &str, value: u32) -> Result<i32> {
    within(field, value, 1..=i32::MAX)
}

pub fn within(field: &str, value: u32, range: RangeInclusive<i32>) -> Result<i32> {
    let value = i32::try_from(value).ok().filter(|value| range.contains(value));
    value.ok_or_else(|| Error::Invalid(format!("{field} is between {} and {}", range.start(), range.end())))
}

pub fn budget(field: &str, amount: Money) -> Result<Money> {
    if amount < Money::ZERO {
        return Err(Error::Invalid(format!("{field} may not be negative")));
    }
    Ok(amount)
}
