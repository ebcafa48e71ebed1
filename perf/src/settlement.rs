//! How many usage records one Postgres core settles in a second, with rollups running beside it.

mod records;

use std::fmt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use saltgate_control::cluster::Cluster;
use saltgate_control::db::{self, Sql, Target};
use saltgate_control::journal;
use saltgate_control::leadership::Candidate;
use saltgate_core::money::Money;
use serde::Serialize;

use crate::client::runtime;
use crate::cores::{Cores, pin_process};
use crate::figure::{Figure, verdict};
use crate::procfs::children_cpu_time;

const TARGET_PER_SECOND: f64 = 30_000.0;

#[derive(Clone, Copy, Serialize)]
struct Size {
    tenants: u32,
    /// What 100 ms bring at the target rate.
    batch_records: usize,
    batches: usize,
    rounds: usize,
}

const FULL: Size = Size { tenants: 10_000, batch_records: 3_000, batches: 300, rounds: 3 };
const QUICK: Size = Size { tenants: 100, batch_records: 100, batches: 10, rounds: 1 };

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    quick: bool,
    size: Size,
    postgres: String,
    records_per_second: Figure,
    postgres_cpu_us_per_record: Figure,
    median_batch_ms: Figure,
    slowest_batch_ms: Figure,
    wal_bytes_per_record: Figure,
    disk_bytes_per_record: Figure,
}

struct Round {
    postgres: String,
    elapsed: Duration,
    batch_ms: Figure,
    wal_bytes: f64,
    disk_bytes: f64,
}

pub fn run(quick: bool) -> anyhow::Result<Report> {
    let (size, cores) = (if quick { QUICK } else { FULL }, Cores::choose()?);
    let (mut rounds, mut cpu_us) = (Vec::new(), Vec::new());
    for number in 1..=size.rounds {
        eprintln!("round {number} of {}", size.rounds);
        let dir = tempfile::tempdir()?;
        let cluster = Cluster::open(&dir.path().join("postgres"))?;
        with_server(&cluster, cores, async |url| records::fund(url, size.tenants).await)?;

        // The kernel adds up a server's processes once it has stopped, those that came and went included.
        let before = children_cpu_time()?;
        rounds.push(with_server(&cluster, cores, async |url| settle(url, size).await)?);
        cpu_us.push((children_cpu_time()? - before).as_micros() as f64);
    }
    let records = (size.batches * size.batch_records) as f64;
    let figure = |of: &dyn Fn(&Round) -> f64| Figure::of(rounds.iter().map(of));
    Ok(Report {
        quick,
        size,
        postgres: rounds[0].postgres.clone(),
        records_per_second: figure(&|round| records / round.elapsed.as_secs_f64()),
        postgres_cpu_us_per_record: Figure::of(cpu_us.into_iter().map(|us| us / records)),
        median_batch_ms: figure(&|round| round.batch_ms.median),
        slowest_batch_ms: figure(&|round| round.batch_ms.samples.iter().copied().fold(0.0, f64::max)),
        wal_bytes_per_record: figure(&|round| round.wal_bytes / records),
        disk_bytes_per_record: figure(&|round| round.disk_bytes / records),
    })
}

fn with_server<T>(
    cluster: &Cluster,
    cores: Cores,
    work: impl AsyncFnOnce(&str) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    // Every process of the server inherits the core that this one has while it starts.
    pin_process(std::process::id(), cores.subject)?;
    let server = cluster.start()?;
    pin_process(std::process::id(), cores.load)?;
    runtime()?.block_on(work(server.url()))
}

async fn settle(url: &str, size: Size) -> anyhow::Result<Round> {
    let client = db::connect(url).await?;
    let term = Candidate::new(Target::parse(url)?).lead().await?;
    let wal_at: String = client.query_one("SELECT pg_current_wal_lsn()::text", &[]).await?.try_get(0)?;

    // Making records is the proxies' work, so it happens while Postgres is busy with the batch before.
    let (send, mut batches) = tokio::sync::mpsc::channel(2);
    let source = records::Source::new(size.tenants)?;
    let clock = term.clone();
    thread::spawn(move || {
        (0..size.batches).try_for_each(|_| send.blocking_send(source.batch(size.batch_records, clock.now())))
    });

    let began = Instant::now();
    let (mut batch_ms, mut cost) = (Vec::new(), Money::ZERO);
    let settling = async {
        while let Some((records, batch_cost)) = batches.recv().await {
            let sent = Instant::now();
            journal::settle(&term, &records).await?;
            batch_ms.push(sent.elapsed().as_secs_f64() * 1e3);
            cost += batch_cost;
        }
        journal::roll_up(&term).await
    };
    tokio::select! {
        settled = settling => settled?,
        () = journal::upkeep(&term, None) => anyhow::bail!("the term as leader ended under load"),
    }
    let elapsed = began.elapsed();
    term.resign();
    term.released().await;

    let totals = "
        SELECT (SELECT sum(requests)::bigint FROM rollups), (SELECT sum(cost) FROM rollups),
               (SELECT sum(amount) FROM credits) - (SELECT sum(balance - arrears) FROM balances),
               current_setting('server_version'), (pg_current_wal_lsn() - $1::text::pg_lsn)::float8,
               (SELECT sum(pg_total_relation_size(relid))::float8 FROM pg_partition_tree('journal'))";
    let row = client.query_one(totals, &[&wal_at]).await.context("cannot total the books")?;
    let (requests, Sql(rolled_up), Sql(paid)): (i64, _, _) =
        (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    let sent = size.batches * size.batch_records;
    ensure!(
        (requests as usize, rolled_up, paid) == (sent, cost, cost),
        "{sent} records cost {cost}, but the rollups show {requests} costing {rolled_up}, and tenants paid {paid}"
    );
    Ok(Round {
        postgres: row.try_get(3)?,
        elapsed,
        batch_ms: Figure::of(batch_ms),
        wal_bytes: row.try_get(4)?,
        disk_bytes: row.try_get(5)?,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Size { tenants, batch_records, batches, rounds } = self.size;
        writeln!(f, "Postgres {} on one core; {tenants} tenants", self.postgres)?;
        writeln!(f, "{batches} batches of {batch_records} records; median and range of {rounds} rounds\n")?;
        writeln!(f, "Records settled a second     {:.0}", self.records_per_second)?;
        writeln!(f, "Postgres CPU a record, µs    {}", self.postgres_cpu_us_per_record)?;
        writeln!(f, "Median batch, ms             {:.0}", self.median_batch_ms)?;
        writeln!(f, "Slowest batch, ms            {:.0}", self.slowest_batch_ms)?;
        writeln!(f, "Write-ahead log a record, B  {:.0}", self.wal_bytes_per_record)?;
        writeln!(f, "Journal a record, B          {:.0}\n", self.disk_bytes_per_record)?;
        let met = self.records_per_second.median >= TARGET_PER_SECOND;
        write!(f, "Target of {TARGET_PER_SECOND} records a second: {}", verdict(self.quick, met))
    }
}
