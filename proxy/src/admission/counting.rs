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
/// A larger body can take seconds. Such bodies have threads of their own, so that no other waits behind them.
const HUGE_BYTES: usize = 256 << 10;

type Job = Box<dyn FnOnce() + Send>;

/// The queues hold at most one job for each open request.
pub(crate) struct Counting {
    usual: channel::Sender<Job>,
    huge: channel::Sender<Job>,
}

fn start_threads(count: usize) -> io::Result<channel::Sender<Job>> {
    let (jobs, queue) = channel::unbounded::<Job>();
    for _ in 0..count {
        let queue = queue.clone();
        let work = move || queue.iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
        thread::Builder::new().name("count".into()).spawn(work)?;
    }
    Ok(jobs)
}

impl Counting {
    pub fn start() -> io::Result<Self> {
        let threads = thread::available_parallelism()?.get().min(MAX_THREADS);
        Ok(Self { usual: start_threads(threads)?, huge: start_threads(threads.div_ceil(2))? })
    }

    /// The work is skipped if nobody waits for it any more.
    pub fn run<T: Send + 'static>(
        &self,
        huge: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, result) = oneshot::channel();
        drop(if huge { &self.huge } else { &self.usual }.send(Box::new(move || {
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
        self.run(prompt.is_huge(), move || prompt.size()).await.unwrap_or(Err(Refusal::Internal))
    }
}

pub(super) struct Uncounted {
    pub request: Arc<Request>,
    pub served: Arc<Served>,
    /// A prompt of this many tokens is too long.
    pub context: u32,
}

impl Uncounted {
    fn size(&self) -> Result<PromptSize, Refusal> {
        self.request.count_within(&self.served.tokenizer, self.context.into())
    }
}

impl Prompt for Uncounted {
    fn is_huge(&self) -> bool {
        self.request.body_len() > HUGE_BYTES
    }

    fn count(&self) -> Option<u64> {
        self.size().ok().map(|size| size.total + self.request.image_tokens())
    }
}
