//! Starts real proxies, control daemons and Postgres in front of a simulated engine, and talks to them.
//!
//! ```ignore
//! let stack = Stack::builder().proxies(2).start();
//! let tenant = stack.tenant(json!({"rpm": 5}), "10.00");
//! let reply = stack.proxy(1).with_key(&tenant.key).post(CHAT, &stack.chat(json!({"stream": true})));
//! assert_eq!(stack.bill(reply.request_id()).completion_tokens, 14);
//! ```
//!
//! Everything blocks, panics on failure, and can be shared between threads. A failing test prints
//! the end of each process's log.
#![allow(dead_code, unused_imports)]

mod authority;
mod background;
mod books;
mod builder;
mod client;
mod collector;
mod connection;
mod metrics;
mod minio;
mod nginx;
mod postgres;
mod process;
mod reply;
mod routes;
mod shelf;
mod sim;
mod stack;
mod tap;
mod wait;

pub use authority::Authority;
pub use background::{beside, number, throughout};
pub use books::{Tenant, money};
pub use builder::Builder;
pub use client::{CHAT, COMPLETIONS, Client};
pub use collector::Collector;
pub use connection::Connection;
pub use metrics::Metrics;
pub use minio::Minio;
pub use nginx::Nginx;
pub use nix::sys::signal::Signal;
pub use postgres::copy_cluster;
pub use process::{Output, Process, assert_has, children_of, is_alive, open_files, run, saltgate};
pub use reply::Reply;
pub use routes::{DIALECTS, EMBEDDINGS, MESSAGES, RESPONSES, streaming};
pub use shelf::{Shelf, flip_byte, merged};
pub use sim::{Account, Sim};
pub use stack::{Part, Stack};
pub use tap::{Direction, Tap};
pub use wait::{PATIENCE, wait_for, wait_until, wait_within};

/// The values of `relay.driver` that every relay test runs against.
pub const DRIVERS: [&str; 2] = ["pump", "pingora"];
