//! Usage records on their way to the journal: spooled, sent, and dropped once control has committed them.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
};

use saltgate_core::{
    ids::{RequestId, RunId},
    sync::Batch,
    time::UnixMs,
    usage::Record,
};
use serde::{Deserialize, Serialize};

/// What may be sent and unacknowledged at once. It bounds control's memory and each of its transactions.
const WINDOW_BATCHES: usize = 64;
const WINDOW_RECORDS: usize = 10_000;
/// The most batches that wait in memory because the disk would not take them.
const MAX_UNWRITTEN: usize = 100;

/// What a proxy's successor needs beside the batches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub open: Vec<Record>,
    pub saved_at: UnixMs,
    /// Control's clock less the system's.
    pub skew_ms: i64,
    /// When control last vouched for the saved catalog. None forbids serving from it.
    pub contact_at: Option<UnixMs>,
}

/// Storage that outlives the process.
pub trait Spool {
    /// The batches that it holds, in order.
    fn numbers(&self) -> Vec<u64>;
    fn read(&mut self, number: u64) -> io::Result<Batch>;
    fn append(&mut self, batch: &Batch) -> io::Result<()>;
    /// Drops every batch up to this one.
    fn release(&mut self, through: u64);
    fn is_full(&self) -> bool;
    fn last_checkpoint(&mut self) -> Checkpoint;
    fn save_checkpoint(&mut self, checkpoint: &Checkpoint) -> io::Result<()>;
}

struct Pending {
    number: u64,
    records: usize,
    ended_at: Option<UnixMs>,
    written: bool,
    /// In memory while it is in flight, or not on disk.
    batch: Option<Batch>,
}

pub(super) struct Outbox<S> {
    pub spool: S,
    pending: VecDeque<Pending>,
    /// How many of `pending` this session has sent.
    sent: usize,
    last_number: u64,
    records: usize,
    unwritten: usize,
    disk_failing: bool,
}

impl<S: Spool> Outbox<S> {
    /// Turns what was `open` at the last checkpoint into records, unless it finished after that.
    /// Shows `visit` every record that is still to settle.
    pub fn recover(spool: S, open: Vec<Record>, run: RunId, mut visit: impl FnMut(&Record)) -> Self {
        let mut open: BTreeMap<RequestId, Record> = open.into_iter().map(|r| (r.request_id, r)).collect();
        let pending = VecDeque::new();
        let mut outbox =
            Self { spool, pending, sent: 0, last_number: 0, records: 0, unwritten: 0, disk_failing: false };
        for number in outbox.spool.numbers() {
            outbox.last_number = number;
            let Some(batch) = outbox.read(number) else { continue };
            for record in &batch.records {
                open.remove(&record.request_id);
                visit(record);
            }
            outbox.records += batch.records.len();
            outbox.pending.push_back(Pending {
                number,
                records: batch.records.len(),
                ended_at: ended_at(&batch),
                written: true,
                batch: None,
            });
        }
        if !open.is_empty() {
            open.values().for_each(visit);
            let records = open.into_values().collect();
            outbox.push(Batch { number: 0, run, records, spent: Vec::new() }, false);
        }
        outbox
    }

    fn read(&mut self, number: u64) -> Option<Batch> {
        let report = |error: &io::Error| tracing::error!(number, %error, "a spooled batch cannot be read");
        self.spool.read(number).inspect_err(report).ok()
    }

    /// Numbers the batch and spools it.
    pub fn push(&mut self, mut batch: Batch, connected: bool) {
        self.last_number += 1;
        batch.number = self.last_number;
        let result = self.spool.append(&batch);
        let written = self.note(result);
        let keep = !written || (connected && self.sent == self.pending.len());
        self.records += batch.records.len();
        self.unwritten += usize::from(!written);
        let (number, records, ended_at) = (batch.number, batch.records.len(), ended_at(&batch));
        self.pending.push_back(Pending { number, records, ended_at, written, batch: keep.then_some(batch) });
    }

    pub fn save_checkpoint(&mut self, checkpoint: &Checkpoint) {
        let result = self.spool.save_checkpoint(checkpoint);
        self.note(result);
    }

    fn note(&mut self, result: io::Result<()>) -> bool {
        match &result {
            Err(error) if !self.disk_failing => tracing::error!(%error, "the spool cannot be written"),
            Ok(()) if self.disk_failing => tracing::info!("the spool can be written again"),
            _ => {}
        }
        self.disk_failing = result.is_err();
        result.is_ok()
    }

    pub fn next_to_send(&mut self) -> Option<Batch> {
        loop {
            let number = self.pending.get(self.sent)?.number;
            let in_flight: usize = self.pending.iter().take(self.sent).map(|pending| pending.records).sum();
            if self.sent >= WINDOW_BATCHES || in_flight >= WINDOW_RECORDS {
                return None;
            }
            if let Some(batch) = self.pending[self.sent].batch.take().or_else(|| self.read(number)) {
                self.pending[self.sent].batch = Some(batch.clone());
                self.sent += 1;
                return Some(batch);
            }
            self.records -= self.pending.remove(self.sent)?.records;
        }
    }

    /// Returns the batches that are now done with.
    pub fn settled(&mut self, through: u64) -> Vec<Batch> {
        let count =
            self.pending.iter().take(self.sent).take_while(|pending| pending.number <= through).count();
        let done: Vec<Pending> = self.pending.drain(..count).collect();
        self.sent -= count;
        if let Some(last) = done.last() {
            self.spool.release(last.number);
        }
        self.records -= done.iter().map(|pending| pending.records).sum::<usize>();
        self.unwritten -= done.iter().filter(|pending| !pending.written).count();
        done.into_iter().filter_map(|pending| pending.batch).collect()
    }

    /// A new session sends everything again. Returns the number of the last batch so far.
    pub fn rewind(&mut self) -> u64 {
        self.sent = 0;
        self.last_number
    }

    pub fn is_settled_through(&self, number: u64) -> bool {
        self.pending.front().is_none_or(|pending| pending.number > number)
    }

    pub fn records(&self) -> usize {
        self.records
    }

    pub fn oldest(&self) -> Option<UnixMs> {
        self.pending.iter().find_map(|pending| pending.ended_at)
    }

    /// A failing disk stops admissions only when control cannot take the records either.
    pub fn is_full(&self, connected: bool) -> bool {
        self.spool.is_full()
            || self.unwritten > MAX_UNWRITTEN
            || (!connected && (self.disk_failing || self.unwritten > 0))
    }
}

/// A batch's requests end within moments of each other. The latest is nearest the truth, since a record's times
/// leave out its wait for a turn.
fn ended_at(batch: &Batch) -> Option<UnixMs> {
    batch.records.iter().map(|record| record.admitted_at.plus(record.duration_ms.into())).max()
}
