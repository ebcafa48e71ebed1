//! Work that goes on beside a test's own steps.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

/// Lowers the flag when dropped, so that a failure does not leave a scope waiting.
struct Raised<'a>(&'a AtomicBool);

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}

/// Runs `steps` beside `threads` calls of `load`, each of which gets its index and a flag that stays up until
/// the steps end.
pub fn beside<L: Send, T>(
    threads: u64,
    load: impl Fn(u64, &AtomicBool) -> Vec<L> + Sync,
    steps: impl FnOnce() -> T,
) -> (Vec<L>, T) {
    let (running, load) = (&AtomicBool::new(true), &load);
    thread::scope(|scope| {
        let raised = Raised(running);
        let threads: Vec<_> = (0..threads).map(|index| scope.spawn(move || load(index, running))).collect();
        let result = steps();
        drop(raised);
        (threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect(), result)
    })
}

/// Repeats `request` without rest, at least once, for as long as `steps` take.
pub fn throughout<L: Send>(request: impl Fn() -> L + Sync, steps: impl FnOnce()) -> Vec<L> {
    let repeat = |_, running: &AtomicBool| {
        let mut results = vec![request()];
        while running.load(SeqCst) {
            results.push(request());
        }
        results
    };
    beside(2, repeat, steps).0
}

/// How long, how many or which seed, where a variable chooses it.
pub fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}
