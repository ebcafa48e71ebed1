//! A controller's link to control, which finds the leader again after any round that fails.

use std::time::Duration;

use saltgate_admin::{Client, Error};

/// Longer than control waits for proxies to confirm a change.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

pub struct Link<C> {
    /// What the log calls the controller's pools.
    pools: &'static str,
    connect: C,
    admin: Option<Client>,
    problem: Option<String>,
}

impl<C: Fn() -> anyhow::Result<Client>> Link<C> {
    pub fn new(pools: &'static str, connect: C) -> Self {
        Self { pools, connect, admin: None, problem: None }
    }

    /// A problem that lasts is logged once.
    pub fn round(&mut self, work: impl FnOnce(&Client) -> anyhow::Result<()>) {
        let problem = self.attempt(work).err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.problem) {
            tracing::warn!("{} stay as they are: {problem}", self.pools);
        }
        self.problem = problem;
    }

    /// Why the last round failed, if it did.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    fn attempt(&mut self, work: impl FnOnce(&Client) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let admin = match self.admin.take() {
            Some(admin) => admin,
            None => (self.connect)()?.with_timeout(ANSWER_LIMIT),
        };
        work(&admin)?;
        self.admin = Some(admin);
        Ok(())
    }
}

/// An error is one of reaching control. What control refuses is one pool's problem, and holds up no other.
pub fn refusal<T>(result: Result<T, Error>) -> Result<Option<String>, Error> {
    match result {
        Err(error) if error.status().is_none_or(|status| status >= 500) => Err(error),
        other => Ok(other.err().map(|error| error.to_string())),
    }
}
