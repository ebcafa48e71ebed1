//! Takes an engine out of routing, and tells when no request can still be on its way there.

use std::time::{Duration, Instant};

use saltgate_admin::{Client, Engine, Error, Pool};

/// Twice as long as a proxy's count of open requests may lag.
const COUNTS_SETTLE: Duration = Duration::from_secs(1);

pub fn listed<'a>(pool: &'a Pool, url: &str) -> Option<&'a Engine> {
    pool.engines.iter().find(|engine| engine.url == url)
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Drain {
    /// Since when every proxy has left the engine out.
    confirmed: Option<Instant>,
}

impl Drain {
    /// For each round. Returns whether every proxy has left the engine out, and has no request open there.
    pub fn advance(&mut self, admin: &Client, pool: &str, engine: &Engine) -> Result<bool, Error> {
        let Some(confirmed) = self.confirmed.filter(|_| engine.draining) else {
            self.confirmed =
                admin.set_draining(pool, &engine.url, true)?.unconfirmed.is_empty().then(Instant::now);
            return Ok(false);
        };
        Ok(confirmed.elapsed() >= COUNTS_SETTLE && engine.proxies.iter().all(|view| view.open_requests == 0))
    }
}
