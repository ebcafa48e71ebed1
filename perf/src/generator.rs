//! What the load generator itself costs, beside guidellm.

pub mod agreement;
mod clients;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::{fmt, path::Path};

use anyhow::ensure;
use rand::seq::SliceRandom;
use serde::Serialize;
use tempfile::NamedTempFile;

use self::clients::{Client, Clients, Work};
use crate::cores::{Cores, pin_process};
use crate::engine::Engine;
use crate::figure::{Figure, table, verdict};

const FRAMES_PER_S: u32 = 25;
const TARGET_RATIO: f64 = 20.0;
/// Twice the memory for a hundred times the rows would still be no growth to speak of.
const TARGET_TRACE_GROWTH: f64 = 2.0;

#[derive(Clone, Copy, Serialize)]
struct Sizes {
    rounds: usize,
    streams: u32,
    frames_per_stream: u32,
    open_streams: u32,
    trace_rows: u64,
}

const FULL: Sizes =
    Sizes { rounds: 3, streams: 100, frames_per_stream: 250, open_streams: 8000, trace_rows: 1_000_000 };
const QUICK: Sizes =
    Sizes { rounds: 1, streams: 20, frames_per_stream: 100, open_streams: 200, trace_rows: 10_000 };

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    quick: bool,
    engine: &'static str,
    sizes: Sizes,
    /// Ours, and then guidellm's.
    frames_per_cpu_s: [Figure; 2],
    crowd: Crowd,
    /// For a hundredth of the trace, and for all of it.
    trace_mib: [f64; 2],
}

/// Many slow streams from one thread.
#[derive(Serialize)]
struct Crowd {
    most_open: u64,
    busy_share: f64,
    was_bottleneck: bool,
    mib: f64,
}

pub fn run(saltgate: &Path, guidellm: &Path, quick: bool) -> anyhow::Result<Report> {
    let (sizes, cores) = (if quick { QUICK } else { FULL }, Cores::choose()?);
    pin_process(std::process::id(), cores.load)?;
    let [paced, slow, instant] =
        [Engine::paced(saltgate, FRAMES_PER_S)?, Engine::paced(saltgate, 1)?, Engine::instant(saltgate)?];
    let of = |engine: &Engine| Clients { saltgate, guidellm, url: engine.url(), core: Some(cores.subject) };
    Ok(Report {
        quick,
        engine: "simulated",
        sizes,
        frames_per_cpu_s: frame_costs(&of(&paced), sizes)?,
        crowd: crowd(&of(&slow), sizes.open_streams)?,
        trace_mib: [replay(&of(&instant), sizes.trace_rows / 100)?, replay(&of(&instant), sizes.trace_rows)?],
    })
}

/// Takes the difference between a long run and a short one, so that neither client pays for its start.
fn frame_costs(clients: &Clients, sizes: Sizes) -> anyhow::Result<[Figure; 2]> {
    let short =
        Work { streams: sizes.streams, requests: sizes.streams, prompt_tokens: 128, output_tokens: 1 };
    let long = Work { requests: 4 * sizes.streams, output_tokens: sizes.frames_per_stream, ..short };
    let frames = long.requests * long.output_tokens - short.requests;
    let (mut order, mut samples) = ([Client::Ours, Client::Guidellm], [Vec::new(), Vec::new()]);
    for round in 1..=sizes.rounds {
        order.shuffle(&mut rand::rng());
        for client in order {
            eprintln!("Round {round} of {}: {}", sizes.rounds, client.name());
            let cpu_s = clients.measure(client, long)?.cpu_s - clients.measure(client, short)?.cpu_s;
            ensure!(cpu_s > 0.0, "{}'s long run cost no more than its short one", client.name());
            samples[client as usize].push(f64::from(frames) / cpu_s);
        }
    }
    Ok(samples.map(Figure::of))
}

fn crowd(clients: &Clients, streams: u32) -> anyhow::Result<Crowd> {
    eprintln!("Holding {streams} streams open");
    let (report, usage) =
        clients.loadgen(&format!("--requests {streams} --rate {} --output-tokens 20", streams / 4), &[])?;
    let open = report["timeline"].as_array().into_iter().flatten().filter_map(|at| at["open"].as_u64());
    Ok(Crowd {
        most_open: open.max().unwrap_or(0),
        busy_share: report["generator"]["busiest_thread"].as_f64().unwrap_or(1.0),
        was_bottleneck: report["generator"]["bottleneck"] != false,
        mib: usage.most_mib,
    })
}

/// The most memory that a trace of so many rows takes, with 32 requests in flight.
fn replay(clients: &Clients, rows: u64) -> anyhow::Result<f64> {
    eprintln!("Replaying {rows} rows");
    let trace = NamedTempFile::new()?;
    let mut text = BufWriter::new(File::create(&trace)?);
    for row in 0..rows {
        let length = 513 + row % 500;
        writeln!(
            text,
            r#"{{"timestamp":{row},"input_length":{length},"output_length":1,"hash_ids":[0,{row}]}}"#
        )?;
    }
    text.flush()?;
    let (report, usage) = clients.loadgen("--arrivals closed --concurrency 32 --trace", &[trace.path()])?;
    ensure!(report["requests"]["succeeded"] == rows, "not every row was sent");
    Ok(usage.most_mib)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ([ours, theirs], crowd, [few, many]) = (&self.frames_per_cpu_s, &self.crowd, self.trace_mib);
        let (ratio, Sizes { open_streams, trace_rows, .. }) = (ours.median / theirs.median, self.sizes);
        let holds = crowd.most_open >= open_streams.into() && !crowd.was_bottleneck;
        let mut table = table(["", "Measured", "Target"]);
        table.add_row(["Frames a CPU-second, guidellm", &format!("{theirs:.0}")]);
        table.add_row([
            "Frames a CPU-second, saltgate loadgen",
            &format!("{ours:.0}: {ratio:.1}×"),
            &format!("{TARGET_RATIO}×: {}", verdict(self.quick, ratio >= TARGET_RATIO)),
        ]);
        table.add_row([
            "Streams open from one core",
            &format!("{}, {:.0}% busy, {:.0} MiB", crowd.most_open, crowd.busy_share * 100.0, crowd.mib),
            &format!("{open_streams}, on time: {}", verdict(self.quick, holds)),
        ]);
        table.add_row([
            &format!("MiB for a trace of {} and of {trace_rows} rows", trace_rows / 100),
            &format!("{few:.1} and {many:.1}"),
            &format!(
                "within {TARGET_TRACE_GROWTH}×: {}",
                verdict(self.quick, many <= few * TARGET_TRACE_GROWTH)
            ),
        ]);
        write!(f, "The engine is simulated.\n\n{table}\n\nEvery request succeeded with its full length.")
    }
}
