//! The data plane: admit, rebuild, route, relay, meter.

pub mod admission;
pub mod catalog;
mod config;
mod dialect;
mod engines;
pub mod fairness;
mod json;
pub mod ledger;
pub mod link;
mod metrics;
mod occupancy;
#[cfg(any(test, fuzzing))]
pub mod properties;
pub mod refusal;
pub mod relay;
pub mod request;
mod routes;
mod server;
pub mod socket;
mod spool;
mod stripes;
mod telemetry;

pub use self::{
    config::Config,
    server::{run, upgrade},
};
