//! Usage records on disk, from when a request ends until control has committed its charge.

pub(crate) mod lines;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use anyhow::Context;
use saltgate_core::sync::Batch;
use serde::Deserialize;
use uuid::Uuid;

use crate::ledger::{Checkpoint, Spool};

const SEGMENT_FORMAT: &str = "spool";
const SEGMENT_BYTES: u64 = 4 << 20;
const CHECKPOINT: &str = "checkpoint";

struct Segment {
    path: PathBuf,
    file: Arc<File>,
    len: u64,
    last_batch: u64,
    /// Kept under another name once its sound batches have settled.
    damaged: bool,
}

struct Place {
    file: Arc<File>,
    offset: u64,
    len: usize,
}

#[derive(Deserialize)]
struct Numbered {
    number: u64,
}

pub struct FileSpool {
    dir: PathBuf,
    limit_bytes: u64,
    bytes: u64,
    index: BTreeMap<u64, Place>,
    closed: VecDeque<Segment>,
    /// Never one of an earlier run, whose last line may be unfinished.
    current: Option<Segment>,
    flusher: mpsc::SyncSender<Arc<File>>,
}

impl FileSpool {
    pub fn open(dir: &Path, limit_bytes: u64) -> anyhow::Result<Self> {
        fs::create_dir_all(dir)?;
        let (flusher, to_flush) = mpsc::sync_channel::<Arc<File>>(2);
        thread::Builder::new().name("spool-flush".into()).spawn(move || {
            for error in to_flush.iter().filter_map(|file| file.sync_data().err()) {
                tracing::error!(%error, "the spool cannot be flushed to disk");
            }
        })?;
        let (index, closed) = (BTreeMap::new(), VecDeque::new());
        let mut spool =
            Self { dir: dir.into(), limit_bytes, bytes: 0, index, closed, current: None, flusher };
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "segment") {
                spool.load(&path).with_context(|| format!("cannot read {}", path.display()))?;
            }
        }
        spool.closed.make_contiguous().sort_by_key(|segment| segment.last_batch);
        spool.release(0);
        Ok(spool)
    }

    fn load(&mut self, path: &Path) -> io::Result<()> {
        let (bytes, file) = (fs::read(path)?, Arc::new(File::open(path)?));
        let mut segment = Segment { path: path.into(), file, len: 0, last_batch: 0, damaged: false };
        let found = match lines::find(&bytes, SEGMENT_FORMAT) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
            found => found.inspect_err(|_| segment.damaged = true).unwrap_or_default(),
        };
        for line in found {
            match lines::parse(&bytes[line.clone()]) {
                Ok(Numbered { number }) => {
                    segment.last_batch = number;
                    self.enter(
                        number,
                        Place { file: segment.file.clone(), offset: line.start as u64, len: line.len() },
                    );
                }
                Err(_) => segment.damaged = true,
            }
        }
        if segment.damaged {
            tracing::error!(file = %path.display(), "part of the spool is damaged, and its charges are lost");
        }
        self.closed.push_back(segment);
        Ok(())
    }

    fn enter(&mut self, number: u64, place: Place) {
        self.bytes += place.len as u64;
        self.index.insert(number, place);
    }

    fn start_segment(&self) -> io::Result<Segment> {
        let path = self.dir.join(format!("{}.segment", Uuid::now_v7()));
        let file = Arc::new(File::create_new(&path)?);
        Ok(Segment { path, file, len: 0, last_batch: 0, damaged: false })
    }

    /// The size of the batches that have yet to settle.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Spool for FileSpool {
    fn numbers(&self) -> Vec<u64> {
        self.index.keys().copied().collect()
    }

    fn read(&mut self, number: u64) -> io::Result<Batch> {
        let place = self.index.get(&number).ok_or(io::ErrorKind::NotFound)?;
        let mut line = vec![0; place.len];
        let batch = place.file.read_exact_at(&mut line, place.offset).and_then(|()| lines::parse(&line));
        if batch.is_err() {
            let segments = self.closed.iter_mut().chain(&mut self.current);
            segments.filter(|segment| Arc::ptr_eq(&segment.file, &place.file)).for_each(|s| s.damaged = true);
        }
        batch
    }

    fn append(&mut self, batch: &Batch) -> io::Result<()> {
        self.closed.extend(self.current.take_if(|segment| segment.len >= SEGMENT_BYTES));
        let segment = match &mut self.current {
            Some(segment) => segment,
            None => self.current.insert(self.start_segment()?),
        };
        let mut bytes = if segment.len == 0 { lines::header(SEGMENT_FORMAT) } else { Vec::new() };
        let start = bytes.len();
        lines::push(&mut bytes, batch);
        // After a failure the next batch overwrites what this one left, which has no line end.
        segment.file.write_all_at(&bytes, segment.len)?;
        let (file, offset) = (segment.file.clone(), segment.len + start as u64);
        (segment.len, segment.last_batch) = (segment.len + bytes.len() as u64, batch.number);
        // While control keeps up, a batch is in Postgres sooner than it could be on this disk.
        if !self.index.is_empty() {
            drop(self.flusher.try_send(file.clone()));
        }
        self.enter(batch.number, Place { file, offset, len: bytes.len() - start - 1 });
        Ok(())
    }

    fn release(&mut self, through: u64) {
        while let Some(entry) = self.index.first_entry().filter(|entry| *entry.key() <= through) {
            self.bytes -= entry.remove().len as u64;
        }
        if self.index.is_empty() {
            self.closed
                .extend(self.current.take_if(|segment| segment.damaged || segment.file.set_len(0).is_err()));
            self.current.iter_mut().for_each(|segment| segment.len = 0);
        }
        while let Some(Segment { path, damaged, .. }) = self.closed.pop_front_if(|s| s.last_batch <= through)
        {
            let result = if damaged {
                fs::rename(&path, path.with_extension("damaged"))
            } else {
                fs::remove_file(&path)
            };
            if let Err(error) = result {
                tracing::warn!(file = %path.display(), %error, "a settled part of the spool cannot be removed");
            }
        }
    }

    fn is_full(&self) -> bool {
        self.bytes >= self.limit_bytes
    }

    fn last_checkpoint(&mut self) -> Checkpoint {
        match lines::read_all(&self.dir.join(CHECKPOINT), CHECKPOINT) {
            Ok(mut values) => values.pop().unwrap_or_default(),
            Err(error) => {
                if error.kind() != io::ErrorKind::NotFound {
                    tracing::error!(%error, "the last checkpoint cannot be read, so the proxy waits for control");
                }
                Checkpoint::default()
            }
        }
    }

    fn save_checkpoint(&mut self, checkpoint: &Checkpoint) -> io::Result<()> {
        let mut bytes = lines::header(CHECKPOINT);
        lines::push(&mut bytes, checkpoint);
        let (path, draft) = (self.dir.join(CHECKPOINT), self.dir.join("checkpoint.draft"));
        fs::write(&draft, bytes)?;
        fs::rename(draft, path)
    }
}
