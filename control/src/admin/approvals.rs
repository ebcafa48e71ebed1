//! Routes for proposals, and the way in which any other route comes to make one.

use std::collections::HashSet;

use axum::Json;
use saltgate_admin::{Changed, Page, Proposal, ProposalQuery, file::Plan};
use utoipa_axum::routes;

use super::{
    Failure, Leader, Routes,
    extract::{Named, Options},
    leader::{Change, Found, Reply},
};
use crate::{
    changes::{Operation, Prepared, proposals},
    registry,
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_proposals))
        .routes(routes!(get_proposal))
        .routes(routes!(approve))
        .routes(routes!(reject))
}

impl Leader {
    /// The change, made and not yet committed, whether or not it needs approval.
    pub(super) async fn rehearse(&self, operation: &Operation) -> Result<(Change, Plan), Failure> {
        let (prepared, mut edit) = (self.prepare(operation).await?, self.begin().await?);
        let plan = operation.perform(&mut edit, &prepared, self.policy).await?;
        Ok((edit, plan))
    }

    /// The same, unless it needs approval. Then it becomes a proposal, which the failure names.
    pub(super) async fn make(&self, operation: Operation) -> Result<(Change, Plan), Failure> {
        let (edit, plan) = self.rehearse(&operation).await?;
        if !plan.needs_approval {
            return Ok((edit, plan));
        }
        drop(edit);
        let edit = self.begin().await?;
        let id = proposals::file(&edit, &operation, &plan).await?;
        edit.publish().await?;
        Err(Failure::proposed(id))
    }

    async fn prepare(&self, operation: &Operation) -> registry::Result<Prepared> {
        operation.prepare(&self.term, self.ready_pools().await).await
    }

    pub(super) async fn ready_pools(&self) -> HashSet<String> {
        let engines = self.hub.proxies().await.into_iter().flat_map(|proxy| proxy.engines);
        engines.filter(|engine| engine.ready).map(|engine| engine.pool.to_string()).collect()
    }
}

/// List proposals, oldest first.
#[utoipa::path(get, path = "/proposals", params(ProposalQuery), responses((status = 200, body = Page<Proposal>)))]
async fn list_proposals(leader: Leader, Options(query): Options<ProposalQuery>) -> Found<Page<Proposal>> {
    Ok(Json(proposals::list(&*leader.term.read().await?, query).await?))
}

/// Show what a proposal would change.
#[utoipa::path(get, path = "/proposals/{id}", responses((status = 200, body = Proposal)))]
async fn get_proposal(leader: Leader, Named(id): Named<i64>) -> Found<Proposal> {
    Ok(Json(proposals::get(&*leader.term.read().await?, id).await?))
}

/// Make another operator's change.
#[utoipa::path(post, path = "/proposals/{id}/approve", responses((status = 200, body = Changed<Proposal>)))]
async fn approve(leader: Leader, Named(id): Named<i64>) -> Reply<Proposal> {
    let operation = proposals::operation(&*leader.term.read().await?, id).await?;
    let (prepared, mut edit) = (leader.prepare(&operation).await?, leader.begin().await?);
    let proposal =
        proposals::approve(&mut edit, (id, leader.actor.role), &operation, &prepared, leader.policy).await?;
    edit.commit(proposal).await
}

/// Turn down a proposal, or withdraw your own.
#[utoipa::path(post, path = "/proposals/{id}/reject", responses((status = 200, body = Changed<Proposal>)))]
async fn reject(leader: Leader, Named(id): Named<i64>) -> Reply<Proposal> {
    let edit = leader.begin().await?;
    let proposal = proposals::reject(&edit, id, leader.actor.role).await?;
    edit.commit(proposal).await
}
