//! Credits and corrections. Each is one transaction with its audit row, and is idempotent on an id that
//! is unique within its tenant.

mod entries;
mod movement;
mod terms;

pub use entries::entries;
use saltgate_admin::{NewCredit, NewPayout, NewRefund, NewResolution, NewReversal, NewWriteOff, Receipt};
use saltgate_core::{ids::TenantId, usage::Tokens};

use self::movement::{Ask, Movement};
use crate::{db, grants::Funds, leadership::Term};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The id is taken by something else, or the books do not allow it.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Db(#[from] db::Error),
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Db(error.into())
    }
}

#[derive(Debug)]
pub struct Moved {
    pub receipt: Receipt,
    /// To publish. Empty when nothing changed.
    pub funds: Vec<Funds>,
}

/// Adds money. It pays off arrears first.
pub async fn credit(term: &Term, actor: &str, tenant: &TenantId, new: &NewCredit) -> Result<Moved, Error> {
    let ask = Ask::Credit(new.amount);
    Movement { actor, tenant, id: &new.id, reason: new.reason.as_deref(), ask }.make(term).await
}

/// Gives back all that a request has cost. Nothing is charged for it afterwards.
pub async fn refund(term: &Term, actor: &str, tenant: &TenantId, new: &NewRefund) -> Result<Moved, Error> {
    let ask = Ask::Refund(new.request_id);
    Movement { actor, tenant, id: &new.id, reason: Some(&new.reason), ask }.make(term).await
}

/// Takes back a whole credit. What the balance does not cover becomes arrears.
pub async fn reverse(term: &Term, actor: &str, tenant: &TenantId, new: &NewReversal) -> Result<Moved, Error> {
    let ask = Ask::Reversal(&new.credit_id);
    Movement { actor, tenant, id: &new.id, reason: Some(&new.reason), ask }.make(term).await
}

/// Takes money out of the balance, never more than is there.
pub async fn pay_out(term: &Term, actor: &str, tenant: &TenantId, new: &NewPayout) -> Result<Moved, Error> {
    let ask = Ask::Payout(new.amount);
    Movement { actor, tenant, id: &new.id, reason: Some(&new.reason), ask }.make(term).await
}

/// Forgives arrears, never more than are owed.
pub async fn write_off(
    term: &Term,
    actor: &str,
    tenant: &TenantId,
    new: &NewWriteOff,
) -> Result<Moved, Error> {
    let ask = Ask::WriteOff(new.amount);
    Movement { actor, tenant, id: &new.id, reason: Some(&new.reason), ask }.make(term).await
}

/// Makes a quarantined request cost these counts at its stamped prices.
pub async fn resolve(
    term: &Term,
    actor: &str,
    tenant: &TenantId,
    new: &NewResolution,
) -> Result<Moved, Error> {
    let tokens =
        Tokens { prompt: new.prompt_tokens, cached: new.cached_tokens, completion: new.completion_tokens };
    let ask = Ask::Resolution(new.request_id, tokens);
    Movement { actor, tenant, id: &new.id, reason: Some(&new.reason), ask }.make(term).await
}
