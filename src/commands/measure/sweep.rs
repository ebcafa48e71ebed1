//! The flags that say how an engine is swept.

use saltgate_bench::{Margins, sweep::Settings};
use saltgate_loadgen::{Plan, Slo};

#[derive(clap::Args)]
#[command(next_help_heading = "Sweep")]
pub struct SweepArgs {
    /// What a good request meets, in ms: any of ttft, tpot and latency
    #[arg(long, value_name = "LIMITS", default_value = "ttft=2000,tpot=100")]
    slo: Slo,
    /// The share of requests that must be good
    #[arg(long, value_name = "X", default_value_t = 0.95)]
    attainment: f64,
    /// How often each step is measured
    #[arg(long, value_name = "N", default_value_t = 3)]
    repeats: usize,
    /// The fewest requests that a repeat measures
    #[arg(long, value_name = "N", default_value_t = 24)]
    min_requests: u64,
    /// The most clients to try
    #[arg(long, value_name = "N", default_value_t = 4096)]
    max_concurrency: usize,
    /// Do not overfill the KV cache to see where it gives
    #[arg(long)]
    no_kv_probe: bool,
}

impl SweepArgs {
    /// With no prediction to check, and no fleet to plan.
    pub fn settings(&self, plan: Plan, margins: Margins) -> Settings {
        Settings {
            plan,
            slo: self.slo,
            attainment: self.attainment,
            repeats: self.repeats,
            least_requests: self.min_requests,
            max_concurrency: self.max_concurrency,
            probe_ceiling: !self.no_kv_probe,
            prediction: None,
            demand: None,
            gpus_per_replica: None,
            margins,
        }
    }
}
