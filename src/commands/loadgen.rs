//! `saltgate loadgen`: sends traffic to a gateway or an engine, and reports on it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use saltgate_bench::{Live, Subject};
use saltgate_loadgen::{Arrivals, Counts, Lengths, Plan, Slo, Threshold, Workload};

use super::measure::{Console, Output, TargetArgs, WorkloadArgs, print};

const USUAL_REQUESTS: u64 = 100;
const CLOSED_LOOP_CONCURRENCY: usize = 8;
const OPEN_LOOP_CONCURRENCY: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Ask for whole replies
    #[arg(long, conflicts_with = "simulate")]
    no_stream: bool,

    #[command(flatten)]
    workload: WorkloadArgs,
    /// Requests in each conversation, written like a length. Each repeats those before it
    #[arg(long, value_name = "LENGTHS", default_value = "1", conflicts_with = "trace")]
    turns: Lengths,
    /// The pause between a reply and the next turn
    #[arg(long, value_name = "MS", default_value_t = 0, requires = "turns")]
    think_ms: u32,
    /// The share of requests whose client leaves at a random point of the reply
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    abort_share: f64,
    /// Each key's share of the traffic, such as 8,1,1 [default: keys take turns]
    #[arg(long, value_name = "WEIGHTS", value_delimiter = ',')]
    tenant_weights: Vec<f64>,

    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    report: ReportArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
struct LoadArgs {
    /// How many requests to measure [default: 100, unless there is a duration or a trace]
    #[arg(long, value_name = "N")]
    requests: Option<u64>,
    /// Start no request after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration_s: Option<Duration>,
    /// Open loop: this many arrive a second, however the server answers
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// closed, trace; or with --rate: poisson, constant, gamma:VARIATION, ramp:FINAL_RATE, bursts:SIZE
    /// [default: poisson with a rate, else trace with a trace, else closed]
    #[arg(long, value_name = "KIND")]
    arrivals: Option<String>,
    /// Replay the trace this many times as fast
    #[arg(long, value_name = "X", requires = "trace", conflicts_with = "rate")]
    speedup: Option<f64>,
    /// The clients of a closed loop [default: 8], or the most that an open loop has open [default: 10000]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// Send this many first, unmeasured
    #[arg(long, value_name = "N", default_value_t = 0)]
    warm_up: u64,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
struct ReportArgs {
    /// What a good request meets, in ms, such as ttft=500,tpot=50,latency=20000
    #[arg(long, value_name = "LIMITS")]
    slo: Option<Slo>,
    /// Exit with 1 unless this holds of the JSON report, such as 'ttft_ms.p99<500'; repeatable
    #[arg(long = "require", value_name = "CONDITION")]
    thresholds: Vec<Threshold>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the report as one HTML file, with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl LoadArgs {
    fn arrivals(&self, has_trace: bool) -> anyhow::Result<Arrivals> {
        let usual = match self.rate {
            Some(_) => "poisson",
            None if has_trace => "trace",
            None => "closed",
        };
        let kind = self.arrivals.as_deref().unwrap_or(usual);
        let (name, number) =
            kind.split_once(':').map_or((kind, None), |(name, number)| (name, Some(number.parse::<f64>())));
        Ok(match (name, number, self.rate) {
            ("closed", None, None) if self.speedup.is_none() => Arrivals::Closed,
            ("trace", None, None) => Arrivals::Trace { speedup: self.speedup.unwrap_or(1.0) },
            ("poisson", None, Some(rate)) => Arrivals::Poisson { rate },
            ("constant", None, Some(rate)) => Arrivals::Constant { rate },
            ("gamma", Some(Ok(variation)), Some(rate)) => Arrivals::Gamma { rate, variation },
            ("ramp", Some(Ok(to)), Some(from)) => Arrivals::Ramp { from, to },
            ("bursts", Some(Ok(size)), Some(rate)) if size.fract() == 0.0 => {
                Arrivals::Bursts { rate, size: size as u64 }
            }
            _ => bail!(
                "--arrivals {kind} does not go with these flags: it is closed or trace without --rate, and with it \
                 poisson, constant, gamma:VARIATION, ramp:FINAL_RATE or bursts:SIZE"
            ),
        })
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (load, has_trace) = (args.load, args.workload.trace.is_some());
    let arrivals = load.arrivals(has_trace)?;
    let (json, html) = (Output::prepare(args.report.json)?, Output::prepare(args.report.html)?);
    let workload = args.workload.open(Workload {
        turns: args.turns,
        think: Duration::from_millis(args.think_ms.into()),
        abort_share: args.abort_share,
        tenant_weights: args.tenant_weights,
        ..Workload::default()
    })?;
    let target = args.target.open(workload)?;
    let usual_concurrency =
        if arrivals == Arrivals::Closed { CLOSED_LOOP_CONCURRENCY } else { OPEN_LOOP_CONCURRENCY };
    let mut plan = Plan {
        arrivals,
        concurrency: load.concurrency.unwrap_or(usual_concurrency),
        requests: load.requests.or((!has_trace && load.duration_s.is_none()).then_some(USUAL_REQUESTS)),
        duration: load.duration_s,
        warm_up: load.warm_up,
        slo: args.report.slo,
        ..target.plan
    };
    plan.server.stream = !args.no_stream;

    let subject: &dyn Subject = match &target.simulation {
        Some(simulation) => simulation,
        None => &Live::without_metrics(),
    };
    let mut console = Console::start()?;
    if let (Arrivals::Trace { speedup }, Some(trace)) = (arrivals, &plan.workload.trace) {
        let span = jiff::SignedDuration::from_secs((trace.span().as_secs_f64() / speedup).ceil() as i64);
        console.say(&format!("The trace has {} rows, and takes {span:#} at this speed.", trace.len()));
    }
    let report = subject.run(&plan, &mut |now, counts, _| console.show(|| status(&plan, now, counts)))?;
    drop(console);

    let page = report.page();
    let written = [json.write_json(&report), html.write(|| page.html())];
    print(&page)?;
    written.into_iter().collect::<anyhow::Result<()>>()?;
    Console::exit_if_interrupted();
    ensure!(
        report.requests.sent > 0,
        "no request was measured: each was skipped, or the warm-up took the whole run"
    );
    ensure!(report.requests.succeeded + report.requests.aborted > 0, "no request succeeded");
    let missed: Vec<_> =
        args.report.thresholds.iter().filter_map(|threshold| threshold.miss(&report)).collect();
    ensure!(missed.is_empty(), "the run missed {}", missed.join(", and "));
    Ok(())
}

fn status(plan: &Plan, now: Duration, counts: Counts) -> String {
    let total = plan.requests.map(|requests| requests.saturating_add(plan.warm_up)).or(plan
        .workload
        .trace
        .as_ref()
        .map(|trace| trace.len()));
    format!(
        "{:.0} s: {}{} ended, {} failed, {} open, {:.0} chunks a second",
        now.as_secs_f64(),
        counts.ended,
        total.map_or(String::new(), |total| format!(" of {total}")),
        counts.failed,
        counts.open(),
        counts.chunks as f64 / now.as_secs_f64(),
    )
}
