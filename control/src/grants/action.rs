//! What the grants machine asks of its driver, and what it hears back.

use saltgate_core::{
    ids::{ProxyId, RunId, TenantId},
    inquiry::Inquiry,
    isolation::Finding,
    load::PoolLoad,
    sync::{Batch, Down, Envelope, Session},
    time::{Minute, UnixMs},
    usage::Record,
};

use super::Funds;

/// One run of a proxy, as the roster in Postgres has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub run: RunId,
    pub proxy: ProxyId,
    pub name: String,
    pub master_fingerprint: String,
    /// When its lease lapsed and its open requests were swept.
    pub lapsed_at: Option<UnixMs>,
}

/// Carry none of these out once the term may have ended.
pub enum Action {
    Welcome(Session),
    Send(Envelope<Down>),
    Close(Session),
    /// One at a time and in order, except that settlements may go ahead and share a transaction.
    /// A job that fails ends the term.
    Store(Job),
    /// For the machine that follows the load on pools.
    Loads(Session, Vec<PoolLoad>),
    /// For whoever waits for the errand of this number.
    Finding(u64, Finding),
    /// Answer with a [`Down::Reply`] of this number.
    Inquiry(Session, u64, Inquiry),
}

pub enum Job {
    Join(Member),
    Settle(Session, Batch),
    Checkpoint(RunId, Vec<Record>),
    /// Charge the run's last checkpoint, and mark it as lapsed.
    Sweep(RunId),
    Remove(RunId),
    /// What the journal shows of a minute, leaving out these runs.
    ReadMinute(Minute, Vec<RunId>),
}

/// A job that has been committed.
pub enum Done {
    Joined(RunId),
    Settled(Vec<(Session, Batch)>, Vec<Funds>),
    Swept(RunId, Vec<Funds>),
    /// Each tenant's requests and tokens on each run.
    Minute(Minute, Vec<(TenantId, RunId, u64, u64)>),
}
