//! Measures the gateway's own cost. `docs/performance.md` gives the method and the figures.

mod client;
mod cores;
mod engine;
mod figure;
mod gateway;
mod generator;
mod identity;
mod population;
mod process;
mod procfs;
mod relay;
mod scale;
mod settlement;
mod sharing;
mod traffic;

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;
use serde_json::json;

const FORMAT_VERSION: u32 = 1;

/// Measures saltgate on two cores of this machine, over loopback, in front of a simulated engine
#[derive(Parser)]
struct Args {
    #[arg(value_enum, default_value = "relay")]
    benchmark: Benchmark,
    /// The binary to measure. Only a release build's figures mean anything
    #[arg(long, value_name = "BIN")]
    saltgate: PathBuf,
    /// guidellm's binary, for `loadgen` and `agreement`
    #[arg(long, value_name = "BIN")]
    guidellm: Option<PathBuf>,
    /// A real engine that serves nothing else, for `agreement`
    #[arg(long, value_name = "URL")]
    engine: Option<String>,
    /// Holds a Python environment for each of vllm-router, smg and litellm, for `relay` and `routing`
    #[arg(long, value_name = "DIR", default_value = "target/peers")]
    peers: PathBuf,
    /// Mooncake's conversation trace, for `routing`
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Among how many tenants to divide it, for `routing`
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,100")]
    tenants: Vec<NonZero<usize>>,
    /// Which to measure, for `relay` [default: all]
    #[arg(long, value_delimiter = ',')]
    subjects: Vec<relay::Subject>,
    /// Which to run, for `relay` [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<relay::Workload>,
    /// For `relay` [default: 5]
    #[arg(long, value_name = "N")]
    rounds: Option<usize>,
    /// Also draw the headline figures of `relay` in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Use tiny sizes, which show only that the benchmark works
    #[arg(long)]
    quick: bool,
    /// Also write the figures, with every sample, to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum Benchmark {
    /// CPU for a frame and a request, and memory for a stream, beside other gateways
    Relay,
    /// A proxy's start and a cold tenant's first request, among many keys and tenants
    Scale,
    /// Usage records settled a second by one Postgres core
    Settlement,
    /// The load generator's own CPU and memory, beside guidellm's
    Loadgen,
    /// The times that the load generator and guidellm measure on a real engine
    Agreement,
    /// Cache hits and balance on a trace, beside other routing policies
    Routing,
    /// A quiet tenant, a reserved one and goodput under a flood, and two backlogged tenants' shares
    Saturation,
    /// What an observer of a stream can tell, with padding and without
    Padding,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> anyhow::Result<()> {
    // The peers inherit this limit, and need two sockets for each stream.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // Clients run in a directory of their own.
    let saltgate = std::path::absolute(&args.saltgate)?;
    let guidellm = || anyhow::Ok(std::path::absolute(args.guidellm.as_ref().context("give --guidellm")?)?);
    match args.benchmark {
        Benchmark::Relay => {
            let Args { peers, subjects, workloads, rounds, quick, .. } = args;
            let order = relay::Order {
                saltgate: &saltgate,
                peers_dir: peers,
                subjects,
                workloads,
                rounds: *rounds,
                quick: *quick,
            };
            let report = relay::run(&order)?;
            publish(args, &report)?;
            args.chart.as_ref().map_or(Ok(()), |path| save(path, report.chart()?))
        }
        Benchmark::Scale => publish(args, scale::run(&saltgate, args.quick)?),
        Benchmark::Settlement => publish(args, settlement::run(args.quick)?),
        Benchmark::Loadgen => publish(args, generator::run(&saltgate, &guidellm()?, args.quick)?),
        Benchmark::Routing => {
            let trace =
                args.trace.as_ref().context("give --trace, with Mooncake's conversation_trace.jsonl")?;
            publish(args, sharing::routing::run(&saltgate, &args.peers, trace, &args.tenants, args.quick)?)
        }
        Benchmark::Saturation => publish(args, sharing::saturation::run(&saltgate, args.quick)?),
        Benchmark::Padding => publish(args, sharing::padding::run(&saltgate, args.quick)?),
        Benchmark::Agreement => {
            let url = args.engine.as_ref().context("give --engine")?;
            publish(args, generator::agreement::run(&saltgate, &guidellm()?, url, args.quick)?)
        }
    }
}

fn publish(args: &Args, report: impl Display + Serialize) -> anyhow::Result<()> {
    let machine = procfs::machine()?;
    writeln!(std::io::stdout(), "\n{machine}\n{report}")?;
    if let Some(path) = &args.json {
        let document = json!({
            "version": FORMAT_VERSION,
            "benchmark": args.benchmark,
            "quick": args.quick,
            "machine": machine,
            "report": report,
        });
        save(path, format!("{document:#}\n"))?;
    }
    Ok(())
}

fn save(path: &Path, text: String) -> anyhow::Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
