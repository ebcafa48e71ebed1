//! `saltgate loadgen`: sends traffic to a gateway or an engine, and reports on it.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use saltgate_loadgen::{Endpoint, Plan};

const CLOSED_LOOP_CONCURRENCY: usize = 8;
const OPEN_LOOP_CONCURRENCY: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// The server's base URL, with or without /v1
    #[arg(long)]
    url: String,
    /// The model to ask for
    #[arg(long, value_name = "NAME")]
    model: String,
    /// A key to send; repeat it, and the keys take turns
    #[arg(long = "api-key", value_name = "KEY")]
    api_keys: Vec<String>,
    /// A file of keys, one a line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// How many requests to send
    #[arg(long, value_name = "N", default_value_t = 100)]
    requests: u64,
    /// Open loop: this many requests arrive a second, however the server answers
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// The most requests open at once [default: 8, or 10000 with --rate]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// The endpoint to call
    #[arg(long, value_name = "chat|completions", default_value = "chat")]
    endpoint: Endpoint,
    /// Ask for whole replies
    #[arg(long)]
    no_stream: bool,
    /// The length of each prompt. A word is about one token
    #[arg(long, value_name = "N", default_value_t = 128)]
    prompt_words: usize,
    /// The length of each reply
    #[arg(long, value_name = "N", default_value_t = 32)]
    output_tokens: u32,
    /// How long one request may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout_s: u32,
    /// Repeats the prompts and arrival times of an earlier run [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also write the report to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut api_keys = args.api_keys;
    if let Some(path) = &args.api_key_file {
        let keys = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(!keys.trim().is_empty(), "{} holds no key", path.display());
        api_keys.extend(keys.split_whitespace().map(str::to_owned));
    }
    let usual_concurrency = if args.rate.is_some() { OPEN_LOOP_CONCURRENCY } else { CLOSED_LOOP_CONCURRENCY };
    let plan = Plan {
        url: args.url,
        model: args.model,
        api_keys,
        endpoint: args.endpoint,
        requests: args.requests,
        rate: args.rate,
        concurrency: args.concurrency.unwrap_or(usual_concurrency),
        stream: !args.no_stream,
        prompt_words: args.prompt_words,
        output_tokens: args.output_tokens,
        timeout: Duration::from_secs(args.timeout_s.into()),
        // Small enough for any reader of JSON to keep exactly.
        seed: args.seed.unwrap_or_else(|| rand::random::<u32>().into()),
    };
    let cannot_write = |path: &PathBuf| format!("cannot write {}", path.display());
    if let Some(path) = &args.json {
        // Tried first, so that a bad path does not cost a whole run, and without emptying an earlier report.
        File::options().create(true).append(true).open(path).with_context(|| cannot_write(path))?;
    }

    let report = saltgate_loadgen::run(&plan, &Arc::default())?;
    if let Some(path) = &args.json {
        fs::write(path, serde_json::to_string_pretty(&report)? + "\n").with_context(|| cannot_write(path))?;
    }
    writeln!(std::io::stdout(), "{report}")?;
    ensure!(report.requests.succeeded > 0, "no request succeeded");
    Ok(())
}
