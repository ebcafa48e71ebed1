//! How a proxy leaves: on a signal, or once its successor serves.

use std::{io, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::sleep,
};

use super::worker::{Phase, Workers};
use crate::Config;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// SIGTERM, from a supervisor whose load balancer has yet to notice.
    Announced,
    /// SIGINT, or a failure.
    Prompt,
    Succeeded,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) -> Departure {
        tokio::select! {
            _ = self.terminate.recv() => Departure::Announced,
            _ = self.interrupt.recv() => Departure::Prompt,
        }
    }
}

impl Departure {
    /// Returns when the workers have ended. A further signal interrupts the requests that are left.
    pub async fn carry_out(self, config: &Config, workers: &mut Workers, signals: &mut Signals) {
        let ms = Duration::from_millis;
        let delay = if self == Self::Announced { ms(config.drain_delay_ms) } else { Duration::ZERO };
        let stopping = (Phase::Draining(delay), ms(config.relay.shutdown_grace_ms));
        let stages = match self {
            Self::Succeeded => {
                [(Phase::Draining(ms(config.keepalive_timeout_ms)), ms(config.upgrade_grace_ms)), stopping]
            }
            _ => [(Phase::Leaving, delay), stopping],
        };
        // A signal to a proxy that has been replaced is its first, and only shortens its time.
        let mut is_signalled = self != Self::Succeeded;
        for (phase, limit) in stages {
            workers.enter(phase);
            tokio::select! {
                () = workers.ended() => return,
                () = sleep(limit) => if !is_signalled { break },
                _ = signals.next() => if std::mem::replace(&mut is_signalled, true) { break },
            }
        }
        tracing::info!("interrupting open requests");
        workers.enter(Phase::Interrupting);
        workers.ended().await;
    }
}
