use futures_util::future::join_all;
use jiff::ToSpan;
use saltgate_admin::Reset;
use saltgate_control::{db::Sql, grants::KeySpend, journal, store::funds};
use saltgate_core::{
    ids::RunId,
    money::{Money, Prices},
    time::UnixMs,
    usage::{Outcome, Record, Tokens},
};
use uuid::Uuid;

use crate::database::*;

#[tokio::test]
async fn redelivery_charges_once_and_a_shortfall_becomes_arrears() {
    let db = Database::new().await;
    db.credit("c1", "10").await.unwrap();
    let (first, second) = (db.record(1000, 500), db.record(200, 100));
    db.settle(&[&first, &second, &first, &second]).await;
    let funds = db.settle(&[&second, &first]).await;
    assert_eq!(db.rows("SELECT cost FROM journal ORDER BY cost DESC").await, ["2", "0.4"]);
    assert_eq!((funds[0].balance, funds[0].month_spent), (amount("7.6"), amount("2.4")));
    assert_eq!(db.books().await, "7.6 0");

    let abort = Record { outcome: Outcome::ClientLeft, ..db.record(120_000, 0) };
    for _ in 0..2 {
        assert_eq!(db.settle(&[&abort]).await[0].balance, amount("-112.4"));
        assert_eq!(db.books().await, "0 112.4");
        let owed = db.rows("SELECT amount, cause, cause_id FROM arrears").await;
        assert_eq!(owed, [format!("112.4 charge {}", abort.request_id)]);
    }
    let metrics = db.term.metrics().render(Default::default());
    assert!(metrics.contains("saltgate_control_records_total{result=\"settled\"} 3\n"), "{metrics}");
    assert!(metrics.contains("saltgate_control_records_total{result=\"repeated\"} 5\n"), "{metrics}");
}

#[tokio::test]
async fn a_row_holds_its_whole_record() {
    let db = Database::new().await;
    let record = Record {
        admitted_at: UnixMs(1_735_689_599_999),
        model: "o'brien/\"x\"\t\\N; --".into(),
        tokens: Tokens { prompt: 1000, cached: 900, completion: 7 },
        fanout: 3,
        degraded: true,
        ..db.record(1, 10)
    };
    db.settle(&[&record]).await;
    let read = "SELECT admitted_at AT TIME ZONE 'UTC', prompt_tokens, cached_tokens, completion_tokens,
                       window_tokens, fanout, max_tokens, duration_ms, ttft_ms, part, swept, estimated, degraded,
                       tenant, key, model, tier, endpoint, outcome, price_input, price_output, price_cached, cost
                FROM journal_2024_12";
    let row = "2024-12-31 23:59:59.999 1000 900 7 11 3 10000 300 20 0 f f t \
               acme key-a o'brien/\"x\"\t\\N; -- shared chat completed 1000 2000 100 0.204";
    assert_eq!(db.rows(read).await, [row]);
}

#[tokio::test]
async fn amounts_cross_to_postgres_and_back_exactly() {
    let db = Database::new().await;
    let powers = (0..38).map(|exponent| 10_i128.pow(exponent));
    for picos in powers.flat_map(|power| [power, power - 1, -power - 1]).chain([i128::MAX, -i128::MAX]) {
        let money = Money::from_picos(picos);
        let both = "SELECT $1::numeric::text, $2::text::numeric";
        let row = db.client.query_one(both, &[&Sql(money), &money.to_string()]).await.unwrap();
        assert_eq!((row.get::<_, String>(0), row.get::<_, Sql<Money>>(1).0), (money.to_string(), money));
    }
    for unfit in ["0.0000000000001", "1e30", "NaN", "Infinity"] {
        let row = db.client.query_one("SELECT $1::text::numeric", &[&unfit]).await.unwrap();
        assert!(row.try_get::<_, Sql<Money>>(0).is_err(), "{unfit}");
    }
}

#[tokio::test]
async fn overlapping_batches_at_once_charge_each_request_once() {
    let db = Database::new().await;
    db.credit("c1", "0.05").await.unwrap();
    let records: Vec<_> = (0..100).map(|_| db.record(1, 0)).collect();
    let batches = (0..8).map(|n| journal::settle(&db.term, &records[n * 10..n * 10 + 30]));
    let mut funds: Vec<_> = join_all(batches).await.into_iter().flat_map(Result::unwrap).collect();
    assert_eq!(db.books().await, "0 0.05");
    assert_eq!(db.rows("SELECT count(*), trim_scale(sum(amount)) FROM arrears").await, ["50 0.05"]);
    funds.sort_by_key(|funds| funds.version);
    assert!(
        funds.is_sorted_by(|older, newer| older.version < newer.version && older.balance >= newer.balance)
    );
    assert_eq!(funds::load(&db.term).await.unwrap(), funds[7..]);
}

#[tokio::test]
async fn no_bad_record_blocks_its_batch() {
    let db = Database::new().await;
    let good = || db.record(1000, 0);
    let dear = Prices { cached: "1001".parse().unwrap(), ..good().prices };
    let bad = [
        (Record { tokens: Tokens { prompt: 1, cached: 2, completion: 0 }, ..good() }, "more cached tokens"),
        (db.record(1, 10_001), "more output tokens"),
        (db.record(u32::MAX, 0), "more prompt tokens"),
        (Record { prices: dear, ..good() }, "a cached price"),
        (Record { tenant: "nobody".parse().unwrap(), ..good() }, "tenant does not exist"),
        (Record { model: "a\0b".into(), ..good() }, "cannot be stored"),
        (Record { tier: "t".repeat(5000).into(), ..good() }, "cannot be stored"),
        (Record { window_tokens: u64::MAX, ..good() }, "more tokens than any limit"),
        (Record { admitted_at: UnixMs(i64::MAX), ..good() }, "in the future"),
        (Record { admitted_at: db.days_ago(-40), ..good() }, "in the future"),
        (Record { admitted_at: UnixMs(i64::MIN), ..good() }, "older than"),
    ];
    let (first, last) = (good(), good());
    let batch: Vec<_> =
        [&first].into_iter().chain(bad.iter().map(|(record, _)| record)).chain([&last]).collect();
    for _ in 0..2 {
        let funds = db.settle(&batch).await;
        assert_eq!(funds.len(), 1);
        assert_eq!((funds[0].month, funds[0].month_spent), (last.admitted_at.month(), amount("2")));
    }
    for (record, reason) in &bad {
        let read = "SELECT reason, record FROM quarantine WHERE request_id = $1";
        let row = db.client.query_one(read, &[&record.request_id.0]).await.unwrap();
        assert!(row.get::<_, &str>(0).contains(reason), "{reason}");
        assert_eq!(&serde_json::from_str::<Record>(row.get(1)).unwrap(), record);
    }
    assert!(db.term.metrics().render(Default::default()).contains("{result=\"quarantined\"} 11\n"));

    db.rows("INSERT INTO tenants (id) VALUES ('nobody')").await;
    assert_eq!(db.settle(&[&bad[4].0]).await[0].balance, Money::ZERO);
    journal::roll_up(&db.term).await.unwrap();
    journal::minute_usage(&db.term, first.admitted_at.minute(), &[]).await.unwrap();
    assert_eq!(db.rows("SELECT sum(requests) FROM rollups").await, ["2"]);
}

#[tokio::test]
async fn only_the_latest_month_counts_towards_the_budget() {
    let db = Database::new().await;
    let at = |days, prompt| Record { admitted_at: db.days_ago(days), ..db.record(prompt, 0) };
    let (older, old, new) = (at(80, 1000), at(40, 2000), at(0, 4000));
    let month = |funds: Vec<saltgate_control::grants::Funds>| (funds[0].month, funds[0].month_spent);
    assert_eq!(
        month(db.settle(&[&older, &old, &at(80, 1000)]).await),
        (old.admitted_at.month(), amount("2"))
    );
    assert_eq!(month(db.settle(&[&new]).await), (new.admitted_at.month(), amount("4")));
    assert_eq!(month(db.settle(&[&at(40, 8000)]).await), (new.admitted_at.month(), amount("4")));
    assert_eq!(month(db.refund("r1", &old).await.unwrap().funds), (new.admitted_at.month(), amount("4")));
    assert_eq!(month(db.refund("r2", &new).await.unwrap().funds), (new.admitted_at.month(), Money::ZERO));
    assert_eq!(db.books().await, "0 10");
}

#[tokio::test]
async fn a_key_limit_that_resets_counts_only_its_latest_period() {
    for (reset, first_day) in [(Reset::Daily, 0), (Reset::Weekly, 1), (Reset::Monthly, 2)] {
        let db = Database::new().await;
        let (now, today) = (db.term.now(), db.term.now().date());
        let starts = [
            today,
            today - i64::from(today.weekday().to_monday_zero_offset()).days(),
            today.first_of_month(),
        ];
        let start: UnixMs = starts[first_day].in_tz("UTC").unwrap().timestamp().into();
        let at = |admitted_at, tokens| Record { admitted_at, ..db.record(tokens, 0) };
        let (old, late) = (at(UnixMs(start.0 - 1), 1000), at(UnixMs(start.0 - 1), 2000));
        let track = async || {
            let tx = db.term.write().await.unwrap();
            let funds = funds::track_key(&tx, &acme(), &old.key, Some(reset)).await.unwrap();
            tx.commit().await.unwrap();
            funds.keys[0].1
        };
        db.settle(&[&old]).await;
        assert_eq!(track().await, KeySpend { spent: amount("1"), until: Some(starts[first_day]) });

        let this_period =
            |text| KeySpend { spent: amount(text), until: Some(reset.after(starts[first_day])) };
        assert_eq!(db.settle(&[&at(start, 4000), &at(now, 8000)]).await[0].keys[0].1, this_period("12"));
        assert_eq!(db.settle(&[&late]).await[0].keys[0].1, this_period("12"));
        assert_eq!(db.refund("r", &old).await.unwrap().funds[0].keys[0].1, this_period("12"));
        assert_eq!(track().await, this_period("12"));
    }
}

#[tokio::test]
async fn a_key_limit_counts_all_that_the_key_ever_spent() {
    let db = Database::new().await;
    let (rolled_up, refunded) = (db.record(1000, 0), db.record(2000, 0));
    let other = Record { key: "key-b".parse().unwrap(), ..db.record(16_000, 0) };
    assert_eq!(db.settle(&[&rolled_up, &refunded, &other]).await[0].keys, []);
    journal::roll_up(&db.term).await.unwrap();
    db.refund("r1", &refunded).await.unwrap();
    let before = db.settle(&[&db.record(4000, 0)]).await.remove(0);

    let spent = |text| vec![(rolled_up.key.clone(), KeySpend { spent: amount(text), until: None })];
    for _ in 0..2 {
        let tx = db.term.write().await.unwrap();
        let tracked = funds::track_key(&tx, &acme(), &rolled_up.key, None).await.unwrap();
        tx.commit().await.unwrap();
        assert!(tracked.version > before.version);
        assert_eq!(tracked.keys, spent("5"));
    }
    // Admitted before the proxy heard of the limit.
    assert_eq!(db.settle(&[&db.record(8000, 0), &other]).await[0].keys, spent("13"));
    assert_eq!(db.refund("r2", &rolled_up).await.unwrap().funds[0].keys, spent("12"));
    assert_eq!(funds::load(&db.term).await.unwrap()[0].keys, spent("12"));
}

#[tokio::test]
async fn the_journal_stands_in_for_runs_that_cannot_report_their_minute() {
    let db = Database::new().await;
    let (minute, live) = (db.term.now().minute(), RunId(Uuid::from_u128(2)));
    let at = |admitted_at, prompt, completion| Record { admitted_at, ..db.record(prompt, completion) };
    let (early, late) = (minute.start(), UnixMs(minute.end().0 - 1));
    let returned = at(early, 100, 100);
    db.sweep(&[&checkpoint(&returned, 5)]).await;
    let impossible = Record { window_tokens: 4000, ..at(late, 1, 10_001) };
    let bolts = Record { tenant: "bolt".parse().unwrap(), ..at(late, 7, 0) };
    db.settle(&[&at(early, 1, 0), &at(late, 10, 20), &returned, &impossible, &bolts]).await;
    db.settle(&[&at(UnixMs(early.0 - 1), 500, 0), &at(minute.end(), 500, 0)]).await;
    db.settle(&[&Record { run: live, ..at(early, 500, 0) }, &Record { run: live, ..at(late, 1, 10_001) }])
        .await;

    let mut usage = journal::minute_usage(&db.term, minute, &[live]).await.unwrap();
    usage.sort();
    assert_eq!(usage, [(acme(), RUN, 4, 4231), (bolts.tenant, RUN, 1, 7)]);
    assert_eq!(journal::minute_usage(&db.term, minute, &[live, RUN]).await.unwrap(), []);
}

#[tokio::test]
async fn money_rows_cannot_be_changed() {
    let db = Database::new().await;
    db.settle(&[&Record { admitted_at: UnixMs(1_735_689_600_000), ..db.record(1, 1) }]).await;
    for table in
        ["journal", "journal_2025_01", "credits", "corrections", "arrears", "quarantine", "audit_log"]
    {
        for change in ["UPDATE {} SET tenant = 'bolt'", "DELETE FROM {}", "TRUNCATE {} CASCADE"] {
            let error = db.client.batch_execute(&change.replace("{}", table)).await.unwrap_err();
            assert!(
                error.as_db_error().unwrap().message().contains("only ever appended"),
                "{change} {table}"
            );
        }
    }
}
