//! The daemon that owns Postgres: grants, journal, registry and admin API.

pub mod admin;
pub mod audit;
mod canary;
mod changes;
pub mod cluster;
mod config;
mod console;
mod daemon;
pub mod db;
pub mod grants;
pub mod journal;
pub mod leadership;
pub mod load;
pub mod metrics;
pub mod registry;
mod reports;
mod self_service;
pub mod store;
pub mod sync;

pub use config::Config;
pub use daemon::run;
