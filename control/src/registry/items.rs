//! The registry as proxies are told it.

use saltgate_admin::{SIDECAR_PORT, Sizing};
use saltgate_core::{
    catalog::{Adapter, DatedPrices, Engine, Item, Key, Limits, Model, Pool, Tenant, Watermarks},
    key::KeyHash,
    money::Prices,
    time::UnixMs,
};
use tokio_postgres::{Row, types::ToSql};

use super::{Error, Result, adapters, keys::read_scopes, limits, models, pools, reservations};
use crate::{
    db::{self, Client, Sql},
    leadership::Term,
};

/// The whole catalog, each item after those that it names.
pub async fn load(term: &Term) -> std::result::Result<Vec<Item>, db::Error> {
    everything(&*term.snapshot().await?, term.now()).await.map_err(|error| match error {
        Error::Database(error) => error,
        other => db::Error::Corrupt(format!("a row that the registry cannot read: {other}")),
    })
}

async fn everything(db: &Client, now: UnixMs) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for row in db.query("SELECT digest, bundle FROM tokenizers", &[]).await? {
        items.push(Item::Tokenizer { digest: row.try_get(0)?, bundle: row.try_get::<_, &str>(1)?.into() });
    }
    for stored in pools::select(db, "", &[]).await? {
        items.push(pool(&stored)?);
    }
    for stored in models::select(db, "", &[]).await? {
        items.extend(model_and_adapters(db, stored, now).await?);
    }
    items.extend(tenants(db, "true", &[]).await?);
    items.extend(keys(db, "true", &[]).await?);
    Ok(items)
}

/// An engine that has leaked is left out, so each proxy proves it afresh when it is readmitted.
pub(super) fn pool(pool: &saltgate_admin::Pool) -> Result<Item> {
    let engines = pool
        .engines
        .iter()
        .filter(|engine| engine.leaked_at.is_none())
        .map(|engine| Engine { url: engine.url.clone(), draining: engine.draining });
    Ok(Item::Pool(Pool {
        id: pool.id.parse()?,
        engines: engines.collect(),
        owner: pool.owner.as_deref().map(str::parse).transpose()?,
        models: pool.models.clone(),
        watermarks: Watermarks {
            waiting: pool.max_waiting,
            kv_percent: pool.max_kv_percent,
            max_replicas: pool.sizing().map_or(pool.max_replicas, |Sizing { replicas, .. }| {
                (replicas.min < replicas.max).then_some(replicas.max)
            }),
        },
        metrics_port: pool.kubernetes.as_ref().map(|_| SIDECAR_PORT).or(pool.metrics_port),
        wake_wait_ms: pool
            .sizing()
            .filter(Sizing::wakes)
            .map(|sizing| sizing.scaling.wake_wait_seconds * 1_000),
        reservations: pool.reservations.iter().map(reservations::item).collect::<Result<_>>()?,
    }))
}

/// The tenants `t` that meet `condition` and are not closed.
pub(super) async fn tenants(
    db: &Client,
    condition: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Item>> {
    let select = format!(
        "SELECT t.id, t.status <> 'active' AS suspended, t.tier, r.priority, r.weight, t.padding, t.tester, {}
         FROM tenants t JOIN tiers r ON r.name = t.tier WHERE t.status <> 'closed' AND {condition}",
        limits::IN_FORCE
    );
    db.query(&select, values).await?.iter().map(tenant).collect()
}

fn tenant(row: &Row) -> Result<Item> {
    let saltgate_admin::Limits { rpm, tpm, streams, monthly_budget, max_context_tokens, max_n } =
        limits::read(row)?;
    Ok(Item::Tenant(Tenant {
        id: row.try_get::<_, Sql<_>>("id")?.0,
        suspended: row.try_get("suspended")?,
        tier: row.try_get::<_, &str>("tier")?.into(),
        priority: row.try_get("priority")?,
        weight: row.try_get("weight").map(i32::unsigned_abs)?,
        padding: row.try_get("padding")?,
        tester: row.try_get("tester")?,
        limits: Limits { rpm, tpm, streams, monthly_budget, max_context_tokens, max_n },
    }))
}

/// The keys `k` that meet `condition` and are not revoked. To a proxy, a disabled one has expired.
pub(super) async fn keys(
    db: &Client,
    condition: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Item>> {
    let select = format!(
        "SELECT k.id, k.hash, k.tenant, k.trust_group, g.generation, k.scopes, k.spend_limit,
                CASE WHEN k.disabled THEN 'epoch' ELSE k.expires_at END AS expires_at
         FROM keys k JOIN trust_groups g ON g.id = k.trust_group WHERE k.revoked_at IS NULL AND {condition}"
    );
    db.query(&select, values).await?.iter().map(key).collect()
}

fn key(row: &Row) -> Result<Item> {
    let hash = row.try_get::<_, &[u8]>("hash")?.try_into();
    let (scopes, more_scopes) = read_scopes(row)?.into_iter().partition(|scope| scope.is_basic());
    Ok(Item::Key(Key {
        id: row.try_get::<_, Sql<_>>("id")?.0,
        hash: KeyHash(hash.map_err(|_| db::Error::Corrupt("a key hash of the wrong length".into()))?),
        tenant: row.try_get::<_, Sql<_>>("tenant")?.0,
        trust_group: row.try_get::<_, Sql<_>>("trust_group")?.0,
        generation: row.try_get("generation").map(i32::unsigned_abs)?,
        scopes,
        more_scopes,
        expires_at: row.try_get::<_, Option<Sql<_>>>("expires_at")?.map(|at| at.0),
        spend_limit: row.try_get::<_, Option<Sql<_>>>("spend_limit")?.map(|limit| limit.0),
    }))
}

/// An adapter is its base under another name, for one tenant.
pub(super) async fn model_and_adapters(
    db: &Client,
    stored: saltgate_admin::Model,
    now: UnixMs,
) -> Result<Vec<Item>> {
    let (base, mut items) = (model(stored, now)?, Vec::new());
    for adapter in adapters::of_base(db, &base.name).await? {
        items.push(Item::Model(Model {
            name: adapter.name.into(),
            aliases: Vec::new(),
            owner: Some(adapter.tenant.parse()?),
            created_at: adapter.created_at.into(),
            adapter: Some(Adapter { base: base.name.clone(), path: adapter.revision.path() }),
            revision: Some(adapter.revision.digest),
            ..base.clone()
        }));
    }
    items.push(Item::Model(base));
    Ok(items)
}

fn model(model: saltgate_admin::Model, now: UnixMs) -> Result<Model> {
    let begun = model.prices.partition_point(|dated| UnixMs::from(dated.effective_at) <= now);
    let prices = model.prices[begun.saturating_sub(1)..].iter().map(|dated| DatedPrices {
        // The prices in force go undated, so that a proxy whose clock lags does not wait for them.
        effective_at: Some(dated.effective_at.into()).filter(|at| *at > now).unwrap_or_default(),
        prices: Prices {
            input: dated.prices.input,
            output: dated.prices.output,
            cached: dated.prices.cached,
        },
    });
    Ok(Model {
        prices: prices.collect(),
        name: model.name.into(),
        aliases: model.aliases,
        pool: model.pool.parse()?,
        owner: model.owner.map(|owner| owner.parse()).transpose()?,
        tokenizer: model.tokenizer_digest,
        context_tokens: model.context_tokens,
        max_output_tokens: model.max_output_tokens,
        default_output_tokens: model.default_output_tokens,
        max_n: model.max_n,
        vision: model.vision,
        suffix: model.suffix,
        template_kwargs: model.template_kwargs,
        created_at: model.created_at.into(),
        state: model.state,
        killed: model.killed,
        deprecated_at: model.deprecated_at.map(UnixMs::from),
        sunset_at: model.sunset_at.map(UnixMs::from),
        tiers: model.tiers,
        tools: model.tools,
        reasoning: model.reasoning,
        revision: model.revision.map(|pin| pin.digest),
        adapter: None,
        class: model.class,
    })
}
