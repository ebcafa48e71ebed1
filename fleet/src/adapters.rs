//! Keeps the files of a node's adapters in the cache, and removes those of an adapter that has gone.

use std::{
    collections::HashMap,
    sync::mpsc::{self, SyncSender},
    thread,
    time::{Duration, Instant},
};

use saltgate_core::revision::{Digest, Pin};

use crate::{Cache, Held};

const RETRY: Duration = Duration::from_secs(5);

/// Takes each list of the adapters that are wanted. It is busy while it fetches, and the next list will do.
pub fn stock(cache: Cache) -> SyncSender<Vec<Pin>> {
    let (sender, lists) = mpsc::sync_channel::<Vec<Pin>>(1);
    thread::spawn(move || {
        // What is held, or else when its fetch failed.
        let mut stock = HashMap::<Digest, Result<Held, Instant>>::new();
        for wanted in lists {
            let gone = stock.extract_if(|digest, _| wanted.iter().all(|pin| pin.digest != *digest));
            for digest in Vec::from_iter(gone.filter_map(|(digest, held)| held.ok().map(|_| digest))) {
                drop(
                    cache
                        .remove(&digest)
                        .inspect_err(|error| tracing::warn!("an adapter stays in the cache: {error:#}")),
                );
            }
            for Pin { digest, mirror, .. } in wanted {
                if stock.get(&digest).is_none_or(|held| held.as_ref().is_err_and(|at| at.elapsed() >= RETRY))
                {
                    let held = cache.fetch(&digest, &mirror, &mut drop);
                    let held =
                        held.inspect_err(|error| tracing::warn!("an adapter cannot be fetched: {error:#}"));
                    stock.insert(digest, held.map_err(|_| Instant::now()));
                }
            }
        }
    });
    sender
}
