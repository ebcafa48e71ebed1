//! Sends OpenAI-style traffic and records it. `docs/loadgen.md` is its manual.

mod connection;
mod plan;
mod report;
mod requests;
mod response;
mod run;
mod verdict;

pub use plan::{Endpoint, Plan};
pub use report::{Latency, Progress, Report, Requests, Tokens};
pub use run::run;
