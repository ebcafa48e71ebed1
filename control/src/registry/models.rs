//! Models: what clients ask for by name.

use std::collections::BTreeSet;

use saltgate_admin::{Model, ModelChange, NewModel, Page, word};
use saltgate_core::catalog::{Class, Item, State};
use serde_json::json;
use tokio_postgres::types::{Json, ToSql};

use super::{
    Edit, Error, Paging, Result, adapters, check, dedication, items, pools, prices, read_word, revisions,
    tenants, tiers,
    tokenizers::{self, Loaded},
};
use crate::db::Client;

const DEFAULT_MAX_N: u32 = 128;
const DEFAULT_OUTPUT_TOKENS: u32 = 4096;
const DEFAULT_TEMPLATE_KWARG: &str = "enable_thinking";
/// For aliases and for template keys.
const MAX_NAMES: usize = 64;

pub(crate) async fn select(
    db: &Client,
    clauses: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Model>> {
    let rows = db
        .query(&format!("SELECT *, (SELECT class FROM pools WHERE id = pool) FROM models {clauses}"), values)
        .await?;
    let names = rows.iter().map(|row| row.try_get("name")).collect::<std::result::Result<Vec<_>, _>>()?;
    let mut prices = prices::of(db, &names).await?;
    let models = rows.iter().zip(names).map(|(row, name)| {
        let size = |column| row.try_get(column).map(i32::unsigned_abs);
        Ok(Model {
            name: name.to_owned(),
            aliases: row.try_get("aliases")?,
            pool: row.try_get("pool")?,
            class: read_word(row, "class")?,
            owner: row.try_get("owner")?,
            tokenizer: row.try_get("tokenizer_source")?,
            tokenizer_digest: row.try_get("tokenizer")?,
            context_tokens: size("context_tokens")?,
            max_output_tokens: size("max_output_tokens")?,
            default_output_tokens: size("default_output_tokens")?,
            max_n: size("max_n")?,
            vision: row.try_get("vision")?,
            suffix: row.try_get("suffix")?,
            template_kwargs: row.try_get("template_kwargs")?,
            prices: prices.remove(name).unwrap_or_default(),
            created_at: row.try_get("created_at")?,
            state: read_word(row, "state")?,
            killed: row.try_get("killed")?,
            deprecated_at: row.try_get("deprecated_at")?,
            sunset_at: row.try_get("sunset_at")?,
            tiers: row.try_get("tiers")?,
            tools: row.try_get("tools")?,
            reasoning: row.try_get("reasoning")?,
            revision: row.try_get::<_, Option<Json<_>>>("revision")?.map(|pin| pin.0),
            accepted_licence: row.try_get("accepted_licence")?,
            profiles: row.try_get::<_, Json<_>>("profiles")?.0,
        })
    });
    models.collect()
}

pub async fn get(db: &Client, name: &str) -> Result<Model> {
    select(db, "WHERE name = $1", &[&name]).await?.pop().ok_or_else(|| Error::NotFound("model", name.into()))
}

pub async fn list(db: &Client, paging: &Paging) -> Result<Page<Model>> {
    let clauses = "WHERE name > $1 ORDER BY name LIMIT $2";
    let models = select(db, clauses, &[&paging.after_name(), &paging.fetch()]).await?;
    Ok(paging.page(models, |model| model.name.clone()))
}

/// A live model without a revision, with the defaults filled in. It has no tokenizer and no price yet.
pub(super) fn draft(edit: &Edit, new: &NewModel) -> Model {
    let max_output_tokens = new.max_output_tokens.unwrap_or(new.context_tokens);
    let default_output = (new.context_tokens / 4).clamp(1, DEFAULT_OUTPUT_TOKENS).min(max_output_tokens);
    Model {
        name: new.name.clone(),
        aliases: new.aliases.clone(),
        pool: new.pool.clone(),
        class: Class::default(),
        owner: new.owner.clone(),
        tokenizer: String::new(),
        tokenizer_digest: String::new(),
        context_tokens: new.context_tokens,
        max_output_tokens,
        default_output_tokens: new.default_output_tokens.unwrap_or(default_output),
        max_n: new.max_n.unwrap_or(DEFAULT_MAX_N),
        vision: new.vision,
        suffix: new.suffix,
        template_kwargs: new.template_kwargs.clone().unwrap_or_else(|| vec![DEFAULT_TEMPLATE_KWARG.into()]),
        prices: Vec::new(),
        created_at: edit.timestamp(),
        state: State::Live,
        killed: false,
        deprecated_at: None,
        sunset_at: None,
        tiers: Vec::new(),
        tools: true,
        reasoning: false,
        revision: None,
        accepted_licence: None,
        profiles: Default::default(),
    }
}

pub async fn create(edit: &mut Edit, new: &NewModel, tokenizer: &Loaded) -> Result<Model> {
    if edit.db.query_opt("SELECT FROM models WHERE name = $1", &[&new.name]).await?.is_some() {
        return Err(Error::Conflict(format!("the model {:?} exists already", new.name)));
    }
    let model = draft(edit, new);
    write(edit, model, Some(tokenizer)).await?;
    prices::insert(edit, &new.name, &new.prices).await?;
    edit.audit("model.create", new.owner.as_deref(), &new.name, new).await?;
    announce(edit, &new.name).await
}

/// `tokenizer` is what the change's own field loaded.
pub async fn change(
    edit: &mut Edit,
    name: &str,
    change: &ModelChange,
    tokenizer: Option<&Loaded>,
) -> Result<Model> {
    let old = get(&edit.db, name).await?;
    let context_tokens = change.context_tokens.unwrap_or(old.context_tokens);
    let max_output_tokens = change.max_output_tokens.unwrap_or(old.max_output_tokens.min(context_tokens));
    let default_output = old.default_output_tokens.min(max_output_tokens);
    let model = Model {
        aliases: change.aliases.clone().unwrap_or(old.aliases),
        pool: change.pool.clone().unwrap_or(old.pool),
        owner: change.owner.clone().unwrap_or(old.owner),
        context_tokens,
        max_output_tokens,
        default_output_tokens: change.default_output_tokens.unwrap_or(default_output),
        max_n: change.max_n.unwrap_or(old.max_n),
        vision: change.vision.unwrap_or(old.vision),
        suffix: change.suffix.unwrap_or(old.suffix),
        template_kwargs: change.template_kwargs.clone().unwrap_or(old.template_kwargs),
        ..old
    };
    edit.audit("model.change", model.owner.as_deref(), name, change).await?;
    write(edit, model, tokenizer).await?;
    tokenizers::drop_unused(edit).await?;
    announce(edit, name).await
}

pub async fn delete(edit: &mut Edit, name: &str) -> Result<Model> {
    let model = get(&edit.db, name).await?;
    dedication::check_unlisted(&edit.db, name).await?;
    if let Some(adapter) = adapters::of_base(&edit.db, name).await?.first() {
        return Err(Error::Conflict(format!(
            "{name:?} is the base of the adapter {:?}; delete that first",
            adapter.name
        )));
    }
    edit.db.execute("DELETE FROM models WHERE name = $1", &[&name]).await?;
    tokenizers::drop_unused(edit).await?;
    edit.audit("model.delete", model.owner.as_deref(), name, &json!({})).await?;
    edit.items.push(Item::RemoveModel(name.into()));
    Ok(model)
}

pub(super) async fn announce(edit: &mut Edit, name: &str) -> Result<Model> {
    let model = get(&edit.db, name).await?;
    edit.items.extend(items::model_and_adapters(&edit.db, model.clone(), edit.now).await?);
    Ok(model)
}

/// Every change of a model ends here. It keeps its tokenizer unless one is given, or its revision brings another.
pub(super) async fn write(edit: &mut Edit, mut model: Model, tokenizer: Option<&Loaded>) -> Result<()> {
    check::nameable("name", &model.name)?;
    let pool = pools::get(&edit.db, &model.pool).await.map_err(Error::in_body)?;
    dedication::check_model(&model, &pool)?;
    if pool.class == Class::Embedding && model.revision.is_some() {
        return Err(Error::Invalid(
            "the gate does not check a model that embeds; give it no revision".into(),
        ));
    }
    adapters::check_base(&edit.db, &model).await?;
    revisions::check_model(&edit.db, &mut model).await?;
    if model.revision.is_some() && tokenizer.is_some() {
        return Err(Error::Invalid(
            "a model with a revision has that revision's tokenizer, and no other".into(),
        ));
    }
    let of_revision = revisions::new_tokenizer(&edit.db, &model, &pool).await?;
    if let Some(loaded) = tokenizer.or(of_revision.as_ref()) {
        tokenizers::store(edit, loaded).await?;
        (model.tokenizer, model.tokenizer_digest) = (loaded.source.clone(), loaded.digest.clone());
    }
    store(&edit.db, &model).await
}

async fn store(db: &Client, model: &Model) -> Result<()> {
    let context = check::size("context_tokens", model.context_tokens)?;
    let max_output = check::size("max_output_tokens", model.max_output_tokens)?;
    let default_output = check::size("default_output_tokens", model.default_output_tokens)?;
    let max_n = check::size("max_n", model.max_n)?;
    if default_output > max_output || max_output > context {
        return Err(Error::Invalid(format!(
            "default_output_tokens ({default_output}) may not exceed max_output_tokens ({max_output}), \
             nor that context_tokens ({context})"
        )));
    }
    check_names(db, model).await?;
    for tier in &model.tiers {
        tiers::get(db, tier).await.map_err(Error::in_body)?;
    }
    if let Some(owner) = &model.owner {
        tenants::status(db, owner).await.map_err(Error::in_body)?;
    }
    let columns = "aliases, pool, owner, tokenizer, context_tokens, max_output_tokens, default_output_tokens,
                   max_n, vision, suffix, template_kwargs, tokenizer_source, state, killed, deprecated_at,
                   sunset_at, tiers, tools, reasoning, revision, accepted_licence, profiles";
    let places = Vec::from_iter(columns.split(',').zip(2..).map(|(_, place)| format!("${place}"))).join(", ");
    let upsert = format!(
        "INSERT INTO models (name, {columns}) VALUES ($1, {places})
         ON CONFLICT (name) DO UPDATE SET ({columns}) = ({places})"
    );
    let Model { name, aliases, pool, owner, tokenizer_digest, vision, suffix, template_kwargs, .. } = model;
    let values: [&(dyn ToSql + Sync); _] = [
        name,
        aliases,
        pool,
        owner,
        tokenizer_digest,
        &context,
        &max_output,
        &default_output,
        &max_n,
        vision,
        suffix,
        template_kwargs,
        &model.tokenizer,
        &word(&model.state),
        &model.killed,
        &model.deprecated_at,
        &model.sunset_at,
        &model.tiers,
        &model.tools,
        &model.reasoning,
        &model.revision.as_ref().map(Json),
        &model.accepted_licence,
        &Json(&model.profiles),
    ];
    db.execute(&upsert, &values).await?;
    Ok(())
}

/// Names and aliases share one namespace.
async fn check_names(db: &Client, model: &Model) -> Result<()> {
    for (field, names) in [("aliases", &model.aliases), ("template_kwargs", &model.template_kwargs)] {
        if names.len() > MAX_NAMES {
            return Err(Error::Invalid(format!("{field} holds at most {MAX_NAMES} names")));
        }
        names.iter().try_for_each(|name| check::nameable(&format!("each of {field}"), name))?;
    }
    let mut names = BTreeSet::from([&model.name]);
    if let Some(repeat) = model.aliases.iter().find(|alias| !names.insert(alias)) {
        return Err(Error::Invalid(format!("{repeat:?} is given twice among the name and the aliases")));
    }
    check_free(db, &Vec::from_iter(names), Some(&model.name)).await
}

/// No adapter, and no model but `own`, has any of these as its name or as an alias.
pub(super) async fn check_free(db: &Client, names: &[&String], own: Option<&str>) -> Result<()> {
    let select = "SELECT 'model', name, taken FROM models, unnest(aliases || name) AS taken
                  WHERE name IS DISTINCT FROM $1 AND taken = ANY($2)
                  UNION ALL SELECT 'adapter', name, name FROM adapters WHERE name = ANY($2) LIMIT 1";
    let Some(row) = db.query_opt(select, &[&own, &names]).await? else { return Ok(()) };
    let (kind, other, taken): (&str, &str, &str) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    Err(Error::Conflict(format!("{taken:?} already names the {kind} {other:?}")))
}
