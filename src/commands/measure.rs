//! What `loadgen`, `capacity`, `bench` and `onboard` share: their flags, their files, and their manners at a terminal.

mod console;
mod launch;
mod outputs;
mod sweep;
mod target;
mod workload;

use std::path::Path;

use saltgate_core::timing::Timing;
use saltgate_sim::batch::Batcher;

pub use self::console::Console;
pub use self::launch::{LaunchArgs, MarginArgs};
pub use self::outputs::{Output, print};
pub use self::sweep::SweepArgs;
pub use self::target::{TargetArgs, usual_threads};
pub use self::workload::WorkloadArgs;

/// Parses `h100`, or the path of a profile.
pub fn timing_profile(source: &str) -> Result<Timing, String> {
    let load = || {
        let timing = match source {
            "h100" => Timing::h100(),
            path => saltgate_bench::read_json(Path::new(path), "a timing profile")?,
        };
        Batcher::new(timing.clone()).map(|_| timing)
    };
    load().map_err(|error| format!("{error:#}"))
}
