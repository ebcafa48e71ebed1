//! Sends OpenAI-style traffic and records it. `docs/loadgen.md` is its manual.
//!
//! A [`Source`] turns a [`Plan`] into requests, and a [`Recorder`] turns their fates into a [`Report`].
//! Neither reads a clock, so both serve on virtual time too. [`run`] drives them over real sockets.

mod arrivals;
mod connection;
mod discover;
mod lengths;
pub mod page;
mod plan;
mod progress;
mod recorder;
mod report;
mod requests;
mod response;
mod run;
mod server;
mod slo;
mod source;
mod threshold;
mod trace;
mod verdict;
mod wording;
mod worker;

pub use arrivals::Arrivals;
pub use lengths::Lengths;
pub use plan::{Plan, Workload};
pub use progress::{Counters, Counts, Flight, Progress};
pub use recorder::{Durations, Ending, Recorder, Usage};
pub use report::{Generator, Latency, Report, Requests, Tokens};
pub use run::{run, run_watched};
pub use server::{Endpoint, Server};
pub use slo::Slo;
pub use source::{Conversation, Source};
pub use threshold::Threshold;
pub use trace::{Row, Trace};
pub use verdict::Failure;
pub use wording::{Passage, Wording};
