//! The `saltgate` binary. `main` is synchronous: each command builds the runtime that it needs.

mod commands;
mod config;
mod help;
mod local;
mod logging;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::{FromArgMatches, Parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// A short request costs 8% less CPU with it than with glibc's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An inference gateway that admits, isolates, routes and meters OpenAI-style traffic to vLLM
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    match prepare_process().and_then(|()| cli.command.run()) {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has had enough.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn prepare_process() -> anyhow::Result<()> {
    logging::start()?;
    let provider = Arc::unwrap_or_clone(saltgate_net::tls::provider());
    provider.install_default().expect("nothing has run before this");
    // A stream takes two sockets, so the usual soft limit of 1,024 files is reached at 500 streams.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).context("cannot raise the limit on open files")
}
