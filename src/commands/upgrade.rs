//! `saltgate upgrade`: has a running proxy hand its listeners to this binary.

use anyhow::Context;

use crate::config::Sources;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The running proxy's state directory, if its configuration file does not name it
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.sources.load("proxy", &[("state_dir", args.state_dir)])?.proxy;
    let program = std::env::current_exe().context("cannot find the saltgate binary")?;
    let pid = saltgate_proxy::upgrade(&config.state_dir, program)?;
    println!("process {pid} has taken over; the old one ends with its last connection");
    Ok(())
}
