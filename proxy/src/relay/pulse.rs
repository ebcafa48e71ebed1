//! The one timer of a worker's relay.
//!
//! A request sets no timer of its own. It looks at its deadlines and its key at each tick, which costs a
//! short request nothing.

use std::time::{Duration, Instant};

pub const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Pulse {
    pub now: Instant,
    /// The grace period is over.
    pub stopping: bool,
}

pub type Pulses = tokio::sync::watch::Receiver<Pulse>;

pub async fn next(pulses: &mut Pulses) -> Pulse {
    if pulses.changed().await.is_err() {
        std::future::pending::<()>().await;
    }
    *pulses.borrow_and_update()
}
