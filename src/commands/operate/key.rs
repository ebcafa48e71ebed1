//! `saltgate key`.

use anyhow::ensure;
use jiff::Timestamp;
use saltgate_admin::{Changed, Client, IssuedKey, KeyChange, NewKey, Reset};
use saltgate_core::{catalog::Scope, key::API_KEY_PREFIX, money::Money};

use super::{
    output::{Column, CsvFlag, Output, number, text},
    values::{Setting, change, instant_or_none, or_none, scope, word_or_none},
};

const COLUMNS: &[Column] = &[
    text("id"),
    text("name"),
    text("trust_group"),
    text("scopes"),
    number("spent"),
    number("spend_limit"),
    text("limit_reset"),
    text("disabled"),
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
    /// Change a key. `none` removes a name, an expiry, a spend limit or its reset
    #[command(alias = "update")]
    Set {
        id: String,
        #[command(flatten)]
        settings: Settings,
        /// Refuse it for now, or no longer. The tenant's management key can undo this
        #[arg(long, value_name = "true|false")]
        disabled: Option<bool>,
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
    /// The most that it may spend in its life, or between resets
    #[arg(long, value_name = "AMOUNT", value_parser = or_none::<Money>)]
    spend_limit: Option<Setting<Money>>,
    /// When its spend starts again from zero, in UTC: daily, weekly or monthly
    #[arg(long, value_name = "WHEN", value_parser = word_or_none::<Reset>)]
    limit_reset: Option<Setting<Reset>>,
}

impl From<Settings> for KeyChange {
    fn from(Settings { name, scopes, expires_at, spend_limit, limit_reset }: Settings) -> Self {
        let (spend_limit, limit_reset) = (change(spend_limit), change(limit_reset));
        Self {
            name: change(name),
            scopes,
            expires_at: change(expires_at),
            spend_limit,
            limit_reset,
            disabled: None,
        }
    }
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    match action {
        Action::Create { tenant, trust_group, settings } => {
            let KeyChange { name, scopes, expires_at, spend_limit, limit_reset, .. } = settings.into();
            let (name, expires_at) = (name.flatten(), expires_at.flatten());
            let (spend_limit, limit_reset) = (spend_limit.flatten(), limit_reset.flatten());
            let new = NewKey { name, trust_group, scopes, expires_at, spend_limit, limit_reset };
            issued(output, &client.create_key(&tenant, &new)?)
        }
        Action::List { tenant, csv } => output.or_csv(&csv)?.list(COLUMNS, client.keys(&tenant)?),
        Action::Show { id } => output.one(&client.key(public(&id)?)?),
        Action::Set { id, settings, disabled } => {
            output.changed(&client.change_key(public(&id)?, &KeyChange { disabled, ..settings.into() })?)
        }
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
