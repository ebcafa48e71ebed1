//! `saltgate adapter`.

use saltgate_admin::{Client, NewAdapter};
use saltgate_core::revision::{Digest, Pin};
use saltgate_fleet::Mirror;

use super::output::{Column, Output, text};
use crate::commands::weights;

const COLUMNS: &[Column] =
    &[text("name"), text("tenant"), text("base"), text("revision/source"), text("loaded_on")];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Offer one tenant an adapter, at its base model's prices
    #[command(alias = "add")]
    Create {
        /// What the tenant asks for as the model. Unique among all models and adapters
        name: String,
        #[arg(long, value_name = "ID")]
        tenant: String,
        /// The model that it was trained on
        #[arg(long, value_name = "NAME")]
        base: String,
        /// Its files, as `saltgate mirror` printed their digest
        #[arg(long, value_name = "DIGEST")]
        revision: Digest,
        /// s3://BUCKET/PREFIX, or a directory
        #[arg(long, env = "SALTGATE_MIRROR")]
        mirror: String,
    },
    /// List adapters, and the engines that have loaded each
    List,
    /// Stop offering an adapter, and unload it
    #[command(alias = "remove")]
    Delete { name: String },
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    match action {
        Action::Create { name, tenant, base, revision: digest, mirror } => {
            let revision =
                Pin { digest, mirror: Mirror::open(&mirror)?.location, source: None, commit: None };
            weights::register(client, &revision)?;
            output.changed(&client.create_adapter(&NewAdapter { name, tenant, base, revision })?)
        }
        Action::List => output.list(COLUMNS, client.adapters()?),
        Action::Delete { name } => output.changed(&client.delete_adapter(&name)?),
    }
}
