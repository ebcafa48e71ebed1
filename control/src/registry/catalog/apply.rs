//! Makes the registry match a catalog, within one edit.

use std::collections::{BTreeSet, HashMap};

use saltgate_admin::{
    LifecycleChange, NewAdapter, NewEngine, NewModel, NewPool, NewPrices, PoolChange, Prices,
    file::{self, Apply, Capability, Catalog},
};
use saltgate_core::{
    catalog::{Class, State},
    revision::Digest,
    time::UnixMs,
};

use super::export;
use crate::{
    db::Sql,
    registry::{
        Edit, Error, Result, adapters, engines, lifecycle, models, pools, prices, revisions, scaling,
        tokenizers::{self, Loaded},
    },
};

/// The sources that `wanted` gives a model and `current` does not. The others keep what they loaded then.
pub fn tokenizers_to_load<'a>(wanted: &'a Catalog, current: &Catalog) -> BTreeSet<&'a str> {
    let is_new = |(name, model): &(&String, &file::Model)| {
        current.models.get(*name).is_none_or(|old| old.tokenizer != model.tokenizer)
    };
    wanted.models.iter().filter(is_new).filter_map(|(_, model)| model.tokenizer.as_deref()).collect()
}

pub async fn apply(
    edit: &mut Edit,
    Apply { catalog, prune, .. }: &Apply,
    loaded: &HashMap<String, Loaded>,
) -> Result<()> {
    if catalog.format != file::FORMAT {
        return Err(Error::Invalid(format!(
            "the catalog has format {}, and this saltgate reads {}",
            catalog.format,
            file::FORMAT
        )));
    }
    let old = export(&edit.db, edit.timestamp()).await?;
    for (name, adapter) in &old.adapters {
        if catalog.adapters.get(name).map_or(*prune, |wanted| identity(wanted) != identity(adapter)) {
            adapters::delete(edit, name).await?;
        }
    }
    // Before any model, which may take an alias or a pool that one of these gives up.
    let dropped =
        Vec::from_iter(old.models.keys().filter(|name| *prune && !catalog.models.contains_key(*name)));
    let renamed = catalog.models.iter().filter(|(_, model)| model.aliases.is_some()).map(|(name, _)| name);
    let renamed = Vec::from_iter(renamed.chain(dropped.iter().copied()));
    edit.db.execute("UPDATE models SET aliases = '{}' WHERE name = ANY($1)", &[&renamed]).await?;

    for (id, pool) in &catalog.pools {
        lay_pool(edit, id, pool, old.pools.get(id)).await.map_err(|error| error.within("pool", id))?;
    }
    for (name, model) in &catalog.models {
        put_model(edit, name, model, loaded).await.map_err(|error| error.within("model", name))?;
    }
    for (name, model) in old.models.iter().filter(|(name, _)| !catalog.models.contains_key(*name) && !*prune)
    {
        // Its pool's hardware may have changed, and with that its tokenizer.
        if model.revision.is_some() && catalog.pools.contains_key(&model.pool) {
            let model = models::get(&edit.db, name).await?;
            models::write(edit, model, None).await.map_err(|error| error.within("model", name))?;
            models::announce(edit, name).await?;
        }
    }
    for (id, pool) in &catalog.pools {
        settle_pool(edit, id, pool).await.map_err(|error| error.within("pool", id))?;
    }
    for (name, adapter) in &catalog.adapters {
        if old.adapters.get(name).map(identity) != Some(identity(adapter)) {
            let file::Adapter { tenant, base, revision } = adapter.clone();
            let new = NewAdapter { name: name.clone(), tenant, base, revision };
            adapters::create(edit, new).await.map_err(|error| error.within("adapter", name))?;
        }
    }
    let dropped_pools =
        Vec::from_iter(old.pools.keys().filter(|id| *prune && !catalog.pools.contains_key(*id)));
    edit.db.execute("UPDATE pools SET models = '{}' WHERE id = ANY($1)", &[&dropped_pools]).await?;
    for name in dropped {
        models::delete(edit, name).await?;
    }
    for id in dropped_pools {
        pools::delete(edit, id).await?;
    }
    tokenizers::drop_unused(edit).await
}

fn identity(adapter: &file::Adapter) -> (&str, &str, &Digest, &str) {
    (&adapter.tenant, &adapter.base, &adapter.revision.digest, &adapter.revision.mirror)
}

/// What a pool's models need of it.
async fn lay_pool(edit: &mut Edit, id: &str, pool: &file::Pool, old: Option<&file::Pool>) -> Result<()> {
    if pool.local.is_some() && (pool.engines.is_some() || pool.hardware.is_none()) {
        return Err(Error::Invalid("a local pool needs `hardware`, and lists no engines".into()));
    }
    pool.hardware.as_deref().map(revisions::check_hardware).transpose()?;
    if old.is_some_and(|old| old.class != pool.class) {
        return Err(Error::Invalid("a pool's class never changes; give the new pool another id".into()));
    } else if pool.class == Class::Embedding && pool.hardware.is_some() {
        return Err(Error::Invalid(
            "saltgate launches no engine that embeds; list them under `engines`".into(),
        ));
    } else if old.is_none() {
        pools::create(edit, &NewPool { id: id.to_owned(), class: pool.class, ..NewPool::default() }).await?;
    }
    edit.db.execute("UPDATE pools SET hardware = $2 WHERE id = $1", &[&id, &pool.hardware]).await?;
    scaling::set_local(edit, id, pool.local).await?;
    if old.is_some_and(|old| old.owner.is_some() && old.owner != pool.owner) {
        let shared = PoolChange { owner: Some(None), models: Some(Vec::new()), ..PoolChange::default() };
        pools::change(edit, id, &shared).await?;
    }
    Ok(())
}

/// What needs the models.
async fn settle_pool(edit: &mut Edit, id: &str, wanted: &file::Pool) -> Result<()> {
    let pool = pools::get(&edit.db, id).await?;
    let models = Vec::from_iter(BTreeSet::from_iter(wanted.models.iter().cloned()));
    let change = PoolChange {
        owner: (wanted.owner != pool.owner).then(|| wanted.owner.clone()),
        models: (models != pool.models || wanted.owner != pool.owner).then_some(models),
        max_replicas: (wanted.max_replicas != pool.max_replicas).then_some(wanted.max_replicas),
        metrics_port: (wanted.metrics_port != pool.metrics_port).then_some(wanted.metrics_port),
        max_waiting: wanted.max_waiting.filter(|&most| most != pool.max_waiting),
        max_kv_percent: wanted.max_kv_percent.filter(|&most| most != pool.max_kv_percent),
        kv_tokens: None,
    };
    if change != PoolChange::default() {
        pools::change(edit, id, &change).await?;
    }
    let Some(urls) = &wanted.engines else { return Ok(()) };
    scaling::refuse_claimed(&pool)?;
    let wanted = urls.iter().map(|url| engines::origin(url)).collect::<Result<BTreeSet<_>>>()?;
    let present = BTreeSet::from_iter(pool.engines.into_iter().map(|engine| engine.url));
    for url in wanted.difference(&present) {
        engines::add(edit, id, &NewEngine { url: url.clone() }).await?;
    }
    for url in present.difference(&wanted) {
        engines::remove(edit, id, url).await?;
    }
    Ok(())
}

async fn put_model(
    edit: &mut Edit,
    name: &str,
    wanted: &file::Model,
    loaded: &HashMap<String, Loaded>,
) -> Result<()> {
    let invalid = |message: &str| Error::Invalid(message.to_owned());
    if wanted.revision.is_some() == wanted.tokenizer.is_some() {
        return Err(invalid(
            "give either `revision`, or `tokenizer` for weights that saltgate does not manage",
        ));
    } else if wanted.tiers.as_ref().is_some_and(Vec::is_empty) {
        return Err(invalid("an empty `tiers` would shut everyone out; leave it out for all tiers"));
    }
    let has = |capability| wanted.capabilities.contains(&capability);
    let context_tokens =
        wanted.context_tokens.or(wanted.profiles.values().map(|profile| profile.max_model_len).min());
    let new = NewModel {
        name: name.to_owned(),
        pool: wanted.pool.clone(),
        context_tokens: context_tokens.ok_or_else(|| invalid("it needs a profile, or `contextTokens`"))?,
        owner: wanted.owner.clone(),
        max_output_tokens: wanted.max_output_tokens,
        default_output_tokens: wanted.default_output_tokens,
        max_n: wanted.max_n,
        vision: has(Capability::Vision),
        suffix: has(Capability::Suffix),
        template_kwargs: wanted.template_kwargs.clone(),
        ..NewModel::default()
    };
    let mut model = saltgate_admin::Model {
        state: State::Staging,
        tiers: wanted.tiers.clone().unwrap_or_default(),
        tools: has(Capability::Tools),
        reasoning: has(Capability::Reasoning),
        revision: wanted.revision.clone(),
        accepted_licence: wanted.accept_licence.clone(),
        profiles: wanted.profiles.clone(),
        ..models::draft(edit, &new)
    };
    if let Some(old) = models::select(&edit.db, "WHERE name = $1", &[&name]).await?.pop() {
        if old.revision.is_some() && model.revision.is_none() {
            return Err(invalid("it has a revision, and would escape the gate without one"));
        }
        (model.state, model.killed, model.aliases, model.prices) =
            (old.state, old.killed, old.aliases, old.prices);
        (model.deprecated_at, model.sunset_at) = (old.deprecated_at, old.sunset_at);
        (model.tokenizer, model.tokenizer_digest) = (old.tokenizer, old.tokenizer_digest);
    }
    model.aliases = wanted.aliases.clone().unwrap_or(model.aliases);
    // A file that gives the state says all there is to say about a sunset.
    let sunset_at = wanted.sunset_at.map(Some).or(wanted.state.map(|_| None));
    let change = LifecycleChange {
        state: wanted.state,
        killed: wanted.killed,
        sunset_at,
        ..LifecycleChange::default()
    };
    lifecycle::advance(&mut model, &change, edit.timestamp())?;

    let source = wanted.tokenizer.as_ref().filter(|&source| *source != model.tokenizer);
    let raced = || Error::Conflict("its tokenizer has just been changed; apply again".into());
    let tokenizer = source.map(|source| loaded.get(source).ok_or_else(raced)).transpose()?;
    check_schedule(edit, wanted, &model)?;
    let in_force = model.prices_at(edit.timestamp());
    models::write(edit, model, tokenizer).await?;
    put_prices(edit, name, wanted, in_force).await?;
    models::announce(edit, name).await.map(drop)
}

fn check_schedule(edit: &Edit, wanted: &file::Model, model: &saltgate_admin::Model) -> Result<()> {
    let schedule = &wanted.scheduled_prices;
    if !schedule.is_sorted_by(|a, b| UnixMs::from(a.from) < UnixMs::from(b.from)) {
        return Err(Error::Invalid("each of scheduledPrices starts later than the one before it".into()));
    }
    let is_new = |price: file::Prices| model.prices.iter().all(|dated| dated.prices != price.into());
    match schedule.iter().rfind(|dated| UnixMs::from(dated.from) <= edit.now) {
        Some(past) if wanted.price.is_some_and(|price| is_new(price) && price != past.price) => {
            Err(Error::Invalid(format!(
                "`price` would never apply, since the scheduled price of {} has begun; take out one of the two",
                past.from
            )))
        }
        _ => Ok(()),
    }
}

/// A scheduled price whose time has come is the price, so a file stays true as it ages.
async fn put_prices(edit: &Edit, name: &str, wanted: &file::Model, in_force: Option<Prices>) -> Result<()> {
    let (past, later): (Vec<_>, Vec<_>) =
        wanted.scheduled_prices.iter().partition(|dated| UnixMs::from(dated.from) <= edit.now);
    let now = past.last().map(|dated: &&file::ScheduledPrices| dated.price).or(wanted.price);
    let now = now.filter(|&price| Some(price.into()) != in_force).map(|price| (None, price));
    edit.db
        .execute("DELETE FROM prices WHERE model = $1 AND effective_at > $2", &[&name, &Sql(edit.now)])
        .await?;
    for (effective_at, price) in
        now.into_iter().chain(later.iter().map(|dated| (Some(dated.from), dated.price))).collect::<Vec<_>>()
    {
        let file::Prices { input, output, cached } = price;
        prices::insert(
            edit,
            name,
            &NewPrices { input, output, cached, effective_at, override_bounds: false },
        )
        .await?;
    }
    Ok(())
}
