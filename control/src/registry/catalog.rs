//! The registry's pools, models and adapters as one document, and the changes that make it match one.

mod apply;

use jiff::Timestamp;
use saltgate_admin::{
    Model, Pool,
    file::{self, Capability, Catalog, ScheduledPrices},
};

pub use self::apply::{apply, tokenizers_to_load};
use super::{Result, adapters, models, pools};
use crate::db::Client;

/// Every field is given. Past prices and the gate's evidence are history, and stay out.
pub async fn export(db: &Client, now: Timestamp) -> Result<Catalog> {
    let (pools, models) = (pools::select(db, "", &[]).await?, models::select(db, "", &[]).await?);
    let adapters = adapters::select(db, "", &[]).await?.into_iter().map(|adapter| {
        (
            adapter.name,
            file::Adapter { tenant: adapter.tenant, base: adapter.base, revision: adapter.revision },
        )
    });
    Ok(Catalog {
        format: file::FORMAT,
        pools: pools.into_iter().map(|stored| (stored.id.clone(), pool(stored))).collect(),
        models: models.into_iter().map(|stored| (stored.name.clone(), model(stored, now))).collect(),
        adapters: adapters.collect(),
    })
}

fn pool(pool: Pool) -> file::Pool {
    let is_static = pool.sizing().is_none();
    file::Pool {
        class: pool.class,
        hardware: pool.hardware,
        local: pool.local,
        owner: pool.owner,
        models: pool.models,
        max_replicas: pool.max_replicas,
        metrics_port: pool.metrics_port,
        engines: is_static.then(|| pool.engines.into_iter().map(|engine| engine.url).collect()),
        max_waiting: Some(pool.max_waiting),
        max_kv_percent: Some(pool.max_kv_percent),
    }
}

fn model(model: Model, now: Timestamp) -> file::Model {
    let capabilities = [
        (Capability::Tools, model.tools),
        (Capability::Reasoning, model.reasoning),
        (Capability::Vision, model.vision),
        (Capability::Suffix, model.suffix),
    ];
    let later = model.prices.iter().filter(|dated| dated.effective_at > now);
    file::Model {
        price: model.prices_at(now).map(Into::into),
        scheduled_prices: later
            .map(|dated| ScheduledPrices { from: dated.effective_at, price: dated.prices.into() })
            .collect(),
        pool: model.pool,
        tokenizer: model.revision.is_none().then_some(model.tokenizer),
        revision: model.revision,
        accept_licence: model.accepted_licence,
        state: Some(model.state),
        sunset_at: model.sunset_at,
        killed: Some(model.killed),
        aliases: Some(model.aliases),
        owner: model.owner,
        tiers: Some(model.tiers).filter(|tiers| !tiers.is_empty()),
        capabilities: capabilities
            .into_iter()
            .filter_map(|(capability, has)| has.then_some(capability))
            .collect(),
        context_tokens: Some(model.context_tokens),
        max_output_tokens: Some(model.max_output_tokens),
        default_output_tokens: Some(model.default_output_tokens),
        max_n: Some(model.max_n),
        template_kwargs: Some(model.template_kwargs),
        profiles: model.profiles,
    }
}
