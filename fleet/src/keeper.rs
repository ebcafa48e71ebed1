//! The weights container of an engine's pod. It outlasts its fetch, since the cache evicts what nobody holds.

use std::{fs, path::Path, thread::sleep, time::Duration};

use anyhow::Context;
use saltgate_core::revision::Pin;

use crate::{Cache, adapters};

const POLL: Duration = Duration::from_secs(1);

/// Stocks the cache with the adapters that `list` names, as that file changes. It returns only with an error.
pub fn follow_adapters(cache: Cache, list: Option<&Path>) -> anyhow::Result<()> {
    let stock = adapters::stock(cache);
    loop {
        if let Some(list) = list {
            let read = || anyhow::Ok(serde_json::from_slice::<Vec<Pin>>(&fs::read(list)?)?);
            drop(stock.try_send(
                read().with_context(|| format!("cannot read the adapters in {}", list.display()))?,
            ));
        }
        sleep(POLL);
    }
}
