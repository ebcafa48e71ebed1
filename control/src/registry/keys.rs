//! API keys. Only a key's hash is stored.

use saltgate_admin::{IssuedKey, Key, KeyChange, KeyText, NewKey, Page, Reset, word};
use saltgate_core::{
    catalog::{Item, Scope},
    key::{API_KEY_PREFIX, KeyHash, generate_secret},
    money::Money,
};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio_postgres::{Row, types::ToSql};

use super::{Edit, Error, Paging, Result, check, items, read_word, tenants, trust_groups};
use crate::{
    db::{Client, Sql},
    store,
};

const MAX_NAME_BYTES: usize = 200;

/// Keys of the tenant `$1`, each with its net charges.
pub(crate) async fn select(
    db: &Client,
    clauses: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Key>> {
    let since = |unit| {
        format!("coalesce(sum(cost) FILTER (WHERE day >= date_trunc('{unit}', now() AT TIME ZONE 'UTC')), 0)")
    };
    let [daily, weekly, monthly] = Reset::ALL.map(|reset| since(reset.unit()));
    let select = format!(
        "WITH chosen AS (SELECT * FROM keys WHERE tenant = $1 {clauses}),
         charges AS (
             SELECT key AS id, day, cost FROM rollups WHERE key IN (SELECT id FROM chosen)
             UNION ALL SELECT key, (admitted_at AT TIME ZONE 'UTC')::date, cost FROM journal
                 WHERE tenant = $1 AND batch > (SELECT batch FROM rollup_progress)
             UNION ALL SELECT key, (admitted_at AT TIME ZONE 'UTC')::date, -amount FROM corrections WHERE tenant = $1
         ),
         spend AS (
             SELECT id, coalesce(sum(cost), 0) AS spent, {daily} AS daily, {weekly} AS weekly, {monthly} AS monthly
             FROM chosen LEFT JOIN charges USING (id) GROUP BY id
         )
         SELECT * FROM chosen JOIN spend USING (id) ORDER BY id"
    );
    db.query(&select, values).await?.iter().map(read).collect()
}

fn read(row: &Row) -> Result<Key> {
    let amount = |column| row.try_get(column).map(|Sql::<Money>(amount)| amount);
    Ok(Key {
        id: row.try_get("id")?,
        tenant: row.try_get("tenant")?,
        trust_group: row.try_get("trust_group")?,
        name: row.try_get("name")?,
        scopes: read_scopes(row)?,
        expires_at: row.try_get("expires_at")?,
        spend_limit: row.try_get::<_, Option<Sql<Money>>>("spend_limit")?.map(|limit| limit.0),
        limit_reset: read_word(row, "limit_reset")?,
        spent: amount("spent")?,
        spent_daily: amount("daily")?,
        spent_weekly: amount("weekly")?,
        spent_monthly: amount("monthly")?,
        disabled: row.try_get("disabled")?,
        updated_at: row.try_get("updated_at")?,
        created_at: row.try_get("created_at")?,
        revoked_at: row.try_get("revoked_at")?,
    })
}

pub(super) fn read_scopes(row: &Row) -> Result<Vec<Scope>> {
    let names: Vec<&str> = row.try_get("scopes")?;
    Ok(Scope::ALL.into_iter().filter(|scope| names.contains(&scope.as_str())).collect())
}

fn scope_names(scopes: &[Scope]) -> Vec<&'static str> {
    Scope::ALL.into_iter().filter(|scope| scopes.contains(scope)).map(Scope::as_str).collect()
}

pub async fn get(db: &Client, id: &str) -> Result<Key> {
    if id.starts_with(API_KEY_PREFIX) {
        return Err(Error::Invalid("that is a key itself; give its id, which starts with `key-`".into()));
    }
    let missing = || Error::NotFound("key", id.into());
    let owner = db.query_opt("SELECT tenant FROM keys WHERE id = $1", &[&id]).await?.ok_or_else(missing)?;
    select(db, "AND id = $2", &[&owner.try_get::<_, &str>(0)?, &id]).await?.pop().ok_or_else(missing)
}

pub async fn list(db: &Client, tenant: &str, paging: &Paging) -> Result<Page<Key>> {
    tenants::status(db, tenant).await?;
    let clauses = "AND id > $2 ORDER BY id LIMIT $3";
    let keys = select(db, clauses, &[&tenant, &paging.after_name(), &paging.fetch()]).await?;
    Ok(paging.page(keys, |key| key.id.clone()))
}

pub async fn create(edit: &mut Edit, tenant: &str, new: &NewKey) -> Result<IssuedKey> {
    tenants::ensure_open(&edit.db, tenant).await?;
    let issued = issue(edit, tenant, new).await?;
    edit.audit("key.create", Some(tenant), &issued.info.id, new).await?;
    Ok(issued)
}

async fn issue(edit: &mut Edit, tenant: &str, new: &NewKey) -> Result<IssuedKey> {
    check_settings(new.name.as_deref(), new.spend_limit)?;
    if let Some(expiry) = new.expires_at.filter(|expiry| *expiry <= edit.timestamp()) {
        return Err(Error::Invalid(format!("expires_at is {expiry}, which has passed")));
    }
    let id = format!("key-{:016x}", rand::random::<u64>());
    match &new.trust_group {
        Some(group) => trust_groups::ensure_owned(&edit.db, tenant, group).await?,
        None => drop(trust_groups::insert(&edit.db, tenant, &id.parse()?).await?),
    }
    let secret = generate_secret(API_KEY_PREFIX);
    let insert =
        "INSERT INTO keys (id, hash, tenant, trust_group, name, scopes, expires_at, spend_limit, limit_reset)
                  VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
    let values: [&(dyn ToSql + Sync); _] = [
        &id,
        &&KeyHash::of(secret.expose_secret()).0[..],
        &tenant,
        new.trust_group.as_ref().unwrap_or(&id),
        &new.name,
        &scope_names(new.scopes.as_deref().unwrap_or(&Scope::DEFAULT)),
        &new.expires_at,
        &new.spend_limit.map(Sql),
        &new.limit_reset.as_ref().map(word),
    ];
    edit.db.execute(insert, &values).await?;
    let info = get(&edit.db, &id).await?;
    announce(edit, &info).await?;
    Ok(IssuedKey { key: KeyText(secret.expose_secret().to_owned()), info })
}

pub async fn change(edit: &mut Edit, id: &str, change: &KeyChange) -> Result<Key> {
    let mut key = get(&edit.db, id).await?;
    if key.revoked_at.is_some() {
        return Err(Error::Conflict(format!("the key {id:?} is revoked")));
    }
    key.name = change.name.clone().unwrap_or(key.name);
    key.scopes = change.scopes.clone().unwrap_or(key.scopes);
    key.expires_at = change.expires_at.unwrap_or(key.expires_at);
    key.spend_limit = change.spend_limit.unwrap_or(key.spend_limit);
    check_settings(key.name.as_deref(), key.spend_limit)?;
    let update = "UPDATE keys SET (name, scopes, expires_at, spend_limit, limit_reset, disabled, updated_at)
                  = ($2, $3, $4, $5, $6, $7, now()) WHERE id = $1";
    let values: [&(dyn ToSql + Sync); _] = [
        &id,
        &key.name,
        &scope_names(&key.scopes),
        &key.expires_at,
        &key.spend_limit.map(Sql),
        &change.limit_reset.unwrap_or(key.limit_reset).as_ref().map(word),
        &change.disabled.unwrap_or(key.disabled),
    ];
    edit.db.execute(update, &values).await?;
    edit.audit("key.change", Some(&key.tenant), id, change).await?;
    let key = get(&edit.db, id).await?;
    announce(edit, &key).await?;
    Ok(key)
}

/// A repeat only tells the proxies again.
pub async fn revoke(edit: &mut Edit, id: &str) -> Result<Key> {
    let mut key = get(&edit.db, id).await?;
    if key.revoked_at.is_none() {
        key.revoked_at = Some(edit.timestamp());
        edit.db.execute("UPDATE keys SET revoked_at = $2 WHERE id = $1", &[&id, &key.revoked_at]).await?;
        edit.audit("key.revoke", Some(&key.tenant), id, &json!({})).await?;
    }
    edit.items.push(Item::RemoveKey(id.parse()?));
    Ok(key)
}

/// Returns how many keys were still in use.
pub(super) async fn revoke_all(edit: &mut Edit, tenant: &str) -> Result<usize> {
    let update = "UPDATE keys SET revoked_at = $2 WHERE tenant = $1 AND revoked_at IS NULL RETURNING id";
    let rows = edit.db.query(update, &[&tenant, &edit.timestamp()]).await?;
    for row in &rows {
        edit.items.push(Item::RemoveKey(row.try_get::<_, Sql<_>>(0)?.0));
    }
    Ok(rows.len())
}

/// Revokes a key, and issues one that keeps its cache, its settings and what is left of its limit.
/// A limit that resets is kept whole. Returns both.
pub async fn replace(edit: &mut Edit, id: &str) -> Result<(Key, IssuedKey)> {
    let old = get(&edit.db, id).await?;
    if old.revoked_at.is_some()
        || old.disabled
        || old.expires_at.is_some_and(|expiry| expiry <= edit.timestamp())
    {
        return Err(Error::Conflict(format!(
            "the key {id:?} is revoked, disabled or has expired; to keep its cache, create a key in the trust group {:?}",
            old.trust_group
        )));
    }
    let new = NewKey {
        spend_limit: if old.limit_reset.is_some() { old.spend_limit } else { old.limit_left() },
        limit_reset: old.limit_reset,
        name: old.name,
        trust_group: Some(old.trust_group),
        scopes: Some(old.scopes),
        expires_at: old.expires_at,
    };
    let issued = issue(edit, &old.tenant, &new).await?;
    let detail = json!({"replaces": id, "spend_limit": new.spend_limit});
    edit.audit("key.replace", Some(&old.tenant), &issued.info.id, &detail).await?;
    Ok((revoke(edit, id).await?, issued))
}

fn check_settings(name: Option<&str>, spend_limit: Option<Money>) -> Result<()> {
    name.map(|name| check::label("name", name, MAX_NAME_BYTES)).transpose()?;
    spend_limit.map(|limit| check::budget("spend_limit", limit)).transpose()?;
    Ok(())
}

async fn announce(edit: &mut Edit, key: &Key) -> Result<()> {
    if key.spend_limit.is_some() {
        edit.funds.push(
            store::funds::track_key(&edit.db, &key.tenant.parse()?, &key.id.parse()?, key.limit_reset)
                .await?,
        );
    }
    edit.items.extend(items::keys(&edit.db, "k.id = $1", &[&key.id]).await?);
    Ok(())
}
