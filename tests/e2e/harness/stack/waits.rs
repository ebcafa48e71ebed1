//! Waiting for a stack's proxies to connect, to be ready, or to stop listening.

use saltgate_admin::ProxyState;

use super::super::{Connection, PATIENCE, wait_until, wait_within};
use super::{Daemon, Part, Stack, lock};

impl Stack {
    fn running_proxies(&self) -> Vec<String> {
        let running = |(part, daemon): &(&Part, &Daemon)| {
            let paused = lock(&self.paused).contains(part);
            matches!(part, Part::Proxy(_)) && !paused && lock(&daemon.process).is_some()
        };
        self.daemons.iter().filter(running).map(|(_, daemon)| daemon.ports[0].address().to_string()).collect()
    }

    /// Waits until the leader has heard all that each running proxy holds and has spooled.
    #[track_caller]
    pub fn wait_connected(&self) {
        wait_until("every running proxy is connected", || {
            let known = self.admin().proxies().unwrap_or_default();
            let connected = |name: &String| {
                known.iter().any(|proxy| proxy.name.ends_with(name) && proxy.state == ProxyState::Connected)
            };
            self.running_proxies().iter().all(connected)
        });
    }

    /// Waits until each running proxy is connected, and has proven each engine of the pool.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_connected();
        // vLLM on a busy CPU takes a minute over the proof's prompts.
        wait_within(5 * PATIENCE, "every running proxy has proven every engine", || {
            let proven = |engine: &saltgate_admin::Engine| {
                let by = |name: &String| {
                    engine.proxies.iter().any(|view| view.proxy.ends_with(name) && view.ready)
                };
                self.running_proxies().iter().all(by)
            };
            self.admin().pool(&self.pool).ok().filter(|pool| pool.engines.iter().all(proven))
        });
    }

    #[track_caller]
    pub fn wait_until_deaf(&self, proxy: usize) {
        wait_until("the proxy has closed its port", || {
            Connection::try_to(self.proxy(proxy).address).is_err()
        });
    }
}
