//! The data plane: admit, rebuild, route, relay, meter.

pub mod admission;
pub mod catalog;
pub mod ledger;
pub mod link;
pub mod refusal;
pub mod relay;
pub mod request;
mod spool;
