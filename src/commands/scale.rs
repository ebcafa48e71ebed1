//! `saltgate scale simulate`.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use saltgate_admin::{Replicas, Sizing};
use saltgate_core::timing::Timing;
use saltgate_fleet::scaling::replay::{self, Settings};
use saltgate_loadgen::{Slo, Trace};
use serde_json::{Value, json};

use super::measure::{Output, print, timing_profile};

/// Prefixes are not replayed, so any size will do.
const BLOCK_TOKENS: u32 = 512;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Replay a trace on simulated engines: under a policy, under a naive law, and on a pool sized for the peak
    Simulate(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// An Azure or BurstGPT CSV, or Mooncake's JSON lines
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// Send so many requests for each of the trace's
    #[arg(long, value_name = "N", default_value_t = 1)]
    copies: u32,
    /// A ModelPool, or YAML with just its `replicas` and `scaling` [default: 1 to 8 replicas, and the defaults]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// From the order of a replica until it serves
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u32).range(0..=86_400))]
    lead_seconds: u32,
    /// Each replica's timing: `h100`, or a file from `capacity` or `bench`
    #[arg(long, value_name = "h100|FILE", default_value = "h100", value_parser = timing_profile)]
    profile: Timing,
    /// What a good request meets, in ms: any of ttft, tpot and latency
    #[arg(long, value_name = "LIMITS", default_value = "ttft=2000,tpot=100")]
    slo: Slo,
    /// Write the figures, and every decision
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write one HTML file, with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(Action::Simulate(args): Action) -> anyhow::Result<()> {
    let (json, html) = (Output::prepare(args.json)?, Output::prepare(args.html)?);
    let sizing = match &args.policy {
        Some(path) => read_policy(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => Sizing { replicas: Replicas { min: 1, max: 8 }, ..Sizing::fixed(1) },
    };
    let replay = replay::run(&Settings {
        trace: Trace::open(&args.trace, BLOCK_TOKENS)?,
        copies: args.copies,
        sizing,
        lead: Duration::from_secs(args.lead_seconds.into()),
        timing: args.profile,
        slo: args.slo,
    })?;
    let page = replay.page();
    print(&page)?;
    json.write_json(&replay).and(html.write(|| page.html()))
}

fn read_policy(path: &Path) -> anyhow::Result<Sizing> {
    let mut document: Value = serde_saphyr::from_reader(File::open(path)?)?;
    if document["kind"] == "ModelPool" {
        let spec = &document["spec"];
        document =
            json!({"replicas": spec["replicas"], "scaling": spec.get("scaling").unwrap_or(&json!({}))});
    }
    Ok(serde_json::from_value(document)?)
}
