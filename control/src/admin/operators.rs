//! Routes for operators and their tokens. Taking access away never waits for approval.

use axum::Json;
use saltgate_admin::{
    Changed, Identity, NewOperator, NewToken, Operator, OperatorChange, Page, PageQuery, Role,
};
use utoipa_axum::routes;

use super::{
    Leader, Routes,
    extract::{Body, Named, Options},
    leader::{Change, Found, Reply},
};
use crate::{changes::Operation, registry::operators};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(identity))
        .routes(routes!(list_operators, create_operator))
        .routes(routes!(change_operator, remove_operator))
        .routes(routes!(add_token))
        .routes(routes!(revoke_token))
}

/// Show whose token this is.
#[utoipa::path(get, path = "/identity", responses((status = 200, body = Identity)))]
async fn identity(Leader { actor, policy, .. }: Leader) -> Json<Identity> {
    Json(Identity { name: actor.name, role: actor.role, single_operator: policy.single_operator })
}

/// List operators, removed ones included.
#[utoipa::path(get, path = "/operators", params(PageQuery), responses((status = 200, body = Page<Operator>)))]
async fn list_operators(leader: Leader, Options(query): Options<PageQuery>) -> Found<Page<Operator>> {
    Ok(Json(operators::list(&*leader.term.read().await?, &query.try_into()?).await?))
}

/// Add an operator, with a first token.
#[utoipa::path(post, path = "/operators", request_body = NewOperator, responses((status = 200, body = Changed<Operator>)))]
async fn create_operator(leader: Leader, Body(new): Body<NewOperator>) -> Reply<Operator> {
    let name = new.name.clone();
    commit(leader.make(Operation::CreateOperator(new)).await?.0, &name).await
}

/// Change an operator's role.
#[utoipa::path(patch, path = "/operators/{name}", request_body = OperatorChange, responses((status = 200, body = Changed<Operator>)))]
async fn change_operator(
    leader: Leader,
    Named(name): Named,
    Body(change): Body<OperatorChange>,
) -> Reply<Operator> {
    commit(leader.make(Operation::SetRole(name.clone(), change.role)).await?.0, &name).await
}

/// Remove an operator, and revoke their tokens.
#[utoipa::path(delete, path = "/operators/{name}", responses((status = 200, body = Changed<Operator>)))]
async fn remove_operator(leader: Leader, Named(name): Named) -> Reply<Operator> {
    let edit = leader.begin().await?;
    operators::remove(&edit, &name).await?;
    commit(edit, &name).await
}

/// Give an operator another token. Anyone may add one of their own.
#[utoipa::path(post, path = "/operators/{name}/tokens", request_body = NewToken, responses((status = 200, body = Changed<Operator>)))]
async fn add_token(leader: Leader, Named(name): Named, Body(new): Body<NewToken>) -> Reply<Operator> {
    if name != leader.actor.name {
        leader.actor.needs(Role::Admin)?;
        return commit(leader.make(Operation::AddToken(name.clone(), new.token_hash)).await?.0, &name).await;
    }
    let edit = leader.begin().await?;
    operators::add_token(&edit, &name, new.token_hash).await?;
    commit(edit, &name).await
}

/// Revoke a token. Anyone may revoke one of their own.
#[utoipa::path(delete, path = "/operators/{name}/tokens/{id}", responses((status = 200, body = Changed<Operator>)))]
async fn revoke_token(leader: Leader, Named((name, id)): Named<(String, String)>) -> Reply<Operator> {
    if name != leader.actor.name {
        leader.actor.needs(Role::Admin)?;
    }
    let edit = leader.begin().await?;
    operators::revoke_token(&edit, &name, &id).await?;
    commit(edit, &name).await
}

async fn commit(edit: Change, name: &str) -> Reply<Operator> {
    let operator = operators::get(&edit.db, name).await?;
    edit.commit(operator).await
}
