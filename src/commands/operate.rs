//! The operator's commands. All but `audit` are clients of the admin API, and `doctor` can do without it.

mod access;
mod adapter;
mod audit;
mod catalog;
mod doctor;
mod invoice;
mod isolation;
mod key;
mod ledger;
mod lifecycle;
mod log;
mod model;
mod onboard;
mod operator;
mod output;
mod pool;
mod proposal;
mod proxies;
mod scaling;
mod status;
mod tenant;
mod tier;
mod trust_group;
mod usage;
mod values;

use saltgate_admin::Client;

pub use self::access::leader;
use self::{access::Access, output::Output};

/// Of a command whose change waits for a second operator.
const PROPOSED_STATUS: i32 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what is running: proxies, pools, models, and their last five minutes
    Status(Access),
    /// Look for what is wrong, and say how to fix it. It exits with 1 if a check fails
    Doctor(doctor::Args),
    /// Print a link that signs you in to the console. It holds your token
    Console(Access),
    /// Create, limit, suspend and close tenants
    Tenant(Group<tenant::Action>),
    /// Set the default limits and the priority of each tier
    Tier(Group<tier::Action>),
    /// Issue, limit, replace and revoke API keys
    Key(Group<key::Action>),
    /// Let keys share a prompt cache, or rotate its salt
    TrustGroup(Group<trust_group::Action>),
    /// Add money to a balance, and list credits and corrections
    Credit(Group<ledger::Credit>),
    /// Refund a request, reverse a credit, pay out, write off, or resolve a quarantined request
    Correction(Group<ledger::Correction>),
    /// Print invoices, daily totals or single requests
    Usage(Single<usage::Args>),
    /// Make the registry match a catalog file, and show what that changes
    Apply(Single<catalog::ApplyArgs>),
    /// Print the registry as a catalog file
    Export(Single<catalog::ExportArgs>),
    /// Take a model in staging through the gate, and make it live if it passes
    Onboard(Single<onboard::Args>),
    /// Offer models, set their prices, and move them through their lifecycle
    Model(Group<model::Action>),
    /// Give tenants LoRA adapters of their own
    Adapter(Group<adapter::Action>),
    /// Manage pools and their engines
    Pool(Group<pool::Action>),
    /// Run the canary, and report the evidence for isolation
    Isolation(Group<isolation::Action>),
    /// Add operators, and manage their roles and tokens
    Operator(Group<operator::Action>),
    /// Review, approve or reject changes that wait for a second operator
    Proposal(Group<proposal::Action>),
    /// List the proxies, or forget one that is gone
    Proxies(Group<proxies::Action>),
    /// List the changes made through the admin API
    Log(Single<log::Args>),
    /// Check from the database's rows alone that the books balance
    Audit(audit::Args),
}

#[derive(clap::Args)]
pub struct Group<A: clap::Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct Single<A: clap::Args> {
    #[command(flatten)]
    action: A,
    #[command(flatten)]
    access: Access,
}

type Run<A> = fn(A, &Client, Output) -> anyhow::Result<()>;

impl<A: clap::Subcommand> Group<A> {
    fn run(self, run: Run<A>) -> anyhow::Result<()> {
        run(self.action, &self.access.connect()?, self.access.output())
    }
}

impl<A: clap::Args> Single<A> {
    fn run(self, run: Run<A>) -> anyhow::Result<()> {
        run(self.action, &self.access.connect()?, self.access.output())
    }
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        let result = match self {
            Self::Status(access) => {
                status::run(&access.connect()?.with_timeout(doctor::PATIENCE), access.output())
            }
            Self::Doctor(args) => doctor::run(args),
            Self::Console(access) => {
                let link = access.connect()?.console_link();
                access.output().either(&link, || Ok(format!("{link}\n")))
            }
            Self::Tenant(command) => command.run(tenant::run),
            Self::Tier(command) => command.run(tier::run),
            Self::Key(command) => command.run(key::run),
            Self::TrustGroup(command) => command.run(trust_group::run),
            Self::Credit(command) => command.run(ledger::credit),
            Self::Correction(command) => command.run(ledger::correct),
            Self::Usage(command) => command.run(usage::run),
            Self::Model(command) => command.run(model::run),
            Self::Apply(command) => command.run(catalog::apply),
            Self::Export(command) => command.run(catalog::export),
            Self::Onboard(command) => command.run(onboard::run),
            Self::Adapter(command) => command.run(adapter::run),
            Self::Isolation(command) => command.run(isolation::run),
            Self::Operator(Group { action: operator::Action::NewToken { file }, .. }) => {
                operator::new_token(&file)
            }
            Self::Operator(command) => command.run(operator::run),
            Self::Proposal(command) => command.run(proposal::run),
            Self::Pool(command) => command.run(pool::run),
            Self::Proxies(command) => command.run(proxies::run),
            Self::Log(command) => command.run(log::run),
            Self::Audit(args) => return audit::run(args),
        };
        if let Some(proposed @ saltgate_admin::Error::Proposed { .. }) =
            result.as_ref().err().and_then(anyhow::Error::downcast_ref)
        {
            eprintln!("proposed; {proposed}");
            std::process::exit(PROPOSED_STATUS);
        }
        result
    }
}
