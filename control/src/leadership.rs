//! One daemon leads at a time. It holds a row that expires on the database's clock, and every write
//! checks that row's epoch, so a leader that was paused or cut off can write nothing.

mod clock;
mod term;

use std::{sync::Arc, time::Duration};

pub use term::Term;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::types::Type;
use uuid::Uuid;

use self::clock::Clock;
use crate::{
    db::{self, Client, Error, Sql, Target},
    metrics::Metrics,
};

/// How long the row stays a daemon's after each renewal.
pub const LIFETIME: Duration = Duration::from_secs(3);
const LIFETIME_MS: i32 = LIFETIME.as_millis() as i32;
/// How often a standby tries for the row.
const POLL: Duration = Duration::from_millis(200);

/// A daemon's place in the contest, across its terms.
pub struct Candidate {
    id: Uuid,
    target: Target,
    metrics: Arc<Metrics>,
    /// To a database whose schema is known to be current.
    connection: Option<Client>,
}

impl Candidate {
    pub fn new(target: Target) -> Self {
        Self { id: Uuid::now_v7(), target, metrics: Arc::default(), connection: None }
    }

    /// What this candidate's terms count in.
    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.metrics
    }

    /// Waits until no other daemon leads. Any earlier term of this candidate must have ended.
    pub async fn lead(&mut self) -> Result<Term, Error> {
        let mut announced = false;
        loop {
            if let Some(term) = self.try_lead().await? {
                return Ok(term);
            }
            if !std::mem::replace(&mut announced, true) {
                tracing::info!("standing by while another daemon leads");
            }
            sleep(POLL).await;
        }
    }

    /// None while another daemon leads. Each new connection first migrates the schema.
    pub async fn try_lead(&mut self) -> Result<Option<Term>, Error> {
        let attempt = self.attempt().await;
        self.metrics.database_up.set(attempt.is_ok().into());
        attempt
    }

    async fn attempt(&mut self) -> Result<Option<Term>, Error> {
        let client = match self.connection.take() {
            Some(client) => client,
            None => {
                let mut client = self.target.connect().await?;
                db::migrate(&mut client).await?;
                client
            }
        };
        let sent = Instant::now();
        let take = "SELECT take_leadership($1, $2), clock_timestamp()";
        let answer = timeout(LIFETIME, async {
            client.query_typed_one(take, &[(&self.id, Type::UUID), (&LIFETIME_MS, Type::INT4)]).await
        });
        let row = answer.await.map_err(|_| Error::TimedOut)??;
        let Some(epoch) = row.try_get(0)? else {
            self.connection = Some(client);
            return Ok(None);
        };
        let Sql(read) = row.try_get(1)?;
        let clock = Clock::new(sent, read, Instant::now());
        let term = Term::begin(epoch, clock, client, &self.target, self.metrics.clone());
        // A newer daemon may have migrated the schema while this one stood by.
        db::check_schema(&*term.read().await?).await?;
        Ok(Some(term))
    }
}
