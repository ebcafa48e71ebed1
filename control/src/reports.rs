//! What operators and tenants read out of the journal.

pub mod daily;
pub mod invoice;
pub mod latency;
pub mod pressure;
pub mod usage;

use crate::registry::{Error, Result};

fn ensure_ordered<T: Ord>(from: Option<T>, to: Option<T>) -> Result<()> {
    match from.zip(to) {
        Some((from, to)) if from > to => Err(Error::Invalid("from is later than to".into())),
        _ => Ok(()),
    }
}
