//! `saltgate proxies`.

use saltgate_admin::Client;

use super::output::{Column, Output, text};

const COLUMNS: &[Column] = &[text("id"), text("name"), text("state")];

#[derive(clap::Subcommand)]
pub enum Action {
    /// List proxies, and whether each is connected
    List,
    /// Stop waiting for a lapsed proxy that you know to be gone
    Forget { id: String },
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    match action {
        Action::List => output.list(COLUMNS, client.proxies()?),
        Action::Forget { id } => output.changed(&client.forget_proxy(&id)?),
    }
}
