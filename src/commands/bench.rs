//! `saltgate bench`: sweeps an engine, and compares two sweeps.

use std::path::PathBuf;

use anyhow::{Context, bail};
use saltgate_bench::sweep::{self, Demand, Event, Run, Settings};
use saltgate_bench::{Live, Subject};
use saltgate_loadgen::Workload;
use url::Url;

use super::measure::{Console, LaunchArgs, MarginArgs, Output, SweepArgs, TargetArgs, WorkloadArgs, print};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, args_override_self = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    target: TargetArgs,
    /// The engine's /metrics, if --url is a gateway's
    #[arg(long, value_name = "URL", conflicts_with = "simulate")]
    metrics_url: Option<Url>,
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    sweep: SweepArgs,
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    fleet: MarginArgs,
    /// Plan a fleet for this many requests a second
    #[arg(long, value_name = "N", conflicts_with = "demand_tokens_per_s")]
    demand_requests_per_s: Option<f64>,
    #[command(flatten)]
    files: FileArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set the JSON of two runs side by side
    Compare {
        a: PathBuf,
        b: PathBuf,
        /// Also write one HTML file, with charts
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
struct FileArgs {
    /// Write the whole run as JSON, which `bench compare` reads
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the report as one HTML file, with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the recommended maxNumSeqs and shed watermark
    #[arg(long, value_name = "FILE")]
    serving_profile: Option<PathBuf>,
    /// Write a timing profile fitted to this run, for `sim --profile` and `--simulate`
    #[arg(long, value_name = "FILE")]
    timing_profile: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(Action::Compare { a, b, html }) = args.action {
        let names = [&a, &b].map(|path| path.display().to_string());
        let page = saltgate_bench::compare([(&names[0], &Run::read(&a)?), (&names[1], &Run::read(&b)?)]);
        Output::prepare(html)?.write(|| page.html())?;
        return Ok(print(page)?);
    }
    let FileArgs { json, html, serving_profile, timing_profile } = args.files;
    let [json, html, serving, timing] = [json, html, serving_profile, timing_profile].map(Output::prepare);
    let (json, html, serving, timing) = (json?, html?, serving?, timing?);
    let usual = Workload { prompt_tokens: 1024.into(), output_tokens: 256.into(), ..Workload::default() };
    let target = args.target.open(args.workload.open(usual)?)?;
    let server = &target.plan.server;
    let origin = target.origin.as_deref().filter(|_| server.simulated.is_none());
    let prediction =
        args.launch.gpu.map(|_| args.launch.predict(origin, server.context_tokens)).transpose()?;
    let subject: &dyn Subject = match &target.simulation {
        Some(simulation) => simulation,
        None => &Live::watching(server, args.metrics_url.as_ref())?,
    };
    let settings = Settings {
        prediction,
        demand: args
            .fleet
            .demand_tokens_per_s
            .map(Demand::TokensPerS)
            .or(args.demand_requests_per_s.map(Demand::RequestsPerS)),
        gpus_per_replica: args.launch.gpus().or_else(|| target.simulation.as_ref()?.0.gpus),
        ..args.sweep.settings(target.plan, args.fleet.margins())
    };

    let mut console = Console::start()?;
    let run = sweep::run(subject, &settings, &mut |event| match event {
        Event::Progress(name, counts) => {
            console.show(|| format!("{name}: {} ended, {} open", counts.ended, counts.open()))
        }
        Event::Measured(step) => {
            console.say(&step.line());
            std::ops::ControlFlow::Continue(())
        }
    })?;
    drop(console);

    let page = run.page();
    let pretty =
        |document: Option<serde_json::Value>, missing| Ok(format!("{:#}\n", document.context(missing)?));
    let reports = [json.write_json(&run), html.write(|| page.html())];
    let profiles = [
        serving.write(|| {
            pretty(run.serving_profile.map(|profile| serde_json::json!(profile)), "no load met the SLO")
        }),
        timing.write(|| {
            pretty(
                run.timing.as_ref().map(|fit| serde_json::json!(fit.profile)),
                "a fit needs the context and three steps",
            )
        }),
    ];
    print(&page)?;
    reports.into_iter().collect::<anyhow::Result<()>>()?;
    Console::exit_if_interrupted();
    if let Some(failure) = run.failure() {
        bail!(failure);
    }
    profiles.into_iter().collect()
}
