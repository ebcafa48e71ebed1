//! Named operators and their tokens. Only a token's hash is stored.

use saltgate_admin::{NewOperator, Operator, Page, ROOT_OPERATOR, Role, Token, word};
use saltgate_core::{ids::TenantId, key::KeyHash};
use serde_json::json;
use tokio_postgres::types::ToSql;

use super::{Edit, Error, Paging, Result, read_word};
use crate::db::Client;

/// The audit log has other actors under these names.
const RESERVED: [&str; 2] = [ROOT_OPERATOR, "canary"];
const MAX_TOKENS: usize = 16;

pub(crate) async fn select(
    db: &Client,
    clauses: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Operator>> {
    let mut operators = Vec::new();
    for row in db.query(&format!("SELECT * FROM operators {clauses}"), values).await? {
        let name: String = row.try_get("name")?;
        let tokens = db
            .query("SELECT * FROM operator_tokens WHERE operator = $1 ORDER BY created_at, id", &[&name])
            .await?;
        let tokens = tokens.iter().map(|token| {
            Ok(Token {
                id: token.try_get("id")?,
                created_at: token.try_get("created_at")?,
                revoked_at: token.try_get("revoked_at")?,
            })
        });
        operators.push(Operator {
            name,
            role: read_word(&row, "role")?,
            tokens: tokens.collect::<Result<_>>()?,
            created_at: row.try_get("created_at")?,
            removed_at: row.try_get("removed_at")?,
        });
    }
    Ok(operators)
}

pub async fn get(db: &Client, name: &str) -> Result<Operator> {
    select(db, "WHERE name = $1", &[&name])
        .await?
        .pop()
        .ok_or_else(|| Error::NotFound("operator", name.into()))
}

pub async fn get_active(db: &Client, name: &str) -> Result<Operator> {
    let operator = get(db, name).await?;
    operator
        .removed_at
        .is_none()
        .then_some(operator)
        .ok_or_else(|| Error::Conflict(format!("the operator {name:?} is removed")))
}

pub async fn list(db: &Client, paging: &Paging) -> Result<Page<Operator>> {
    let operators =
        select(db, "WHERE name > $1 ORDER BY name LIMIT $2", &[&paging.after_name(), &paging.fetch()])
            .await?;
    Ok(paging.page(operators, |operator| operator.name.clone()))
}

/// The name and role of a token's holder.
pub async fn identify(db: &Client, hash: KeyHash) -> Result<Option<(String, Role)>> {
    let select = "SELECT name, role FROM operator_tokens JOIN operators ON name = operator WHERE hash = $1 AND revoked_at IS NULL";
    let row = db.query_opt(select, &[&&hash.0[..]]).await?;
    row.map(|row| Ok((row.try_get("name")?, read_word(&row, "role")?))).transpose()
}

pub async fn create(edit: &Edit, new: &NewOperator) -> Result<()> {
    if new.name.parse::<TenantId>().is_err() || RESERVED.contains(&new.name.to_lowercase().as_str()) {
        return Err(Error::Invalid(
            "an operator's name takes 1 to 64 letters, digits, '.', '_', '-' or '@', and is not admin or canary".into(),
        ));
    }
    // The admin token cannot propose, so a team with no admin of its own could never change.
    if new.role > Role::Fleet
        && new.role < Role::Admin
        && select(&edit.db, "WHERE role = 'admin'", &[]).await?.is_empty()
    {
        return Err(Error::Conflict("create an operator with the role admin first".into()));
    }
    let insert = "INSERT INTO operators (name, role) SELECT $1, $2 WHERE NOT EXISTS (SELECT FROM operators WHERE lower(name) = lower($1))";
    if edit.db.execute(insert, &[&new.name, &word(&new.role)]).await? == 0 {
        return Err(Error::Conflict(format!("there is or was an operator {:?}", new.name)));
    }
    edit.audit("operator.create", None, &new.name, &json!({"role": new.role})).await?;
    add_token(edit, &new.name, new.token_hash).await
}

pub async fn set_role(edit: &Edit, name: &str, role: Role) -> Result<()> {
    get_active(&edit.db, name).await?;
    edit.db.execute("UPDATE operators SET role = $2 WHERE name = $1", &[&name, &word(&role)]).await?;
    edit.audit("operator.change", None, name, &json!({"role": role})).await
}

/// Also revokes the operator's tokens. A repeat changes nothing.
pub async fn remove(edit: &Edit, name: &str) -> Result<()> {
    if get(&edit.db, name).await?.removed_at.is_some() {
        return Ok(());
    }
    edit.db.execute("UPDATE operators SET removed_at = now() WHERE name = $1", &[&name]).await?;
    edit.db
        .execute(
            "UPDATE operator_tokens SET revoked_at = now() WHERE operator = $1 AND revoked_at IS NULL",
            &[&name],
        )
        .await?;
    edit.audit("operator.remove", None, name, &json!({})).await
}

pub async fn add_token(edit: &Edit, name: &str, hash: KeyHash) -> Result<()> {
    if get_active(&edit.db, name).await?.tokens.iter().filter(|token| token.revoked_at.is_none()).count()
        >= MAX_TOKENS
    {
        return Err(Error::Conflict(format!("an operator has at most {MAX_TOKENS} tokens; revoke one")));
    }
    let id = Token::id_of(hash);
    let insert =
        "INSERT INTO operator_tokens (id, hash, operator) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    if edit.db.execute(insert, &[&id, &&hash.0[..], &name]).await? == 0 {
        return Err(Error::Conflict("that token is or was in use; make a new one".into()));
    }
    edit.audit("operator.token_add", None, name, &json!({"token": id})).await
}

pub async fn revoke_token(edit: &Edit, name: &str, id: &str) -> Result<()> {
    let revoke =
        "UPDATE operator_tokens SET revoked_at = coalesce(revoked_at, now()) WHERE operator = $1 AND id = $2";
    if edit.db.execute(revoke, &[&name, &id]).await? == 0 {
        return Err(Error::Invalid(format!(
            "{name:?} has no token with that id; `saltgate operator list` shows them"
        )));
    }
    edit.audit("operator.token_revoke", None, name, &json!({"token": id})).await
}
