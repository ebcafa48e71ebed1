//! `saltgate tier`.

use saltgate_admin::{Client, NewTier, TierChange};

use super::{
    output::{Column, Output, number, text},
    tenant::Limits,
};

const COLUMNS: &[Column] = &[
    text("id"),
    number("priority"),
    number("weight"),
    number("limits/rpm"),
    number("limits/tpm"),
    number("limits/streams"),
    number("limits/monthly_budget"),
    number("limits/max_context_tokens"),
    number("limits/max_n"),
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a tier. What is left out is copied from `shared`
    Create(Settings),
    /// List tiers
    List,
    /// Change a tier, and with it every limit that its tenants do not set themselves
    #[command(alias = "update")]
    Set(Settings),
}

#[derive(clap::Args)]
pub struct Settings {
    id: String,
    /// Sent to the engine with each request. Lower goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Each tenant's claim on a saturated pool, against other tenants' weights
    #[arg(long, value_name = "N")]
    weight: Option<u32>,
    #[command(flatten)]
    limits: Limits,
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    match action {
        Action::Create(Settings { id, priority, weight, limits }) => {
            output.changed(&client.create_tier(&NewTier { id, priority, weight, limits: limits.into() })?)
        }
        Action::List => output.list(COLUMNS, client.tiers()?),
        Action::Set(Settings { id, priority, weight, limits }) => {
            output.changed(&client.change_tier(&id, &TierChange { priority, weight, limits: limits.into() })?)
        }
    }
}
