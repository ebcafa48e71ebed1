//! `saltgate key`.

use anyhow::ensure;
use jiff::Timestamp;
use saltgate_admin::{Changed, Client, IssuedKey, KeyChange, NewKey};
use saltgate_core::{catalog::Scope, key::API_KEY_PREFIX, money::Money};

use super::{
    output::{Column, CsvFlag, Output, number, text},
    values::{Setting, change, instant_or_none, or_none, scope},
};

const COLUMNS: &[Column] = &[
    text("id"),
    text("name"),
    text("trust_group"),
    text("scopes"),
    number("spent"),
    number("spend_limit"),
    text("expires_at"),
    text("revoked_at"),
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Issue a key. It is shown this once
    Create {
        tenant: String,
        /// Share this trust group's prompt cache [default: a new group]
        #[arg(long, value_name = "ID")]
        trust_group: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// List a tenant's keys, with what each has spent
    List {
        tenant: String,
        #[command(flatten)]
        csv: CsvFlag,
    },
    /// Show one key's settings
    Show { id: String },
    /// Change a key. `none` removes a name, an expiry or a spend limit
    #[command(alias = "update")]
    Set {
        id: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Revoke a key, and issue another with its cache, its settings and what is left of its limit
    Replace { id: String },
    /// Revoke a key, and end its open streams
    Revoke { id: String },
}

#[derive(clap::Args)]
pub struct Settings {
    /// A label for people
    #[arg(long, value_parser = or_none::<String>)]
    name: Option<Setting<String>>,
    /// What it may do, of chat, completions, embeddings and management [default: all but management]
    #[arg(long, value_name = "SCOPE,...", value_delimiter = ',', value_parser = scope)]
    scopes: Option<Vec<Scope>>,
    /// When it stops working: a date in UTC, or a time with its offset
    #[arg(long, value_name = "TIME", value_parser = instant_or_none)]
    expires_at: Option<Setting<Timestamp>>,
    /// The most that it may spend in its life
    #[arg(long, value_name = "AMOUNT", value_parser = or_none::<Money>)]
    spend_limit: Option<Setting<Money>>,
}

impl From<Settings> for KeyChange {
    fn from(Settings { name, scopes, expires_at, spend_limit }: Settings) -> Self {
        Self { name: change(name), scopes, expires_at: change(expires_at), spend_limit: change(spend_limit) }
    }
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    match action {
        Action::Create { tenant, trust_group, settings } => {
            let KeyChange { name, scopes, expires_at, spend_limit } = settings.into();
            let (name, expires_at, spend_limit) =
                (name.flatten(), expires_at.flatten(), spend_limit.flatten());
            let new = NewKey { name, trust_group, scopes, expires_at, spend_limit };
            issued(output, &client.create_key(&tenant, &new)?)
        }
        Action::List { tenant, csv } => output.or_csv(&csv)?.list(COLUMNS, client.keys(&tenant)?),
        Action::Show { id } => output.one(&client.key(public(&id)?)?),
        Action::Set { id, settings } => output.changed(&client.change_key(public(&id)?, &settings.into())?),
        Action::Replace { id } => issued(output, &client.replace_key(public(&id)?)?),
        Action::Revoke { id } => output.changed(&client.revoke_key(public(&id)?)?),
    }
}

/// An id goes into a URL, where a secret must not.
fn public(id: &str) -> anyhow::Result<&str> {
    ensure!(
        !id.starts_with(API_KEY_PREFIX),
        "that is a key itself; give its id, which `saltgate key list` shows"
    );
    Ok(id)
}

fn issued(output: Output, key: &Changed<IssuedKey>) -> anyhow::Result<()> {
    output.changed(key)?;
    if output == Output::Table {
        eprintln!("Copy the key now: only its hash is stored.");
    }
    Ok(())
}
