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

/// How one phase of a departure ended.
enum Stay {
    Ended,
    TimedOut,
    Signalled,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        // Renewal hooks send it by habit. Files are read again without it.
        drop(signal(SignalKind::hangup())?);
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
        let (grace, stopping) = (ms(config.relay.shutdown_grace_ms), Phase::Draining(delay));
        let mut stay = async |phase, limit, heeds_sigterm: bool| {
            workers.enter(phase);
            tokio::select! {
                () = workers.ended() => Stay::Ended,
                () = sleep(limit) => Stay::TimedOut,
                _ = signals.interrupt.recv() => Stay::Signalled,
                _ = signals.terminate.recv(), if heeds_sigterm => Stay::Signalled,
            }
        };
        let last = if self == Self::Succeeded {
            match stay(Phase::Draining(ms(config.keepalive_timeout_ms)), ms(config.upgrade_grace_ms), true)
                .await
            {
                // systemd sends a second SIGTERM to what is left of a service once its main process has ended.
                Stay::Signalled => stay(stopping, grace, false).await,
                other => other,
            }
        } else {
            match stay(Phase::Leaving, delay, true).await {
                Stay::TimedOut => stay(stopping, grace, true).await,
                other => other,
            }
        };
        if matches!(last, Stay::Ended) {
            return;
        }
        tracing::info!("interrupting open requests");
        workers.enter(Phase::Interrupting);
        workers.ended().await;
    }
}
