//! How a change gets from a handler to Postgres, and then to the proxies.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use saltgate_admin::Changed;
use serde::Serialize;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Failure;
use crate::{db, leadership::Term, registry::Edit, sync::Hub};

/// What the admin API needs of a leadership term.
#[derive(Clone)]
pub struct Leader {
    pub(super) term: Term,
    pub(super) hub: Hub,
    turn: Arc<Mutex<()>>,
}

impl Leader {
    pub fn new(term: Term, hub: Hub) -> Self {
        Self { term, hub, turn: Arc::default() }
    }

    /// Held from before a change is written until it is published, so proxies hear of changes in
    /// the order of their commits.
    pub(super) async fn turn(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }

    pub(super) async fn begin(&self) -> Result<Change, db::Error> {
        let turn = self.turn().await;
        let edit = Edit { db: self.term.write().await?, now: self.term.now(), items: vec![], funds: vec![] };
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
        let Edit { db, items, funds, .. } = self.edit;
        // A commit whose answer is lost ends the term, and the next leader loads what was stored.
        db.commit().await?;
        let confirmation = self.hub.publish(items, funds);
        drop(self.turn);
        Ok(Applied::new(value, confirmation.wait().await))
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
