//! One module for each command.

mod bench;
mod capacity;
mod control;
mod init;
mod loadgen;
mod measure;
mod migrate;
mod operate;
mod proxy;
mod secret;
mod sim;
mod up;
mod upgrade;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a whole gateway on this machine: Postgres, control, proxies and, unless given one, a simulated engine
    Up(up::Args),
    /// Write the secrets of a deployment, and a configuration file that names them
    Init(init::Args),
    /// Run a proxy, which admits, routes, relays and meters requests
    Proxy(proxy::Args),
    /// Run a control daemon, which owns Postgres and serves the admin API
    Control(control::Args),
    /// Bring the database's schema up to this version's, while the gateway serves
    Migrate(migrate::Args),
    /// Replace this machine's running proxy with this binary, without refusing a connection
    Upgrade(upgrade::Args),
    /// Replace the admin token or the sync credential
    Secret(secret::Args),
    /// Run a simulated vLLM, which needs no GPU and runs no model
    Sim(sim::Args),
    /// Send traffic to a gateway or an engine, and report latency and throughput
    Loadgen(Box<loadgen::Args>),
    /// Predict how many tokens and sequences a model holds on given GPUs, and size a fleet
    Capacity(Box<capacity::Args>),
    /// Sweep an engine to its knee: the most that it serves within an SLO, and its KV ceiling
    Bench(Box<bench::Args>),
    #[command(flatten)]
    Operate(operate::Command),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Up(args) => up::run(args),
            Self::Init(args) => init::run(args),
            Self::Proxy(args) => proxy::run(args),
            Self::Control(args) => control::run(args),
            Self::Migrate(args) => migrate::run(args),
            Self::Upgrade(args) => upgrade::run(args),
            Self::Secret(args) => secret::run(args),
            Self::Sim(args) => sim::run(args),
            Self::Loadgen(args) => loadgen::run(*args),
            Self::Capacity(args) => capacity::run(*args),
            Self::Bench(args) => bench::run(*args),
            Self::Operate(command) => command.run(),
        }
    }
}
