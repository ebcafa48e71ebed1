//! Routes for models, their prices and their lifecycle. A slash in a model's name is written `%2F`.

use axum::Json;
use saltgate_admin::{
    Changed, Evidence, GateRun, LifecycleChange, Model, ModelChange, NewModel, NewPrices, Page, PageQuery,
};
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Body, Named, Options},
    leader::{Found, Reply},
};
use crate::{
    changes::Operation,
    registry::{aliases, gate_runs, models},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_models, create_model))
        .routes(routes!(get_model, change_model, delete_model))
        .routes(routes!(set_prices))
        .routes(routes!(change_lifecycle))
        .routes(routes!(roll_back))
        .routes(routes!(list_gate_runs, add_gate_run))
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
    let name = new.name.clone();
    make(&leader, &name, Operation::CreateModel(new)).await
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
    make(&leader, &name, Operation::ChangeModel(name.clone(), change)).await
}

/// Stop offering a model. Its usage stays in the journal.
#[utoipa::path(delete, path = "/models/{name}", responses((status = 200, body = Changed<Model>)))]
async fn delete_model(leader: Leader, Named(name): Named) -> Reply<Model> {
    let model = models::get(&*leader.term.read().await?, &name).await?;
    leader.make(Operation::DeleteModel(name)).await?.0.commit(model).await
}

/// Set prices, from now or from a later instant.
#[utoipa::path(post, path = "/models/{name}/prices", request_body = NewPrices,
    responses((status = 200, body = Changed<Model>)))]
async fn set_prices(leader: Leader, Named(name): Named, Body(new): Body<NewPrices>) -> Reply<Model> {
    make(&leader, &name, Operation::SetPrices(name.clone(), new)).await
}

/// Promote, deprecate or retire a model, work its kill switch, or move an alias to it.
#[utoipa::path(post, path = "/models/{name}/lifecycle", request_body = LifecycleChange,
    responses((status = 200, body = Changed<Model>)))]
async fn change_lifecycle(
    leader: Leader,
    Named(name): Named,
    Body(change): Body<LifecycleChange>,
) -> Reply<Model> {
    make(&leader, &name, Operation::ChangeLifecycle(name.clone(), change)).await
}

/// Undo an alias's last move. It returns to what was approved before, and so needs no approval.
#[utoipa::path(post, path = "/aliases/{alias}/rollback", responses((status = 200, body = Changed<Model>)))]
async fn roll_back(leader: Leader, Named(alias): Named) -> Reply<Model> {
    let (ready_pools, mut edit) = (leader.ready_pools().await, leader.begin().await?);
    let model = aliases::roll_back(&mut edit, &alias, &ready_pools).await?;
    edit.commit(model).await
}

/// List a model's runs of the onboarding gate, oldest first.
#[utoipa::path(get, path = "/models/{name}/gate-runs", params(PageQuery), responses((status = 200, body = Page<GateRun>)))]
async fn list_gate_runs(
    leader: Leader,
    Named(name): Named,
    Options(query): Options<PageQuery>,
) -> Found<Page<GateRun>> {
    Ok(Json(gate_runs::list(&*leader.term.read().await?, &name, &query.try_into()?).await?))
}

/// Store the evidence of a run, passed or failed.
#[utoipa::path(post, path = "/models/{name}/gate-runs", request_body = Evidence,
    responses((status = 200, body = Changed<GateRun>)))]
async fn add_gate_run(leader: Leader, Named(name): Named, Body(evidence): Body<Evidence>) -> Reply<GateRun> {
    let mut edit = leader.begin().await?;
    let run = gate_runs::add(&mut edit, &name, &evidence).await?;
    edit.commit(run).await
}

async fn make(leader: &Leader, name: &str, operation: Operation) -> Reply<Model> {
    let (edit, _) = leader.make(operation).await?;
    let model = models::get(&edit.db, name).await?;
    edit.commit(model).await
}
