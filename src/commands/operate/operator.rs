//! `saltgate operator`.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use saltgate_admin::{
    Changed, Client, NewOperator, NewToken, OPERATOR_TOKEN_PREFIX, Operator, OperatorChange, Role, Token,
};
use saltgate_core::key::{KeyHash, generate_secret};
use secrecy::ExposeSecret;
use serde_json::json;

use super::{
    output::{Column, Output, print, table, text},
    values::word,
};
use crate::local;

const COLUMNS: &[Column] = &[text("name"), text("role"), text("tokens"), text("removed_at")];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Make yourself a token, and print the hash to give an admin. It asks control nothing
    NewToken {
        /// Where to write it, for --token-file
        file: PathBuf,
    },
    /// Add an operator
    Create {
        name: String,
        /// viewer, fleet, operator, approver or admin
        #[arg(long, value_parser = word::<Role>)]
        role: Role,
        #[command(flatten)]
        token: Hash,
    },
    /// List operators, with the ids of their tokens
    List,
    /// Show whose token you use, and whether changes need approval here
    Whoami,
    /// Change an operator's role
    Set {
        name: String,
        /// viewer, fleet, operator, approver or admin
        #[arg(long, value_parser = word::<Role>)]
        role: Role,
    },
    /// Give an operator another token
    AddToken {
        name: String,
        #[command(flatten)]
        token: Hash,
    },
    /// Revoke one token, at once
    RevokeToken { name: String, id: String },
    /// Remove an operator and revoke their tokens, at once
    Remove { name: String },
}

#[derive(clap::Args)]
pub struct Hash {
    /// What `saltgate operator new-token` printed for them
    #[arg(long, value_name = "HASH", allow_hyphen_values = true, value_parser = |text: &str| KeyHash::try_from(text.to_owned()))]
    token_hash: KeyHash,
}

pub fn new_token(file: &Path) -> anyhow::Result<()> {
    let token = generate_secret(OPERATOR_TOKEN_PREFIX);
    ensure!(local::create_private(file, token.expose_secret())?, "{} exists already", file.display());
    let hash = KeyHash::of(token.expose_secret());
    eprintln!("wrote {} to {}; its hash is:", Token::id_of(hash), file.display());
    print(String::from(hash) + "\n")
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    let changed =
        |operator: Changed<Operator>| output.either(&operator, || describe(std::slice::from_ref(&operator)));
    match action {
        Action::NewToken { file } => new_token(&file),
        Action::Create { name, role, token: Hash { token_hash } } => {
            changed(client.create_operator(&NewOperator { name, role, token_hash })?)
        }
        Action::List => {
            let operators = client.operators()?;
            output.either(&operators, || describe(&operators))
        }
        Action::Whoami => output.one(&client.identity()?),
        Action::Set { name, role } => changed(client.change_operator(&name, OperatorChange { role })?),
        Action::AddToken { name, token: Hash { token_hash } } => {
            changed(client.add_token(&name, &NewToken { token_hash })?)
        }
        Action::RevokeToken { name, id } => changed(client.revoke_token(&name, &id)?),
        Action::Remove { name } => changed(client.remove_operator(&name)?),
    }
}

fn describe(operators: &[Operator]) -> anyhow::Result<String> {
    let row = |operator: &Operator| {
        let mut row = json!(operator);
        row["tokens"] = operator
            .tokens
            .iter()
            .filter(|token| token.revoked_at.is_none())
            .map(|token| &*token.id)
            .collect();
        row
    };
    table(COLUMNS, &Vec::from_iter(operators.iter().map(row)))
}
