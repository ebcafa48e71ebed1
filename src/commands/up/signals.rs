//! SIGINT and SIGTERM, as something that a synchronous loop can wait for.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("asked to stop")
    }
}

impl std::error::Error for Interrupted {}

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    runtime: Runtime,
}

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let catch = |kind| runtime.block_on(async { signal(kind) });
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
            runtime,
        })
    }

    /// Sleeps, unless a signal comes or has come since the last call.
    pub fn sleep(&mut self, time: Duration) -> Result<(), Interrupted> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = self.interrupt.recv() => Err(Interrupted),
                _ = self.terminate.recv() => Err(Interrupted),
                () = tokio::time::sleep(time) => Ok(()),
            }
        })
    }
}
