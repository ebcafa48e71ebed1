//! How a change gets from a handler to Postgres, and then to the proxies.

use std::{
    collections::HashMap,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Instant,
};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use saltgate_admin::{Changed, FleetReport};
use serde::Serialize;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Failure, access::Actor};
use crate::{
    canary::Canary,
    config::Policy,
    db,
    leadership::Term,
    registry::Edit,
    sync::{Confirmation, Hub},
};

/// What the admin API needs of a leadership term.
#[derive(Clone)]
pub struct Leader {
    pub(crate) term: Term,
    pub(crate) hub: Hub,
    pub(crate) policy: Policy,
    pub(crate) canary: Arc<Canary>,
    /// Whose changes this copy makes.
    pub(super) actor: Actor,
    /// The latest report of each pool's controller, and when it came.
    pub(super) fleet_reports: Arc<parking_lot::Mutex<HashMap<String, (Instant, FleetReport)>>>,
    turn: Arc<Mutex<()>>,
}

impl Leader {
    pub(crate) fn new(term: Term, hub: Hub, policy: Policy) -> Self {
        let (canary, fleet_reports, turn) = Default::default();
        Self { term, hub, policy, canary, actor: Actor::root(), fleet_reports, turn }
    }

    /// For what control does by itself.
    pub(crate) fn acting_as(&self, name: &str) -> Self {
        Self { actor: Actor { name: name.to_owned(), ..Actor::root() }, ..self.clone() }
    }

    /// Held from before a change is written until it is published, so proxies hear of changes in
    /// the order of their commits.
    pub(super) async fn turn(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }

    pub(crate) async fn begin(&self) -> Result<Change, db::Error> {
        let turn = self.turn().await;
        let (db, actor) = (self.term.write().await?, self.actor.name.clone());
        let edit = Edit { db, now: self.term.now(), actor, approver: None, items: vec![], funds: vec![] };
        Ok(Change { edit, hub: self.hub.clone(), turn })
    }
}

pub struct Change {
    edit: Edit,
    hub: Hub,
    turn: OwnedMutexGuard<()>,
}

impl Change {
    /// Returns once every proxy has applied the change, or has had its time to.
    pub async fn commit<T>(self, value: T) -> Reply<T> {
        Ok(Applied::new(value, self.publish().await?.wait().await))
    }

    /// Returns once the change is stored and on its way.
    pub async fn publish(self) -> Result<Confirmation, db::Error> {
        let Self { edit: Edit { db, items, funds, .. }, hub, turn: _turn } = self;
        // A commit whose answer is lost ends the term, and the next leader loads what was stored.
        db.commit().await?;
        Ok(hub.publish(items, funds))
    }
}

impl Deref for Change {
    type Target = Edit;

    fn deref(&self) -> &Edit {
        &self.edit
    }
}

impl DerefMut for Change {
    fn deref_mut(&mut self) -> &mut Edit {
        &mut self.edit
    }
}

/// The answer to a change.
pub type Reply<T> = Result<Applied<T>, Failure>;
/// The answer to a read.
pub type Found<T> = Result<Json<T>, Failure>;

pub struct Applied<T> {
    pub changed: Changed<T>,
    pub complete: bool,
}

impl<T> Applied<T> {
    pub fn new(value: T, unconfirmed: Vec<String>) -> Self {
        Self { complete: unconfirmed.is_empty(), changed: Changed { value, unconfirmed } }
    }
}

impl<T: Serialize> IntoResponse for Applied<T> {
    fn into_response(self) -> Response {
        (if self.complete { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(self.changed))
            .into_response()
    }
}
