//! The leader's end of the sync link: the tasks that run the grants machine for one term.

mod connection;
mod driver;
mod writer;

use std::{collections::HashMap, time::Duration};

use saltgate_core::{
    catalog::{Account, Item},
    ids::{PoolId, ProxyId, TenantId},
    inquiry::{Inquiry, Reply},
    isolation::{Errand, Finding},
    money::Money,
    sync::{Down, Session},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

pub use self::connection::{Door, serve};
use self::driver::{Call, Driver, Inbound};
pub use crate::grants::{ProxyState, ProxyStatus};
use crate::{
    db,
    grants::{Funds, Grants, Stored},
    leadership::Term,
    load::{Loads, Losses, Scrape, Summary, Target},
    store::roster,
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const SETTLE_POLL: Duration = Duration::from_millis(20);
const CONFIRM_WITHIN: Duration = Duration::from_secs(2);
const INBOX_MESSAGES: usize = 1024;

/// It ends with its term, and ends the term if it cannot write.
#[derive(Clone)]
pub struct Hub {
    /// One for each admin request or handshake in progress, and the writer's results.
    calls: mpsc::UnboundedSender<Call>,
    inbox: mpsc::Sender<Inbound>,
}

/// A tenant's question, and where its answer goes.
pub(crate) struct Inquirer {
    pub inquiry: Inquiry,
    session: Session,
    number: u64,
}

pub struct Confirmation(oneshot::Receiver<Vec<String>>);

impl Confirmation {
    /// The proxies that may be serving without the change. Waits at most 2 s for there to be none.
    pub async fn wait(self) -> Vec<String> {
        self.0.await.unwrap_or_else(|_| vec!["every proxy, until there is a leader again".into()])
    }
}

impl Hub {
    /// `grace` is the most that one proxy may spend for one tenant while it cannot reach control.
    pub async fn start(
        term: Term,
        grace: Money,
        items: Vec<Item>,
        funds: Vec<Funds>,
    ) -> Result<Self, db::Error> {
        let mut loads = Loads::default();
        items.iter().for_each(|item| loads.learn(item));
        let stored = Stored { items, funds, roster: roster::list(&term).await? };
        let (epoch, time) = (term.epoch(), term.now());
        // Indexing 100,000 keys must not keep the term from being renewed.
        let grants = tokio::task::spawn_blocking(move || Grants::new(epoch, grace, stored, 0, time));
        let grants = grants.await.map_err(|_| db::Error::Deposed)?;

        let ((calls, to_call), (inbox, inbound)) = (mpsc::unbounded_channel(), mpsc::channel(INBOX_MESSAGES));
        let (hub, (jobs, to_store)) = (Self { calls, inbox }, mpsc::unbounded_channel());
        tokio::spawn(writer::run(term.clone(), to_store, hub.clone()));
        tokio::spawn(Driver::new(grants, loads, term, jobs).run(to_call, inbound));
        Ok(hub)
    }

    /// Sends proxies a committed change. Call it in the order of the commits.
    pub fn publish(&self, items: Vec<Item>, funds: Vec<Funds>) -> Confirmation {
        let ((reply, confirmed), deadline) = (oneshot::channel(), Instant::now() + CONFIRM_WITHIN);
        self.tell(move |driver| {
            items.iter().for_each(|item| driver.loads.learn(item));
            let version = driver.grants.publish(items, funds);
            driver.confirm(version, deadline, reply);
        });
        Confirmation(confirmed)
    }

    pub async fn proxies(&self) -> Vec<ProxyStatus> {
        self.ask(|driver| driver.grants.proxies()).await.unwrap_or_default()
    }

    pub(crate) async fn pools(&self) -> HashMap<PoolId, Summary> {
        self.ask(|driver| driver.loads.summaries(driver.now_ms())).await.unwrap_or_default()
    }

    /// The engines to scrape. None once the term has ended.
    pub(crate) async fn targets(&self) -> Option<Vec<Target>> {
        self.ask(|driver| driver.loads.targets()).await
    }

    pub(crate) fn scraped(&self, results: Vec<(Target, Result<Scrape, String>)>) {
        self.tell(|driver| driver.scraped(results));
    }

    /// Since the last call. None once the term has ended.
    pub(crate) async fn take_losses(&self) -> Option<HashMap<TenantId, Losses>> {
        self.ask(|driver| driver.loads.take_losses()).await
    }

    /// None if the proxy cannot take the errand, or its session ends first.
    pub(crate) async fn errand(&self, proxy: ProxyId, errand: Errand) -> Option<Finding> {
        let (reply, finding) = oneshot::channel();
        self.tell(move |driver| driver.send_errand(proxy, errand, reply));
        finding.await.ok()
    }

    /// Tenants' questions from now on, until the term ends.
    pub(crate) fn inquiries(&self) -> mpsc::Receiver<Inquirer> {
        let (inquiries, received) = mpsc::channel(INBOX_MESSAGES);
        self.tell(|driver| driver.inquiries = Some(inquiries));
        received
    }

    pub(crate) fn reply(&self, Inquirer { session, number, .. }: Inquirer, reply: Reply) {
        self.tell(move |driver| driver.grants.send(session, Down::Reply(number, reply)));
    }

    /// Stops waiting for a proxy whose lease has lapsed. Returns whether there was one.
    pub async fn forget(&self, proxy: ProxyId) -> bool {
        self.ask(move |driver| driver.grants.forget(proxy)).await.unwrap_or(false)
    }

    /// Waits a few seconds for the last requests of a closing tenant or a revoked key to end and settle.
    /// Returns whether they have.
    pub async fn settles(&self, account: Account) -> bool {
        let is_quiet = || {
            let account = account.clone();
            self.ask(move |driver| driver.grants.is_quiet(&account))
        };
        let quiet = async {
            while is_quiet().await != Some(true) {
                tokio::time::sleep(SETTLE_POLL).await;
            }
        };
        tokio::time::timeout(SETTLE_TIMEOUT, quiet).await.is_ok()
    }

    fn tell(&self, call: impl FnOnce(&mut Driver) + Send + 'static) {
        drop(self.calls.send(Box::new(call)));
    }

    /// None once the term has ended.
    async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(move |driver| drop(reply.send(call(driver))));
        answer.await.ok()
    }
}
