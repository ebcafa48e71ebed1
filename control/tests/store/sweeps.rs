use saltgate_control::store::roster::{self, Member};
use saltgate_core::{
    ids::RunId,
    usage::{Record, Tokens},
};
use uuid::Uuid;

use crate::database::*;

const PARTS: &str =
    "SELECT part, outcome, cached_tokens, completion_tokens, cost FROM journal ORDER BY batch, part";

#[tokio::test]
async fn a_returning_proxy_appends_the_difference_once() {
    let db = Database::new().await;
    db.credit("c1", "10").await.unwrap();
    let record = db.record(1000, 337);
    assert_eq!(db.sweep(&[&checkpoint(&record, 320)]).await[0].balance, amount("8.36"));
    // The stream goes on, and the proxy lapses again.
    db.sweep(&[&checkpoint(&record, 330)]).await;
    db.settle(&[&record, &record]).await;
    db.settle(&[&record, &checkpoint(&record, 400)]).await;
    assert_eq!(db.rows(PARTS).await, ["0 proxy_died 0 320 1.64", "1 completed 0 17 0.034"]);
    assert_eq!(db.books().await, "8.326 0");
}

#[tokio::test]
async fn a_difference_in_the_tenants_favour_drains_its_arrears() {
    let db = Database::new().await;
    db.credit("c1", "0.5").await.unwrap();
    let record = db.record(1000, 10);
    let cached = Record { tokens: Tokens { cached: 1000, ..record.tokens }, ..record.clone() };
    db.settle(&[&checkpoint(&record, 10), &cached]).await;
    assert_eq!(db.rows(PARTS).await, ["0 proxy_died 0 10 1.02", "1 completed 1000 0 -0.9"]);
    assert_eq!(db.rows("SELECT amount FROM arrears ORDER BY id").await, ["0.52", "-0.52"]);
    assert_eq!(db.books().await, "0.38 0");
}

#[tokio::test]
async fn a_checkpoint_of_a_settled_request_changes_nothing() {
    let db = Database::new().await;
    let record = db.record(1000, 100);
    db.settle(&[&record]).await;
    db.sweep(&[&checkpoint(&record, 50)]).await;
    db.settle(&[&checkpoint(&record, 150)]).await;
    assert_eq!(db.rows(PARTS).await, ["0 completed 0 100 1.2"]);
}

#[tokio::test]
async fn a_dead_proxys_disk_counts_only_if_it_knows_more() {
    let db = Database::new().await;
    let record = db.record(1000, 0);
    db.sweep(&[&checkpoint(&record, 50)]).await;
    db.settle(&[&checkpoint(&record, 40), &checkpoint(&record, 50)]).await;
    assert_eq!(db.books().await, "0 1.1");
    db.settle(&[&checkpoint(&record, 500)]).await;
    db.settle(&[&checkpoint(&record, 500)]).await;
    assert_eq!(db.rows(PARTS).await, ["0 proxy_died 0 50 1.1", "1 proxy_died 0 450 0.9"]);
}

#[tokio::test]
async fn a_refund_is_the_last_word_on_a_swept_request() {
    let db = Database::new().await;
    let record = db.record(1000, 500);
    db.sweep(&[&checkpoint(&record, 100)]).await;
    db.refund("r1", &record).await.unwrap();
    db.settle(&[&record]).await;
    assert_eq!(db.books().await, "0 0");
}

#[tokio::test]
async fn a_bad_final_record_is_resolved_against_what_the_sweep_charged() {
    let db = Database::new().await;
    let (impossible, moved) = (db.record(1000, 10_001), db.record(1000, 200));
    db.sweep(&[&checkpoint(&impossible, 100), &checkpoint(&moved, 100)]).await;
    db.settle(&[&impossible, &Record { key: "key-b".parse().unwrap(), ..moved }]).await;
    assert_eq!(db.rows("SELECT charged FROM quarantine").await, ["1.2", "1.2"]);
    assert_eq!(db.books().await, "0 2.4");

    let resolved = db.resolve("q1", &impossible, [1000, 0, 500]).await.unwrap();
    assert_eq!(resolved.receipt.entry.amount, amount("-0.8"));
    assert_eq!(db.refund("r1", &impossible).await.unwrap().receipt.entry.amount, amount("2"));
    assert_eq!(db.books().await, "0 1.2");
}

#[tokio::test]
async fn the_roster_follows_a_run_from_joining_to_removal() {
    let db = Database::new().await;
    let (term, other) = (&db.term, member(RunId(Uuid::from_u128(2))));
    roster::join(term, &member(RUN)).await.unwrap();
    roster::join(term, &Member { name: "edge\0-1".into(), ..other.clone() }).await.unwrap();
    let (ended, open) = (db.record(1000, 0), db.record(2000, 0));
    roster::save_checkpoint(term, RUN, &[checkpoint(&ended, 0)]).await.unwrap();
    roster::save_checkpoint(term, RUN, &[checkpoint(&open, 0)]).await.unwrap();
    assert_eq!(roster::sweep(term, RUN).await.unwrap()[0].balance, amount("-2"));
    assert_eq!(roster::sweep(term, RUN).await.unwrap(), []);
    let listed = roster::list(term).await.unwrap();
    assert!(listed[0].lapsed_at.is_some() && listed[1] == other, "{listed:?}");

    roster::join(term, &member(RUN)).await.unwrap();
    db.rows("UPDATE roster SET checkpoint = '{\"v0\": 1}'").await;
    assert_eq!(roster::sweep(term, other.run).await.unwrap(), []);
    roster::remove(term, other.run).await.unwrap();
    assert_eq!(roster::list(term).await.unwrap(), [member(RUN)]);
}
