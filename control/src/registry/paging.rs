//! Lists come in pages, each found by where the last one ended.

use std::str::FromStr;

use saltgate_admin::{DEFAULT_PAGE_ROWS, MAX_PAGE_ROWS, Page, PageQuery};

use super::{Error, Result};

#[derive(Debug)]
pub struct Paging {
    rows: u32,
    after: Option<String>,
}

impl Paging {
    pub fn new(limit: Option<u32>, after: Option<String>) -> Result<Self> {
        match limit.unwrap_or(DEFAULT_PAGE_ROWS) {
            rows @ 1..=MAX_PAGE_ROWS => Ok(Self { rows, after: after.filter(|after| !after.is_empty()) }),
            _ => Err(Error::Invalid(format!("limit is between 1 and {MAX_PAGE_ROWS}"))),
        }
    }

    /// For a list in the order of its names. The empty name comes before all.
    pub fn after_name(&self) -> &str {
        self.after.as_deref().unwrap_or_default()
    }

    pub fn after<T: FromStr>(&self) -> Result<Option<T>> {
        self.after_with(|text| text.parse().ok())
    }

    pub fn after_with<'a, T>(&'a self, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<Option<T>> {
        let invalid = || Error::Invalid("after must be the `next` of an earlier page of this list".into());
        self.after.as_deref().map(|text| parse(text).ok_or_else(invalid)).transpose()
    }

    /// How many rows to ask for: one more than the page shows, to learn whether it is the last.
    pub fn fetch(&self) -> i64 {
        i64::from(self.rows) + 1
    }

    pub fn page<T>(&self, mut data: Vec<T>, cursor: impl FnOnce(&T) -> String) -> Page<T> {
        let more = data.len() > self.rows as usize;
        data.truncate(self.rows as usize);
        Page { next: data.last().filter(|_| more).map(cursor), data }
    }
}

impl TryFrom<PageQuery> for Paging {
    type Error = Error;

    fn try_from(query: PageQuery) -> Result<Self> {
        Self::new(query.limit, query.after)
    }
}
