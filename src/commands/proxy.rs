//! `saltgate proxy`: the data plane.

use crate::config::Sources;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Where to serve the OpenAI API [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where to serve /metrics, /health and /ready [default: 127.0.0.1:9402]
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// Threads that serve requests [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// The sync address of a control daemon; repeat it for standbys [default: 127.0.0.1:9401]
    #[arg(long, value_name = "HOST:PORT")]
    control: Vec<String>,
    /// This proxy's own directory, for its spool and its saved snapshot
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let flags = [
        ("listen", args.listen),
        ("metrics_listen", args.metrics_listen),
        ("workers", args.workers),
        ("control", (!args.control.is_empty()).then(|| args.control.join(","))),
        ("state_dir", args.state_dir),
    ];
    saltgate_proxy::run(args.sources.load("proxy", &flags)?.proxy)
}
