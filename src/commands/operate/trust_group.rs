//! `saltgate trust-group`.

use saltgate_admin::{Client, NewTrustGroup};

use super::output::{Column, Output, number, text};

const COLUMNS: &[Column] = &[text("id"), number("generation"), text("created_at")];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a group, for `key create --trust-group`
    Create {
        tenant: String,
        /// Unique across all tenants [default: made up]
        #[arg(long)]
        id: Option<String>,
    },
    /// List a tenant's groups
    List { tenant: String },
    /// Move a group to its next salt, which leaves all that it has cached out of reach
    Rotate { id: String },
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    match action {
        Action::Create { tenant, id } => {
            output.changed(&client.create_trust_group(&tenant, &NewTrustGroup { id })?)
        }
        Action::List { tenant } => output.list(COLUMNS, client.trust_groups(&tenant)?),
        Action::Rotate { id } => output.changed(&client.rotate_trust_group(&id)?),
    }
}
