//! `saltgate control`: the daemon that owns Postgres.

use crate::config::Sources;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The database. Other users can see a flag, so prefer SALTGATE_CONTROL__DATABASE_URL for a password
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Where to serve the admin API [default: 127.0.0.1:9400]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,
    /// Where proxies connect [default: 127.0.0.1:9401]
    #[arg(long, value_name = "ADDR")]
    sync_listen: Option<String>,
    /// Where to serve /metrics, /health and /ready [default: 127.0.0.1:9403]
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let flags = [
        ("database_url", args.database_url),
        ("admin_listen", args.admin_listen),
        ("sync_listen", args.sync_listen),
        ("metrics_listen", args.metrics_listen),
    ];
    saltgate_control::run(args.sources.load("control", &flags)?.control)
}
