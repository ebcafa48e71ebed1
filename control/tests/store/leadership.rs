use std::{sync::mpsc, thread};

use futures_util::future::join_all;
use saltgate_control::{
    db::{self, Error},
    journal,
    store::{money, roster},
};
use saltgate_core::time::UnixMs;
use tokio::{runtime::Builder, sync::oneshot, time::timeout};

use crate::database::*;

#[tokio::test]
async fn of_daemons_that_start_together_one_migrates_and_one_leads() {
    let url = empty().await;
    let mut candidates: Vec<_> = (0..4).map(|_| candidate(&url)).collect();
    let tries = join_all(candidates.iter_mut().map(|candidate| candidate.try_lead())).await;
    let terms: Vec<_> = tries.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(terms.iter().map(|term| term.epoch()).collect::<Vec<_>>(), [1]);
}

#[tokio::test]
async fn a_leader_outlasts_its_first_lifetime_and_resigning_hands_over_at_once() {
    let db = Database::new().await;
    let first_expiry = db.rows("SELECT expires_at FROM leadership").await.concat();
    let mut standby = candidate(&db.url);
    db.rows(&format!("SELECT pg_sleep_until('{first_expiry}')")).await;
    assert!(standby.try_lead().await.unwrap().is_none() && db.term.is_valid());
    let now = db.term.now();
    let row = db
        .client
        .query_one("SELECT clock_timestamp(), $1::text::timestamptz", &[&first_expiry])
        .await
        .unwrap();
    let [later, earlier] = [0, 1].map(|column| row.get::<_, db::Sql<UnixMs>>(column).0);
    assert!(earlier < now.plus(1000) && now <= later.plus(2));

    db.term.resign();
    db.term.released().await;
    assert!(!db.term.is_valid());
    assert_eq!(standby.try_lead().await.unwrap().unwrap().epoch(), 2);
    assert!(matches!(db.credit("c1", "1").await, Err(money::Error::Db(Error::Deposed))));
}

#[tokio::test]
async fn a_leader_paused_inside_a_transaction_is_replaced_and_commits_nothing() {
    let url = empty().await;
    let ((pause, paused), (resume, resumed)) = (oneshot::channel(), mpsc::channel());
    let leader_url = url.clone();
    let leader = thread::spawn(move || {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let term = candidate(&leader_url).lead().await.unwrap();
            let tx = term.write().await.unwrap();
            // As when the pause comes in the middle of a message, which no timeout covers.
            let stuck = "SET idle_in_transaction_session_timeout = 0;
                         UPDATE ledger SET batch = 1000; INSERT INTO tenants (id) VALUES ('ghost')";
            tx.batch_execute(stuck).await.unwrap();
            pause.send(()).unwrap();
            // Blocking the runtime's only thread stops its renewals too.
            resumed.recv().unwrap();
            assert!(!term.is_valid());
            assert!(tx.commit().await.is_err());
            assert!(term.write().await.is_err());
            term.released().await;
        });
    });
    paused.await.unwrap();
    let client = db::connect(&url).await.unwrap();
    assert_eq!(rows(&client, "SELECT expires_at <= clock_timestamp() + '3 s' FROM leadership").await, ["t"]);
    let term = timeout(PATIENCE, candidate(&url).lead()).await.unwrap().unwrap();
    // This needs the ledger's row, which the paused leader had locked.
    roster::sweep(&term, RUN).await.unwrap();
    resume.send(()).unwrap();
    tokio::task::spawn_blocking(|| leader.join().unwrap()).await.unwrap();

    assert_eq!(rows(&client, "SELECT batch, (SELECT count(*) FROM tenants) FROM ledger").await, ["1 0"]);
    assert_eq!(rows(&client, "SELECT epoch, expires_at > now() FROM leadership").await, ["2 t"]);
}

#[tokio::test]
async fn the_database_refuses_a_deposed_leader_that_does_not_know_yet() {
    for deposal in ["epoch = epoch + 1", "expires_at = clock_timestamp()"] {
        let db = Database::new().await;
        db.rows(&format!("UPDATE leadership SET {deposal}")).await;
        let refusal = journal::settle(&db.term, &[db.record(1000, 0)]).await.unwrap_err();
        // A renewal may come in between, and then cuts the connection.
        assert!(!db.term.is_valid(), "{refusal}");
        assert_eq!(db.rows("SELECT count(*) FROM journal").await, ["0"]);
    }
}

#[tokio::test]
async fn only_a_fenced_transaction_can_write_and_only_by_committing() {
    let db = Database::new().await;
    let insert = "INSERT INTO pools (id) VALUES ('p')";
    assert!(db.term.read().await.unwrap().batch_execute(insert).await.is_err());
    assert!(db.term.snapshot().await.unwrap().batch_execute(insert).await.is_err());
    // More often than the pool has connections.
    for _ in 0..10 {
        db.term.write().await.unwrap().batch_execute(insert).await.unwrap();
    }
    let tx = db.term.write().await.unwrap();
    tx.batch_execute(insert).await.unwrap();
    tx.batch_execute(insert).await.unwrap_err();
    assert!(db.term.is_valid());
    assert!(tx.commit().await.is_err() && !db.term.is_valid());
    assert_eq!(db.rows("SELECT count(*) FROM pools").await, ["0"]);
}

#[tokio::test]
async fn an_idle_transaction_loses_its_locks() {
    let db = Database::new().await;
    let idle = db.term.write().await.unwrap();
    idle.batch_execute("UPDATE ledger SET batch = 1000").await.unwrap();
    assert_eq!(timeout(PATIENCE, db.credit("c1", "1")).await.unwrap().unwrap().funds[0].version, 1);
    assert!(idle.commit().await.is_err());
}

#[tokio::test]
async fn a_schema_from_a_newer_saltgate_is_refused_even_by_a_standby() {
    let db = Database::new().await;
    let mut standby = candidate(&db.url);
    assert!(standby.try_lead().await.unwrap().is_none());
    db.rows("INSERT INTO refinery_schema_history (version, name) VALUES (999, 'later')").await;
    db.term.resign();
    for mut daemon in [standby, candidate(&db.url)] {
        let Err(Error::Schema(why)) = daemon.lead().await else { panic!("it led") };
        assert!(why.contains("version 999") && why.contains("upgrade saltgate"), "{why}");
    }
}

#[tokio::test]
async fn a_migration_that_waits_for_a_long_reader_holds_up_no_settlement() {
    let db = Database::new().await;
    let (reader, mut migrator) = (db::connect(&db.url).await.unwrap(), db::connect(&db.url).await.unwrap());
    reader.batch_execute("BEGIN; SELECT FROM balances").await.unwrap();
    let name = format!("V{}__later", db::MIGRATIONS.len() + 1);
    let scripts = [&db::MIGRATIONS[..], &[(&*name, "ALTER TABLE balances ADD later integer")]].concat();
    let settling = async {
        let waiters = "SELECT FROM pg_locks WHERE relation = 'balances'::regclass AND NOT granted";
        while db.rows(waiters).await.is_empty() {}
        db.settle(&[&db.record(1, 1)]).await;
        reader.batch_execute("COMMIT").await.unwrap();
    };
    let both = async { tokio::join!(db::migrate_to(&mut migrator, &scripts), settling).0 };
    assert_eq!(timeout(PATIENCE, both).await.unwrap().unwrap(), (8, 9));
    assert!(db.term.is_valid());
}
