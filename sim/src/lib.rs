//! A simulated vLLM: the wire behaviour of version 0.35, a salted prefix cache, continuous batching and
//! injectable faults.
//!
//! It runs no model. `docs/simulator.md` is its manual.

mod adapters;
pub mod batch;
mod cache;
mod config;
mod embedding;
mod engine;
mod error;
mod exchange;
mod faults;
mod frames;
mod gate;
mod generation;
mod http;
mod inference;
mod metrics;
mod prompt;
mod reply;
mod request;
mod routes;
mod schema;
mod server;
mod socket;
mod stepper;
mod types;
mod watch;
mod whole;

pub use config::{Config, Frontend, MODEL, Pace};
pub use faults::Fault;
pub use reply::REPLY;
pub use server::{Running, Server};
