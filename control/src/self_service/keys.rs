//! `/key` and `/keys`.

use jiff::Timestamp;
use saltgate_admin::{Clearable, Key, KeyChange, NewKey, Reset, present};
use saltgate_core::{inquiry::Reply, key::API_KEY_PREFIX};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Data, amount::Amount, found, manages};
use crate::{
    admin::Leader,
    db::Client,
    registry::{Error, Result, keys},
};

const PAGE_KEYS: i64 = 100;
const MAX_KEYS: i64 = 10_000;
/// A revoked key keeps its row.
const MAX_NEW_KEYS_A_DAY: i64 = 1_000;

#[derive(Serialize)]
struct Card<'a> {
    /// The key's id.
    hash: &'a str,
    name: &'a str,
    label: &'a str,
    disabled: bool,
    limit: Option<Amount>,
    limit_remaining: Option<Amount>,
    limit_reset: Option<Reset>,
    usage: Amount,
    usage_daily: Amount,
    usage_weekly: Amount,
    usage_monthly: Amount,
    created_at: Timestamp,
    updated_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    is_management_key: bool,
    is_provisioning_key: bool,
    workspace_id: &'a str,
    #[serde(flatten)]
    foreign: Value,
}

fn card(key: &Key) -> Card<'_> {
    let name = key.name.as_deref().unwrap_or(&key.id);
    Card {
        hash: &key.id,
        name,
        label: name,
        disabled: key.disabled,
        limit: key.spend_limit.map(Amount),
        limit_remaining: key.limit_left().map(Amount),
        limit_reset: key.limit_reset,
        usage: Amount(key.spent),
        usage_daily: Amount(key.spent_daily),
        usage_weekly: Amount(key.spent_weekly),
        usage_monthly: Amount(key.spent_monthly),
        created_at: key.created_at,
        updated_at: key.updated_at,
        expires_at: key.expires_at,
        is_management_key: manages(key),
        is_provisioning_key: manages(key),
        workspace_id: &key.tenant,
        // These mean nothing here, and OpenRouter's SDK refuses a reply without them.
        foreign: json!({
            "byok_usage": 0, "byok_usage_daily": 0, "byok_usage_weekly": 0, "byok_usage_monthly": 0,
            "include_byok_in_limit": false, "is_free_tier": false, "creator_user_id": null, "external_user": null,
            "organization_id": null, "allowed_data_regions": [],
            "free_model_daily_requests": {"limit": 0, "remaining": 0, "used": 0},
            "rate_limit": {"requests": -1, "interval": "60s", "note": "See the x-ratelimit headers."},
        }),
    }
}

pub fn own(key: &Key) -> Reply {
    found(200, &Data { data: card(key) })
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    offset: u32,
    include_disabled: bool,
}

pub async fn list(
    leader: &Leader,
    caller: &Key,
    Listing { offset, include_disabled }: Listing,
) -> Result<Reply> {
    let clauses =
        "AND revoked_at IS NULL AND ($2 OR NOT disabled) ORDER BY created_at DESC, id OFFSET $3 LIMIT $4";
    let db = leader.term.read().await?;
    let mut keys =
        keys::select(&db, clauses, &[&caller.tenant, &include_disabled, &i64::from(offset), &PAGE_KEYS])
            .await?;
    keys.sort_by_key(|key| std::cmp::Reverse(key.created_at));
    Ok(found(200, &Data { data: Vec::from_iter(keys.iter().map(card)) }))
}

pub async fn show(leader: &Leader, caller: &Key, id: &str) -> Result<Reply> {
    Ok(own(&sibling(&*leader.term.read().await?, caller, id).await?))
}

/// What is absent stays as it is, and null removes.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "present")]
    name: Clearable<String>,
    #[serde(deserialize_with = "present")]
    limit: Clearable<Amount>,
    #[serde(deserialize_with = "present")]
    limit_reset: Clearable<Reset>,
    #[serde(deserialize_with = "present")]
    expires_at: Clearable<Timestamp>,
    disabled: Option<bool>,
    #[serde(rename = "include_byok_in_limit")]
    _byok: Option<bool>,
}

impl From<Settings> for KeyChange {
    fn from(Settings { name, limit, limit_reset, expires_at, disabled, .. }: Settings) -> Self {
        let spend_limit = limit.map(|limit| limit.map(|Amount(limit)| limit));
        Self { name, scopes: None, expires_at, spend_limit, limit_reset, disabled }
    }
}

pub async fn create(leader: &Leader, caller: &Key, settings: Settings) -> Result<Reply> {
    #[derive(Serialize)]
    struct Created<'a> {
        data: Card<'a>,
        key: &'a str,
    }
    let KeyChange { name, expires_at, spend_limit, limit_reset, disabled, .. } = settings.into();
    if disabled == Some(true) {
        return Err(Error::Invalid("A new key is enabled. Disable it afterwards.".into()));
    }
    let new = NewKey {
        name: name.flatten(),
        expires_at: expires_at.flatten(),
        spend_limit: spend_limit.flatten(),
        limit_reset: limit_reset.flatten(),
        ..NewKey::default()
    };
    let mut edit = leader.begin().await?;
    check_room(&edit.db, &caller.tenant).await?;
    let issued = keys::create(&mut edit, &caller.tenant, &new).await?;
    edit.publish().await?.wait().await;
    Ok(found(201, &Created { data: card(&issued.info), key: &issued.key.0 }))
}

pub async fn change(leader: &Leader, caller: &Key, id: &str, settings: Settings) -> Result<Reply> {
    let mut edit = leader.begin().await?;
    // Or a management key could put off its own expiry.
    if manages(&sibling(&edit.db, caller, id).await?) {
        return Err(Error::Forbidden(
            "Only the operator can change a management key. You can revoke it.".into(),
        ));
    }
    let key = keys::change(&mut edit, id, &settings.into()).await?;
    edit.publish().await?.wait().await;
    Ok(own(&key))
}

pub async fn revoke(leader: &Leader, caller: &Key, id: &str) -> Result<Reply> {
    let mut edit = leader.begin().await?;
    sibling(&edit.db, caller, id).await?;
    keys::revoke(&mut edit, id).await?;
    edit.publish().await?.wait().await;
    Ok(found(200, &json!({"deleted": true})))
}

/// One of the caller's tenant's keys that is not revoked.
async fn sibling(db: &Client, caller: &Key, id: &str) -> Result<Key> {
    if id.starts_with(API_KEY_PREFIX) {
        return Err(Error::Invalid(
            "That is a key itself. Give its `hash`, which GET /v1/keys shows.".into(),
        ));
    }
    let key = keys::select(db, "AND id = $2 AND revoked_at IS NULL", &[&caller.tenant, &id]).await?.pop();
    key.ok_or_else(|| Error::NotFound("key", id.to_owned()))
}

async fn check_room(db: &Client, tenant: &str) -> Result<()> {
    let count = "SELECT count(*) FILTER (WHERE revoked_at IS NULL),
                        count(*) FILTER (WHERE created_at > now() - interval '1 day') FROM keys WHERE tenant = $1";
    let row = db.query_one(count, &[&tenant]).await?;
    if row.try_get::<_, i64>(0)? >= MAX_KEYS {
        Err(Error::Conflict(format!("An account has at most {MAX_KEYS} keys. Revoke one first.")))
    } else if row.try_get::<_, i64>(1)? >= MAX_NEW_KEYS_A_DAY {
        Err(Error::Conflict(format!("An account gets at most {MAX_NEW_KEYS_A_DAY} new keys in 24 hours.")))
    } else {
        Ok(())
    }
}
