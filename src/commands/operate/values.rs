//! Parsers for the values of flags.

use std::{fmt::Display, str::FromStr};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use saltgate_admin::NewPrices;
pub use saltgate_admin::file::instant;
use saltgate_core::catalog::Scope;

/// A value, or the word that clears it. Clap gives `Option<Option<T>>` a meaning of its own.
#[derive(Clone)]
pub struct Setting<T>(pub Option<T>);

pub fn change<T>(flag: Option<Setting<T>>) -> Option<Option<T>> {
    flag.map(|setting| setting.0)
}

fn or_word<T, E: Display>(
    word: &str,
    text: &str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Setting<T>, String> {
    let value = (text != word).then(|| parse(text)).transpose();
    value.map(Setting).map_err(|error| format!("{error} (or write `{word}`)"))
}

pub fn or_tier<T: FromStr<Err: Display>>(text: &str) -> Result<Setting<T>, String> {
    or_word("tier", text, str::parse)
}

pub fn or_none<T: FromStr<Err: Display>>(text: &str) -> Result<Setting<T>, String> {
    or_word("none", text, str::parse)
}

pub fn word_or_none<T: serde::de::DeserializeOwned>(text: &str) -> Result<Setting<T>, String> {
    or_word("none", text, word)
}

pub fn instant_or_none(text: &str) -> Result<Setting<Timestamp>, String> {
    or_word("none", text, instant)
}

/// Its first instant, and that of the next.
pub fn month(text: &str) -> Result<(Timestamp, Timestamp), String> {
    let bounds = |first: Date| Ok((midnight(first)?, midnight(first.last_of_month().tomorrow()?)?));
    let first = Date::strptime("%Y-%m-%d", format!("{text}-01"));
    first.and_then(bounds).map_err(|_| "expected a month such as 2030-01".into())
}

fn midnight(date: Date) -> Result<Timestamp, jiff::Error> {
    TimeZone::UTC.to_timestamp(date.into())
}

pub fn scope(text: &str) -> Result<Scope, String> {
    let scope = Scope::ALL.into_iter().find(|scope| scope.as_str() == text);
    scope.ok_or_else(|| "expected `chat`, `completions`, `embeddings` or `management`".into())
}

/// One of the words that the admin API has for a value.
pub fn word<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    saltgate_admin::from_word(text)
}

pub fn prices(text: &str) -> Result<NewPrices, String> {
    let prices = text.split(',').map(|price| price.trim().parse()).collect::<Result<Vec<_>, _>>();
    match *prices.map_err(|error| format!("{error}"))? {
        [input, output] => Ok(NewPrices { input, output, ..NewPrices::default() }),
        [input, output, cached] => {
            Ok(NewPrices { input, output, cached: Some(cached), ..NewPrices::default() })
        }
        _ => Err("expected INPUT,OUTPUT or INPUT,OUTPUT,CACHED, each per million tokens".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_an_offset_is_refused_and_not_cut_to_its_date() {
        assert_eq!(instant("2030-01-31").unwrap().to_string(), "2030-01-31T00:00:00Z");
        assert_eq!(instant("2030-01-31T01:00+02:00").unwrap().to_string(), "2030-01-30T23:00:00Z");
        for text in ["2030-01-31T12:00", "31/01/2030", "2030-02-30", ""] {
            assert!(instant(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_month_ends_where_the_next_begins() {
        let (from, to) = month("2028-12").unwrap();
        assert_eq!((Ok(from), Ok(to)), (instant("2028-12-01"), instant("2029-01-01")));
        assert!(month("2028-13").is_err() && month("2028-12-01").is_err());
    }
}
