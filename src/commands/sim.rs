//! `saltgate sim`: a simulated vLLM.

use std::net::SocketAddr;
use std::path::PathBuf;

use saltgate_core::timing::Timing;
use saltgate_sim::{Config, Fault, Frontend, MODEL, Pace, Server};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. Anyone who can reach it can inject faults. Port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8000")]
    listen: SocketAddr,
    /// The name of the one model served
    #[arg(long, value_name = "NAME", default_value = MODEL)]
    model: String,
    /// Produce tokens as fast as they are read
    #[arg(long, conflicts_with = "frames_per_second")]
    instant: bool,
    /// Tokens a second for each choice, one frame a token
    #[arg(long, value_name = "N", default_value_t = 40)]
    frames_per_second: u32,
    /// The longest prompt and reply together (max_model_len) [default: 8192, or the profile's]
    #[arg(long, value_name = "N")]
    context_tokens: Option<u32>,
    /// Make embeddings of 16 dimensions, and no text
    #[arg(long, conflicts_with_all = ["profile", "vision"])]
    embed: bool,
    /// Take images, at 256 tokens each
    #[arg(long)]
    vision: bool,
    /// The size of the prefix cache. It is 0 with --embed
    #[arg(long, value_name = "N", default_value_t = Config::default().cache_tokens)]
    #[arg(default_value_if("embed", "true", "0"))]
    cache_tokens: u32,
    /// Batch continuously, with a finite KV cache and this timing: `h100`, or a file from `capacity` or `bench`
    #[arg(long, value_name = "h100|FILE", value_parser = super::measure::timing_profile)]
    #[arg(conflicts_with_all = ["instant", "frames_per_second", "cache_tokens"])]
    profile: Option<Timing>,
    /// The most sequences in a batch, in place of the profile's
    #[arg(long, value_name = "N", requires = "profile")]
    max_num_seqs: Option<u32>,
    /// Let LoRA adapters be loaded, from paths that start in this directory
    #[arg(long, value_name = "DIR")]
    adapter_dir: Option<PathBuf>,
    /// Which of vLLM's HTTP frontends to imitate
    #[arg(long, value_name = "python|rust", default_value = "python")]
    frontend: Frontend,
    /// A fault in force from the start, such as '{"kind": "status", "status": 503}'; repeatable
    #[arg(long = "fault", value_name = "JSON")]
    faults: Vec<Fault>,
    /// Keep the latest requests, prompts and salts included, for GET /sim/requests
    #[arg(long)]
    log_requests: bool,
    /// Keep each request's token counts for GET /sim/tally
    #[arg(long)]
    tally: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let label = args.profile.as_ref().map(Timing::label);
    let timing = args.profile.map(|timing| Timing {
        max_model_len: args.context_tokens.unwrap_or(timing.max_model_len),
        max_num_seqs: args.max_num_seqs.unwrap_or(timing.max_num_seqs),
        ..timing
    });
    let server = Server::bind(Config {
        listen: args.listen,
        model: args.model,
        pace: if args.instant { Pace::Instant } else { Pace::FramesPerSecond(args.frames_per_second) },
        context_tokens: args.context_tokens.unwrap_or(Config::default().context_tokens),
        cache_tokens: args.cache_tokens,
        timing,
        embeds: args.embed,
        vision: args.vision,
        adapter_dir: args.adapter_dir,
        frontend: args.frontend,
        faults: args.faults,
        log_requests: args.log_requests,
        tally: args.tally,
    })?;
    println!("listening on {}", server.url());
    label.inspect(|label| eprintln!("simulated, with {label}"));
    server.run()
}
