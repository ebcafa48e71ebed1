//! One module for each command.

mod bench;
mod capacity;
mod control;
mod fleet;
mod init;
mod inventory;
mod loadgen;
mod measure;
mod migrate;
mod operate;
mod proxy;
mod scale;
mod secret;
mod sidecar;
mod sim;
mod up;
mod upgrade;
mod weights;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a whole gateway on this machine: Postgres, control, proxies and, unless given one, a simulated engine
    Up(Box<up::Args>),
    /// Write the secrets of a deployment, and a configuration file that names them
    Init(init::Args),
    /// Run a proxy, which admits, routes, relays and meters requests
    Proxy(proxy::Args),
    /// Run a control daemon, which owns Postgres and serves the admin API
    Control(control::Args),
    /// Launch and keep the engines of the catalog's local pools on this machine
    Fleet(fleet::Args),
    /// Run the engines of a Kubernetes namespace's ModelPools
    Controller(fleet::Args),
    /// Serve an engine's /metrics, and nothing else, on a port of its own
    Sidecar(sidecar::Args),
    /// Bring the database's schema up to this version's, while the gateway serves
    Migrate(migrate::Args),
    /// Replace this machine's running proxy with this binary, without refusing a connection
    Upgrade(upgrade::Args),
    /// Replace the admin token, the sync credential or the master secret
    Secret(secret::Args),
    /// Copy a revision of a model or an adapter, from the hub or a folder, to S3 or a directory
    Mirror(weights::MirrorArgs),
    /// Fill this node's cache with a revision from the mirror, and print its path
    FetchWeights(weights::FetchArgs),
    /// Fetch revisions, and keep them from being evicted for as long as this runs
    KeepWeights(weights::KeepArgs),
    /// Print this machine's GPUs and Python packages, for `onboard --inventory`
    Inventory(inventory::Args),
    /// Run a simulated vLLM, which needs no GPU and runs no model
    Sim(sim::Args),
    /// Send traffic to a gateway or an engine, and report latency and throughput
    Loadgen(Box<loadgen::Args>),
    /// Predict how many tokens and sequences a model holds on given GPUs, and size a fleet
    Capacity(Box<capacity::Args>),
    /// Sweep an engine to its knee: the most that it serves within an SLO, and its KV ceiling
    Bench(Box<bench::Args>),
    /// Try out an autoscaling policy
    #[command(subcommand)]
    Scale(Box<scale::Action>),
    /// Print the script with which a shell completes saltgate's commands
    Completions { shell: clap_complete::Shell },
    #[command(flatten)]
    Operate(Box<operate::Command>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Up(args) => up::run(*args),
            Self::Init(args) => init::run(args),
            Self::Proxy(args) => proxy::run(args),
            Self::Control(args) => control::run(args),
            Self::Fleet(args) => fleet::run_local(args),
            Self::Controller(args) => fleet::run_kubernetes(args),
            Self::Sidecar(args) => sidecar::run(args),
            Self::KeepWeights(args) => weights::keep(args),
            Self::Scale(action) => scale::run(*action),
            Self::Mirror(args) => weights::mirror(args),
            Self::FetchWeights(args) => weights::fetch(args),
            Self::Inventory(args) => inventory::run(args),
            Self::Migrate(args) => migrate::run(args),
            Self::Upgrade(args) => upgrade::run(args),
            Self::Secret(args) => secret::run(args),
            Self::Sim(args) => sim::run(args),
            Self::Loadgen(args) => loadgen::run(*args),
            Self::Capacity(args) => capacity::run(*args),
            Self::Bench(args) => bench::run(*args),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::help::command(), "saltgate", &mut script);
                Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
            }
            Self::Operate(command) => command.run(),
        }
    }
}
