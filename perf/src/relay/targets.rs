//! The ratios that saltgate aims for, each between two medians of one run.

use serde::Serialize;

use super::Subject::{self, *};
use super::measure::Measure::{self, *};
use super::measure::Samples;

/// A measure of a subject.
type Side = (Subject, Measure);

/// What is compared, its two sides, and the most that their ratio may be.
const TARGETS: [(&str, Side, Side, f64); 17] = [
    ("A frame on the pump, × nginx", (Pump, FrameCpuUs), (Nginx, FrameCpuUs), 0.85),
    ("A frame on the pump, × vllm-router", (Pump, FrameCpuUs), (VllmRouter, FrameCpuUs), 0.65),
    ("A frame on the Pingora loop, × nginx", (Pingora, FrameCpuUs), (Nginx, FrameCpuUs), 1.25),
    ("A frame with TLS, × nginx with TLS", (Tls, FrameCpuUs), (NginxTls, FrameCpuUs), 1.0),
    ("A 1 KB request, × nginx", (Pump, WholeCpuUs), (Nginx, WholeCpuUs), 2.0),
    ("A 1 KB request, × vllm-router", (Pump, WholeCpuUs), (VllmRouter, WholeCpuUs), 0.5),
    (
        "The same with control and Postgres, × vllm-router",
        (Pump, WholeWithControlCpuUs),
        (VllmRouter, WholeCpuUs),
        1.0,
    ),
    ("A 64 KB request on the estimate, × vllm-router", (Pump, AgentCpuUs), (VllmRouter, AgentCpuUs), 0.5),
    (
        "Median frame latency on the pump, × nginx",
        (Pump, FrameLatencyP50Us),
        (Nginx, FrameLatencyP50Us),
        1.15,
    ),
    (
        "Median frame latency on the Pingora loop, × nginx",
        (Pingora, FrameLatencyP50Us),
        (Nginx, FrameLatencyP50Us),
        1.15,
    ),
    ("A 401, × a request through nginx", (Pump, BadKeyCpuUs), (Nginx, WholeCpuUs), 1.0),
    ("A 429, × a request through nginx", (Pump, OverLimitCpuUs), (Nginx, WholeCpuUs), 1.0),
    ("Memory a stream on the pump, × nginx", (Pump, StreamKib), (Nginx, StreamKib), 2.0),
    ("Memory a stream on the Pingora loop, × nginx", (Pingora, StreamKib), (Nginx, StreamKib), 2.0),
    ("A request among many tenants, × one tenant", (Pump, ManyTenantsCpuUs), (Pump, WholeCpuUs), 1.3),
    // Linear is 10, and a gap under 15% is a tie.
    ("A tenfold body on the estimate, × its tenth", (Pump, TenfoldAgentCpuUs), (Pump, AgentCpuUs), 11.5),
    (
        "A tenfold body counted, × its tenth",
        (Pump, TenfoldAgentCountedCpuUs),
        (Pump, AgentCountedCpuUs),
        11.5,
    ),
];

#[derive(Serialize)]
pub struct Verdict {
    pub name: &'static str,
    pub ratio: f64,
    pub target: f64,
    pub met: bool,
}

/// Of those whose two sides were measured.
pub fn judge(samples: &Samples) -> Vec<Verdict> {
    let judge = |(name, ours, theirs, target): (_, Side, Side, _)| {
        let ratio = samples.median(ours.0, ours.1)? / samples.median(theirs.0, theirs.1)?;
        Some(Verdict { name, ratio, target, met: ratio <= target })
    };
    TARGETS.into_iter().filter_map(judge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_on_the_ratio_of_the_medians() {
        let verdicts = |pump: [f64; 3]| {
            let mut samples = Samples::default();
            samples.add(Nginx, [20.0, 90.0, 19.0].map(|us| (FrameCpuUs, us)));
            samples.add(Pump, pump.map(|us| (FrameCpuUs, us)));
            Vec::from_iter(judge(&samples).into_iter().map(|verdict| (verdict.ratio, verdict.met)))
        };
        assert_eq!(verdicts([17.0, 99.0, 16.0]), [(0.85, true)]);
        assert_eq!(verdicts([18.0, 1.0, 22.0]), [(0.9, false)]);
    }
}
