//! How tenants share a pool: real proxies, control and Postgres, in front of engines on the simulated H100.

mod classifier;
pub mod padding;
mod replay;
pub mod routing;
pub mod saturation;

use std::fmt;
use std::path::Path;

use saltgate_core::timing::Timing;
use serde::Serialize;

use crate::engine::Engine;
use crate::figure::{table, verdict};
use crate::gateway::Gateway;

const PROXIES: usize = 2;

fn engines(saltgate: &Path, timing: &Timing, count: usize) -> anyhow::Result<Vec<Engine>> {
    (0..count).map(|_| Engine::timed(saltgate, timing, &[])).collect()
}

fn gateway(saltgate: &Path, engines: &[Engine], settings: &[String]) -> anyhow::Result<Gateway> {
    Gateway::over(saltgate, (engines, PROXIES), "builtin:simulated", settings)
}

/// A list of figures, some with a target.
#[derive(Serialize)]
pub struct Findings {
    #[serde(skip)]
    quick: bool,
    engine: String,
    setting: String,
    figures: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    value: f64,
    target: Option<Target>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Target {
    AtLeast(f64),
    AtMost(f64),
    Between(f64, f64),
}

impl Findings {
    fn new(quick: bool, setting: String) -> Self {
        Self {
            quick,
            engine: format!("simulated, with {}", Timing::h100().label()),
            setting,
            figures: Vec::new(),
        }
    }

    fn add(&mut self, name: impl Into<String>, value: f64, target: impl Into<Option<Target>>) {
        let name = name.into();
        eprintln!("{name}: {value:.3}");
        self.figures.push(Finding { name, value, target: target.into() });
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = table(["", "Result", "Target"]);
        for &Finding { ref name, value, target } in &self.figures {
            let judged = target.map(|target| match target {
                Target::AtLeast(least) => (format!("at least {least}"), value >= least),
                Target::AtMost(most) => (format!("at most {most}"), value <= most),
                Target::Between(least, most) => {
                    (format!("{least:.3} to {most:.3}"), (least..=most).contains(&value))
                }
            });
            let target = judged.map(|(target, met)| format!("{target}: {}", verdict(self.quick, met)));
            let places = if value.fract() == 0.0 || value >= 100.0 { 0 } else { 3 };
            table.add_row([name.clone(), format!("{value:.places$}"), target.unwrap_or_default()]);
        }
        write!(f, "The engines are {}.\n{}\n\n{table}", self.engine, self.setting)
    }
}
