//! The trials of every round, as medians and as ratios to nginx.

use std::fmt;

use comfy_table::{Table, presets};
use serde::Serialize;

use super::{FRAMES_PER_SECOND, Sizes, Subject, Trial};
use crate::figure::{Figure, verdict};

/// The pump's CPU for a frame, over nginx's.
const TARGET_RATIO: f64 = 1.0;

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    quick: bool,
    engine: &'static str,
    peer: String,
    sizes: Sizes,
    frame_cpu_us: Comparison,
    streamed_request_cpu_us: Comparison,
    whole_request_cpu_us: Comparison,
    stream_kib: Comparison,
    frames_per_s: Comparison,
}

#[derive(Serialize)]
struct Comparison {
    nginx: Figure,
    pump: Figure,
    pingora: Figure,
    /// The driver's median over nginx's.
    pump_ratio: f64,
    pingora_ratio: f64,
}

impl Comparison {
    fn of(trials: &[(Subject, Trial)], value: fn(&Trial) -> f64) -> Self {
        let [nginx, pump, pingora] = Subject::ALL.map(|subject| {
            Figure::of(trials.iter().filter(|(tried, _)| *tried == subject).map(|(_, trial)| value(trial)))
        });
        let (pump_ratio, pingora_ratio) = (pump.median / nginx.median, pingora.median / nginx.median);
        Self { nginx, pump, pingora, pump_ratio, pingora_ratio }
    }
}

impl Report {
    pub(super) fn new(quick: bool, peer: String, sizes: Sizes, trials: &[(Subject, Trial)]) -> Self {
        Self {
            quick,
            engine: "simulated",
            peer,
            sizes,
            frame_cpu_us: Comparison::of(trials, |trial| trial.frame_cpu_us),
            streamed_request_cpu_us: Comparison::of(trials, |trial| trial.streamed_request_cpu_us),
            whole_request_cpu_us: Comparison::of(trials, |trial| trial.whole_request_cpu_us),
            stream_kib: Comparison::of(trials, |trial| trial.stream_kib),
            frames_per_s: Comparison::of(trials, |trial| trial.frames_per_s),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Sizes { rounds, streams, requests, .. } = self.sizes;
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN);
        table.set_header(["Median (range)", &self.peer, "Pump", "× nginx", "Pingora loop", "× nginx"]);
        for (name, places, row) in [
            ("CPU µs a frame", 1, &self.frame_cpu_us),
            ("CPU µs a streamed request", 0, &self.streamed_request_cpu_us),
            ("CPU µs a whole request", 0, &self.whole_request_cpu_us),
            ("KiB a stream", 1, &self.stream_kib),
            ("Frames relayed a second", 0, &self.frames_per_s),
        ] {
            table.add_row([
                name.to_owned(),
                format!("{:.places$}", row.nginx),
                format!("{:.places$}", row.pump),
                format!("{:.2}", row.pump_ratio),
                format!("{:.places$}", row.pingora),
                format!("{:.2}", row.pingora_ratio),
            ]);
        }
        let ratio = self.frame_cpu_us.pump_ratio;
        writeln!(f, "The engine is simulated. Rounds: {rounds}, each with {streams} streams at")?;
        writeln!(
            f,
            "{FRAMES_PER_SECOND} frames a second and {requests} requests of each kind.\n\n{table}\n"
        )?;
        writeln!(f, "Every request succeeded. Each through the proxy was billed, and the named driver ran.")?;
        write!(
            f,
            "Target, the pump's CPU for a frame at most {TARGET_RATIO:.1}× nginx's: {ratio:.2}×, {}",
            verdict(self.quick, ratio <= TARGET_RATIO)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_judged_on_the_ratio_of_the_medians() {
        let report = |pump: [f64; 3]| {
            let samples = [[20.0, 90.0, 19.0], pump, [30.0; 3]];
            let trials = Subject::ALL.into_iter().zip(samples).flat_map(|(subject, samples)| {
                samples.map(|frame_cpu_us| {
                    let trial = Trial {
                        frame_cpu_us,
                        frames_per_s: 1.0,
                        stream_kib: 1.0,
                        streamed_request_cpu_us: 1.0,
                        whole_request_cpu_us: 1.0,
                    };
                    (subject, trial)
                })
            });
            Report::new(false, "nginx".into(), crate::relay::FULL, &trials.collect::<Vec<_>>()).to_string()
        };
        assert!(report([17.0, 99.0, 16.0]).ends_with("0.85×, met"));
        assert!(report([21.0, 1.0, 22.0]).ends_with("1.05×, MISSED"));
    }
}
