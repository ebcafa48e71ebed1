//! Logs go to stderr, and hold only what saltgate itself chose to write.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};

use anyhow::anyhow;
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;

const LEVEL_VARIABLE: &str = "SALTGATE_LOG";

/// Installs the logger and the panic hook.
pub fn start() -> anyhow::Result<()> {
    let level = match std::env::var(LEVEL_VARIABLE) {
        Ok(name) if !name.is_empty() => name.parse().map_err(|_| {
            anyhow!("{LEVEL_VARIABLE} is {name:?}; it must be off, error, warn, info, debug or trace")
        })?,
        _ => LevelFilter::INFO,
    };
    // Not `init()`, which would also bridge the `log` crate, where Pingora and tokio-postgres write.
    tracing::subscriber::set_global_default(subscriber(level, io::stderr, io::stderr().is_terminal()))?;

    // A panic's message can quote the data that caused it, as a failed string slice does.
    std::panic::set_hook(Box::new(|panic| {
        let location = panic.location().map(tracing::field::display);
        tracing::error!(location, thread = std::thread::current().name(), "panic (message withheld)");
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            tracing::error!("{backtrace}");
        }
    }));
    Ok(())
}

/// Other crates log headers, bodies and SQL parameters, so no level lets them through.
fn subscriber<W>(level: LevelFilter, writer: W, colour: bool) -> impl Subscriber
where
    W: for<'a> MakeWriter<'a> + 'static,
{
    // Reporting a failed write would itself write to stderr, and panic once stderr is closed.
    let lines =
        tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(colour).log_internal_errors(false);
    tracing_subscriber::registry().with(Targets::new().with_target("saltgate", level)).with(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_saltgates_own_events_pass_at_the_most_verbose_level() {
        let file = tempfile::NamedTempFile::new().unwrap();
        tracing::subscriber::with_default(
            subscriber(LevelFilter::TRACE, file.reopen().unwrap(), false),
            || {
                tracing::trace!(target: "saltgate_proxy::relay", "ours");
                tracing::error!(target: "h2::codec", "theirs");
            },
        );
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert!(log.contains("ours") && !log.contains("theirs"), "{log}");
    }
}
