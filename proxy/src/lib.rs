//! The data plane: admit, rebuild, route, relay, meter.

pub mod admission;
pub mod catalog;
mod config;
mod engines;
pub mod ledger;
pub mod link;
mod metrics;
pub mod refusal;
pub mod relay;
pub mod request;
mod routes;
mod server;
mod spool;

pub use self::{config::Config, server::run};
