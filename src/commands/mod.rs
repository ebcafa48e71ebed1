//! One module for each command.

mod sim;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a simulated vLLM, which needs no GPU and runs no model
    Sim(sim::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Sim(args) => sim::run(args),
        }
    }
}
