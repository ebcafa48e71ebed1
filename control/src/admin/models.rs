//! Routes for models and their prices. A slash in a model's name is written `%2F`.

use axum::Json;
use saltgate_admin::{Changed, Model, ModelChange, NewModel, NewPrices, Page, PageQuery};
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Body, Named, Options},
    leader::{Found, Reply},
};
use crate::registry::{models, prices, tokenizers};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_models, create_model))
        .routes(routes!(get_model, change_model, delete_model))
        .routes(routes!(set_prices))
}

/// List models, private ones included.
#[utoipa::path(get, path = "/models", params(PageQuery), responses((status = 200, body = Page<Model>)))]
async fn list_models(leader: Leader, Options(query): Options<PageQuery>) -> Found<Page<Model>> {
    let db = leader.term.read().await?;
    Ok(Json(models::list(&db, &query.try_into()?).await?))
}

/// Load a model's tokenizer, and offer the model.
#[utoipa::path(post, path = "/models", request_body = NewModel,
    responses((status = 200, body = Changed<Model>)))]
async fn create_model(leader: Leader, Body(new): Body<NewModel>) -> Reply<Model> {
    let tokenizer = tokenizers::load(&new.tokenizer).await?;
    let mut edit = leader.begin().await?;
    let model = models::create(&mut edit, &new, &tokenizer).await?;
    edit.commit(model).await
}

/// Show a model, with its past and future prices.
#[utoipa::path(get, path = "/models/{name}", responses((status = 200, body = Model)))]
async fn get_model(leader: Leader, Named(name): Named) -> Found<Model> {
    let db = leader.term.read().await?;
    Ok(Json(models::get(&db, &name).await?))
}

/// Change a model.
#[utoipa::path(patch, path = "/models/{name}", request_body = ModelChange,
    responses((status = 200, body = Changed<Model>)))]
async fn change_model(leader: Leader, Named(name): Named, Body(change): Body<ModelChange>) -> Reply<Model> {
    let tokenizer = match &change.tokenizer {
        Some(source) => Some(tokenizers::load(source).await?),
        None => None,
    };
    let mut edit = leader.begin().await?;
    let model = models::change(&mut edit, &name, &change, tokenizer.as_ref()).await?;
    edit.commit(model).await
}

/// Stop offering a model. Its usage stays in the journal.
#[utoipa::path(delete, path = "/models/{name}", responses((status = 200, body = Changed<Model>)))]
async fn delete_model(leader: Leader, Named(name): Named) -> Reply<Model> {
    let mut edit = leader.begin().await?;
    let model = models::delete(&mut edit, &name).await?;
    edit.commit(model).await
}

/// Set prices, from now or from a later instant.
#[utoipa::path(post, path = "/models/{name}/prices", request_body = NewPrices,
    responses((status = 200, body = Changed<Model>)))]
async fn set_prices(leader: Leader, Named(name): Named, Body(new): Body<NewPrices>) -> Reply<Model> {
    let mut edit = leader.begin().await?;
    let model = prices::set(&mut edit, &name, &new).await?;
    edit.commit(model).await
}
