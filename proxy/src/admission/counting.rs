//! Threads that count long prompts, so that no stream waits behind a tokenizer.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use crossbeam::channel;
use saltgate_core::admit::PromptSize;
use tokio::sync::oneshot;

use crate::{catalog::Served, ledger::Prompt, refusal::Refusal, request::Request};

const MAX_THREADS: usize = 8;
/// The slowest tokenizers count this much in about half a millisecond.
const INLINE_BYTES: usize = 6 << 10;

type Job = Box<dyn FnOnce() + Send>;

/// The queue holds at most one job for each open request.
pub(crate) struct Counting(channel::Sender<Job>);

impl Counting {
    pub fn start() -> io::Result<Self> {
        let (jobs, queue) = channel::unbounded::<Job>();
        for _ in 0..thread::available_parallelism()?.get().min(MAX_THREADS) {
            let queue = queue.clone();
            let work = move || queue.iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
            thread::Builder::new().name("count".into()).spawn(work)?;
        }
        Ok(Self(jobs))
    }

    /// The work is skipped if nobody waits for it any more.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (reply, result) = oneshot::channel();
        drop(self.0.send(Box::new(move || {
            if !reply.is_closed() {
                drop(reply.send(work()));
            }
        })));
        result
    }

    pub(super) async fn size(&self, prompt: Arc<Uncounted>) -> Result<PromptSize, Refusal> {
        if prompt.request.body_len() <= INLINE_BYTES {
            return prompt.size();
        }
        self.run(move || prompt.size()).await.unwrap_or(Err(Refusal::Internal))
    }
}

pub(super) struct Uncounted {
    pub request: Arc<Request>,
    pub served: Arc<Served>,
}

impl Uncounted {
    fn size(&self) -> Result<PromptSize, Refusal> {
        self.request.count(&self.served.tokenizer)
    }
}

impl Prompt for Uncounted {
    fn count(&self) -> Option<u64> {
        self.size().ok().map(|size| size.total)
    }
}
