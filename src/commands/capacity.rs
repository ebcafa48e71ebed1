//! `saltgate capacity`: KV arithmetic for one replica, and the size of a fleet.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use saltgate_bench::Fleet;
use saltgate_loadgen::page::Page;
use serde_json::json;

use super::measure::{LaunchArgs, MarginArgs, Output, print};

#[derive(clap::Args)]
pub struct Args {
    /// The model's hub name or folder; the same as --config
    #[arg(long, value_name = "HUB_NAME_OR_DIR", conflicts_with_all = ["config", "layers"], requires = "gpu")]
    model: Option<String>,
    /// The longest sequence [default: the model's own, or 8192]
    #[arg(long, value_name = "N")]
    max_model_len: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write an uncalibrated timing profile of this launch, for `sim --profile` and `--simulate`
    #[arg(long, value_name = "FILE", requires = "gpu")]
    timing_profile: Option<PathBuf>,
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    fleet: MarginArgs,
    /// The output tokens a second that one replica was measured to serve within your SLO
    #[arg(long, value_name = "N", requires = "demand_tokens_per_s")]
    replica_tokens_per_s: Option<f64>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let fleet = args.fleet.demand_tokens_per_s.map(|demand| {
        let each = args
            .replica_tokens_per_s
            .context("a fleet needs --replica-tokens-per-s, which `saltgate bench` measures")?;
        let gpus = args.launch.gpus().unwrap_or(1);
        ensure!(gpus > 0, "the parallelism must be above 0");
        Fleet::plan(demand, each, gpus, args.fleet.margins())
    });
    let fleet = fleet.transpose()?;
    let (mut document, mut page) = (json!({"version": 1}), Page::new("Fleet plan", false, Vec::new()));
    if args.launch.gpu.is_some() || fleet.is_none() {
        let prediction = args.launch.predict(args.model.as_deref(), args.max_model_len)?;
        let fits = prediction.capacity.max_sequences > 0;
        ensure!(
            fits || (args.timing_profile.is_none() && fleet.is_none()),
            "not one sequence fits this launch, so it cannot serve"
        );
        if let Some(gpu) = &args.launch.gpu {
            Output::prepare(args.timing_profile)?.write_json(&prediction.timing(gpu))?;
        }
        (document, page) = (json!(prediction), prediction.page());
    }
    if let Some(fleet) = fleet {
        document["fleet"] = json!(fleet);
        fleet.describe(&mut page);
    }
    Ok(if args.json { print(format!("{document:#}\n")) } else { print(page) }?)
}
