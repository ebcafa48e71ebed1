//! Logs go to stderr, and hold only what saltgate itself chose to write.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};

use anyhow::{anyhow, bail};
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::{Layer, SubscriberExt};

const LEVEL_VARIABLE: &str = "SALTGATE_LOG";
const FORMAT_VARIABLE: &str = "SALTGATE_LOG_FORMAT";

#[derive(Clone, Copy)]
enum Format {
    Text { colour: bool },
    Json,
}

/// Installs the logger and the panic hook.
pub fn start() -> anyhow::Result<()> {
    let level = match std::env::var(LEVEL_VARIABLE) {
        Ok(name) if !name.is_empty() => name.parse().map_err(|_| {
            anyhow!("{LEVEL_VARIABLE} is {name:?}; it must be off, error, warn, info, debug or trace")
        })?,
        _ => LevelFilter::INFO,
    };
    let format = match std::env::var(FORMAT_VARIABLE).unwrap_or_default().as_str() {
        "" | "text" => Format::Text { colour: io::stderr().is_terminal() },
        "json" => Format::Json,
        other => bail!("{FORMAT_VARIABLE} is {other:?}; it must be text or json"),
    };
    // Not `init()`, which would also bridge the `log` crate, where Pingora and tokio-postgres write.
    tracing::subscriber::set_global_default(subscriber(level, io::stderr, format))?;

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
fn subscriber<W>(level: LevelFilter, writer: W, format: Format) -> impl Subscriber
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Reporting a failed write would itself write to stderr, and panic once stderr is closed.
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    let lines = match format {
        Format::Text { colour } => lines.with_ansi(colour).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(Targets::new().with_target("saltgate", level)).with(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_saltgates_own_events_pass_at_the_most_verbose_level() {
        let file = tempfile::NamedTempFile::new().unwrap();
        tracing::subscriber::with_default(
            subscriber(LevelFilter::TRACE, file.reopen().unwrap(), Format::Json),
            || {
                tracing::trace!(target: "saltgate_proxy::relay", "ours");
                tracing::error!(target: "h2::codec", "theirs");
            },
        );
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert!(log.contains("ours") && !log.contains("theirs"), "{log}");
    }
}
