//! Live progress on stderr, and Ctrl-C as a request to stop and report.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(200);
/// Between lines, where stderr is no terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(5);
/// As a shell reports a command that SIGINT ended.
const INTERRUPTED_STATUS: i32 = 130;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Console {
    bar: ProgressBar,
    shown_at: Instant,
}

impl Console {
    /// A second Ctrl-C ends the process at once.
    pub fn start() -> anyhow::Result<Self> {
        ctrlc::set_handler(|| {
            if IS_INTERRUPTED.swap(true, Relaxed) {
                std::process::exit(INTERRUPTED_STATUS);
            }
        })?;
        let bar =
            ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {wide_msg}")?);
        Ok(Self { bar, shown_at: Instant::now() })
    }

    /// Shows the status now and then. Says whether to go on.
    pub fn show(&mut self, status: impl FnOnce() -> String) -> ControlFlow<()> {
        if self.shown_at.elapsed() >= if self.bar.is_hidden() { LOG_INTERVAL } else { REDRAW } {
            self.shown_at = Instant::now();
            if self.bar.is_hidden() { self.say(&status()) } else { self.bar.set_message(status()) }
        }
        if IS_INTERRUPTED.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }

    /// Call it once the reports are written.
    pub fn exit_if_interrupted() {
        if IS_INTERRUPTED.load(Relaxed) {
            std::process::exit(INTERRUPTED_STATUS);
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
