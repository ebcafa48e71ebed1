//! A database for each test, on one real Postgres, and short ways to fill and read it.

use std::{
    fs::{self, File},
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use saltgate_admin::{NewCredit, NewRefund, NewResolution};
use saltgate_control::{
    cluster::{Cluster, Running},
    db::{self, Client, Target},
    grants::Funds,
    journal,
    leadership::{Candidate, Term},
    store::{
        money::{self, Moved},
        roster::{self, Member},
    },
};
use saltgate_core::{
    catalog::Endpoint,
    ids::{ProxyId, RequestId, RunId, TenantId},
    money::{Money, Prices},
    time::UnixMs,
    usage::{Outcome, Record, Tokens},
};
use tokio_postgres::SimpleQueryMessage;
use uuid::Uuid;

pub const RUN: RunId = RunId(Uuid::from_u128(1));
pub const DAY_MS: i64 = 86_400_000;
/// Only a test that would otherwise hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A static is never dropped. The server ends with this process, and the next run clears its files.
static SERVER: LazyLock<(Running, Cluster, File)> = LazyLock::new(|| {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("store-postgres");
    let one_run = File::create(dir.with_extension("lock")).unwrap();
    one_run.lock().unwrap();
    if dir.exists() {
        fs::remove_dir_all(&dir).unwrap();
    }
    let cluster = Cluster::open(&dir).unwrap();
    // No test crashes this server, and a busy disk could hold a renewal up for longer than a term lasts.
    fs::write(dir.join("data/postgresql.auto.conf"), "fsync = off\n").unwrap();
    (cluster.start().unwrap(), cluster, one_run)
});

/// The URL of a new database without a schema.
pub async fn empty() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let (url, name) = (SERVER.0.url(), format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed)));
    db::connect(url).await.unwrap().batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

pub fn candidate(url: &str) -> Candidate {
    Candidate::new(Target::parse(url).unwrap())
}

/// A led database with the tenants `acme` and `bolt`, neither with any money.
pub struct Database {
    pub url: String,
    pub term: Term,
    pub client: Client,
}

impl Database {
    pub async fn new() -> Self {
        let url = empty().await;
        let term = candidate(&url).lead().await.unwrap();
        let client = db::connect(&url).await.unwrap();
        client.batch_execute("INSERT INTO tenants (id) VALUES ('acme'), ('bolt')").await.unwrap();
        Self { url, term, client }
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        rows(&self.client, sql).await
    }

    /// The balance and the arrears of `acme`.
    pub async fn books(&self) -> String {
        let read = "SELECT trim_scale(balance), trim_scale(arrears) FROM balances WHERE tenant = 'acme'";
        self.rows(read).await.concat()
    }

    /// A request of `acme`, at 0.001 an input token, 0.002 an output token and 0.0001 a cached one.
    pub fn record(&self, prompt: u32, completion: u32) -> Record {
        let now = self.term.now();
        let [input, output, cached] = ["1000", "2000", "100"].map(|price| price.parse().unwrap());
        Record {
            request_id: RequestId::at(now),
            admitted_at: now,
            run: RUN,
            tenant: acme(),
            key: "key-a".parse().unwrap(),
            key_limited: false,
            model: "small".into(),
            tier: "shared".into(),
            endpoint: Endpoint::Chat,
            outcome: Outcome::Completed,
            tokens: Tokens { prompt, cached: 0, completion },
            estimated: false,
            prices: Prices { input, output, cached },
            fanout: 1,
            max_tokens: 10_000,
            window_tokens: u64::from(prompt) + u64::from(completion),
            degraded: false,
            ttft_ms: Some(20),
            duration_ms: 300,
            streamed: Some(true),
            finish: None,
        }
    }

    pub fn days_ago(&self, days: i64) -> UnixMs {
        UnixMs(self.term.now().0 - days * DAY_MS)
    }

    pub async fn settle(&self, records: &[&Record]) -> Vec<Funds> {
        let records: Vec<_> = records.iter().copied().cloned().collect();
        journal::settle(&self.term, &records).await.unwrap()
    }

    /// The proxy joins, checkpoints these requests and lapses.
    pub async fn sweep(&self, open: &[&Record]) -> Vec<Funds> {
        let open: Vec<_> = open.iter().copied().cloned().collect();
        roster::join(&self.term, &member(RUN)).await.unwrap();
        roster::save_checkpoint(&self.term, RUN, &open).await.unwrap();
        roster::sweep(&self.term, RUN).await.unwrap()
    }

    pub async fn credit(&self, id: &str, amount: &str) -> Result<Moved, money::Error> {
        let new = NewCredit { id: id.into(), amount: amount.parse().unwrap(), reason: None };
        money::credit(&self.term, "ops", &acme(), &new).await
    }

    pub async fn refund(&self, id: &str, record: &Record) -> Result<Moved, money::Error> {
        let new = NewRefund { id: id.into(), request_id: record.request_id.0, reason: "bad reply".into() };
        money::refund(&self.term, "ops", &record.tenant, &new).await
    }

    pub async fn resolve(&self, id: &str, record: &Record, counts: [u32; 3]) -> Result<Moved, money::Error> {
        let [prompt_tokens, cached_tokens, completion_tokens] = counts;
        let (id, request_id, reason) = (id.into(), record.request_id.0, "engine's log".into());
        let new = NewResolution { id, request_id, prompt_tokens, cached_tokens, completion_tokens, reason };
        money::resolve(&self.term, "ops", &record.tenant, &new).await
    }
}

/// Each row as its columns with spaces between, and `-` for null.
pub async fn rows(client: &Client, sql: &str) -> Vec<String> {
    let messages = client.simple_query(sql).await.unwrap();
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|column| row.get(column).unwrap_or("-")).collect::<Vec<_>>().join(" "))
        }
        _ => None,
    });
    rows.collect()
}

/// The same request as its proxy checkpointed it, after `completion` tokens.
pub fn checkpoint(record: &Record, completion: u32) -> Record {
    let tokens = Tokens { completion, ..record.tokens };
    Record { outcome: Outcome::ProxyDied, tokens, window_tokens: 20_000, ..record.clone() }
}

pub fn member(run: RunId) -> Member {
    let (name, master_fingerprint) = ("edge-1".into(), "f00d".into());
    Member { run, proxy: ProxyId(Uuid::from_u128(7)), name, master_fingerprint, lapsed_at: None }
}

pub fn acme() -> TenantId {
    "acme".parse().unwrap()
}

pub fn amount(text: &str) -> Money {
    text.parse().unwrap()
}
