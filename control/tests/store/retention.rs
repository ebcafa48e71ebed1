use std::num::NonZeroU32;

use saltgate_control::{
    journal::{self, Retention},
    store::{funds, roster},
};
use saltgate_core::{time::UnixMs, usage::Record};
use tokio::time::timeout;

use crate::database::*;

/// 2025-01-01T00:00:00Z.
const NEW_YEAR: i64 = 1_735_689_600_000;

impl Database {
    fn admitted(&self, at: i64, prompt: u32, completion: u32) -> Record {
        Record { admitted_at: UnixMs(at), ..self.record(prompt, completion) }
    }

    async fn retire(&self, days: i64) -> Retention {
        journal::retire(&self.term, NonZeroU32::new(days.try_into().unwrap()).unwrap()).await.unwrap()
    }
}

#[tokio::test]
async fn rollups_add_each_row_once_by_utc_day_key_model_and_price() {
    let db = Database::new().await;
    let (eve, swept) = (db.admitted(NEW_YEAR - 1, 1000, 0), db.admitted(NEW_YEAR, 1000, 500));
    db.settle(&[&eve, &checkpoint(&swept, 100)]).await;
    journal::roll_up(&db.term).await.unwrap();
    let mut cheaper = db.admitted(NEW_YEAR, 1000, 0);
    cheaper.prices.input = "500".parse().unwrap();
    let other_key = Record { key: "key-b".parse().unwrap(), ..db.admitted(NEW_YEAR, 1, 0) };
    let other_model = Record { model: "tiny".into(), ..db.admitted(NEW_YEAR, 2, 0) };
    db.settle(&[&eve, &swept, &cheaper, &other_key, &other_model]).await;
    db.settle(&[&db.admitted(NEW_YEAR + DAY_MS - 1, 1000, 0)]).await;
    tokio::try_join!(journal::roll_up(&db.term), journal::roll_up(&db.term)).unwrap();
    let read =
        "SELECT day, key, model, price_input, requests, prompt_tokens, completion_tokens, trim_scale(cost)
                FROM rollups ORDER BY 1, 2, 3, 4";
    assert_eq!(
        db.rows(read).await,
        [
            "2024-12-31 key-a small 1000 1 1000 0 1",
            "2025-01-01 key-a small 500 1 1000 0 0.5",
            "2025-01-01 key-a small 1000 2 2000 500 3",
            "2025-01-01 key-a tiny 1000 1 2 0 0.002",
            "2025-01-01 key-b small 1000 1 1 0 0.001",
        ]
    );
}

#[tokio::test]
async fn a_dropped_month_keeps_its_totals_and_a_replay_charges_nothing() {
    let db = Database::new().await;
    let (dropped, kept) = (db.admitted(NEW_YEAR - 1, 1000, 0), db.admitted(NEW_YEAR, 2000, 0));
    db.settle(&[&dropped, &kept]).await;
    journal::roll_up(&db.term).await.unwrap();
    let age_days = (db.term.now().0 - NEW_YEAR) / DAY_MS;
    assert_eq!(db.retire(age_days + 2).await, Retention::Done);
    assert_eq!(db.rows("SELECT count(*) FROM journal").await, ["2"]);
    assert_eq!(db.retire(age_days).await, Retention::Done);
    assert_eq!(db.rows("SELECT cost FROM journal").await, ["2"]);

    db.settle(&[&dropped, &kept]).await;
    db.sweep(&[&checkpoint(&dropped, 5)]).await;
    assert_eq!(db.books().await, "0 3");
    assert_eq!(db.rows("SELECT to_regclass('journal_2024_12')").await, ["-"]);
    let reasons = db.rows("SELECT reason FROM quarantine").await;
    assert!(matches!(&reasons[..], [one] if one.contains("may have been charged already")), "{reasons:?}");

    let tx = db.term.write().await.unwrap();
    assert_eq!(funds::track_key(&tx, &acme(), &kept.key, None).await.unwrap().keys[0].1.spent, amount("3"));
}

#[tokio::test]
async fn a_month_stays_while_anything_in_it_is_unsettled_or_being_read() {
    let db = Database::new().await;
    let record = db.admitted(NEW_YEAR - 1, 1000, 500);
    let month = record.admitted_at.month();
    db.sweep(&[&checkpoint(&record, 100)]).await;
    db.rows("UPDATE roster SET joined_at = '2024-12-31 23:00Z'").await;
    assert_eq!(db.retire(1).await, Retention::AwaitsRollups(month));
    journal::roll_up(&db.term).await.unwrap();
    assert_eq!(db.retire(1).await, Retention::AwaitsProxy(month, "edge-1".into()));

    db.settle(&[&record]).await;
    roster::remove(&db.term, RUN).await.unwrap();
    assert_eq!(db.retire(1).await, Retention::AwaitsRollups(month));
    journal::roll_up(&db.term).await.unwrap();
    let reader = db.term.snapshot().await.unwrap();
    assert_eq!(db.retire(1).await, Retention::AwaitsReaders(month));
    reader.commit().await.unwrap();

    assert_eq!(db.retire(1).await, Retention::Done);
    assert_eq!(db.rows("SELECT count(*) FROM journal").await, ["0"]);
    assert_eq!(db.rows("SELECT requests, trim_scale(cost) FROM rollups").await, ["1 2"]);
}

#[tokio::test]
async fn upkeep_rolls_up_and_counts_what_needs_an_operator() {
    let db = Database::new().await;
    let (open, resolved) = (db.record(1, 10_001), db.record(1, 10_001));
    db.settle(&[&db.record(1000, 0), &open, &resolved]).await;
    db.resolve("q1", &resolved, [0; 3]).await.unwrap();
    let until_rolled_up = async {
        while db.rows("SELECT cost FROM rollups").await != ["1"] {}
        db.term.resign();
    };
    timeout(PATIENCE, async { tokio::join!(journal::upkeep(&db.term, None), until_rolled_up) })
        .await
        .unwrap();
    let metrics = db.term.metrics().render(Default::default());
    assert!(metrics.contains("\nsaltgate_control_quarantine_open 1\n"), "{metrics}");
    assert!(metrics.contains("\nsaltgate_control_tenants_in_arrears 1\n"), "{metrics}");
}
