//! Carries out the grants machine's jobs in Postgres, one at a time.

use std::collections::VecDeque;

use saltgate_core::{
    sync::{Batch, Session},
    usage::Record,
};
use tokio::sync::mpsc;

use super::Hub;
use crate::{
    db,
    grants::{Done, Job},
    journal,
    leadership::Term,
    store::roster,
};

/// Batches share a transaction up to about this many records.
const TRANSACTION_RECORDS: usize = 10_000;

pub(super) async fn run(term: Term, mut jobs: mpsc::UnboundedReceiver<Job>, hub: Hub) {
    let mut queue = VecDeque::new();
    loop {
        queue.extend(std::iter::from_fn(|| jobs.try_recv().ok()));
        let job = match queue.pop_front() {
            Some(job) => job,
            None => match jobs.recv().await {
                Some(job) => job,
                None => return,
            },
        };
        match store(&term, job, &mut queue).await {
            Ok(Some(done)) => hub.tell(|driver| driver.grants.done(done)),
            Ok(None) => {}
            // Whether it committed is unknown. The next term starts from what Postgres has.
            Err(error) => {
                tracing::error!(%error, "a write failed, so this daemon gives up its term");
                term.metrics().ingest_failures.inc();
                return term.resign();
            }
        }
    }
}

async fn store(term: &Term, job: Job, later: &mut VecDeque<Job>) -> Result<Option<Done>, db::Error> {
    Ok(match job {
        Job::Join(member) => {
            roster::join(term, &member).await?;
            Some(Done::Joined(member.run))
        }
        Job::Settle(session, batch) => {
            let batches = gather(session, batch, later);
            let records: Vec<Record> = batches.iter().flat_map(|(_, batch)| batch.records.clone()).collect();
            let funds = journal::settle(term, &records).await?;
            Some(Done::Settled(batches, funds))
        }
        Job::Checkpoint(run, open) => {
            roster::save_checkpoint(term, run, &open).await?;
            None
        }
        Job::Sweep(run) => Some(Done::Swept(run, roster::sweep(term, run).await?)),
        Job::Remove(run) => {
            roster::remove(term, run).await?;
            None
        }
        Job::ReadMinute(minute, runs) => {
            Some(Done::Minute(minute, journal::minute_usage(term, minute, &runs).await?))
        }
    })
}

/// A batch, and those behind it that fit in its transaction.
fn gather(session: Session, first: Batch, later: &mut VecDeque<Job>) -> Vec<(Session, Batch)> {
    let (mut records, mut batches) = (first.records.len(), vec![(session, first)]);
    for job in std::mem::take(later) {
        match job {
            Job::Settle(session, batch) if records < TRANSACTION_RECORDS => {
                records += batch.records.len();
                batches.push((session, batch));
            }
            other => later.push_back(other),
        }
    }
    batches
}
