use futures_util::future::join_all;
use saltgate_admin::{EntryKind, NewCredit, NewPayout, NewRefund, NewReversal, NewWriteOff};
use saltgate_control::store::money::{self, Error, Moved};
use saltgate_core::usage::Record;

use crate::database::*;

type Outcome = Result<Moved, Error>;

impl Database {
    async fn reverse(&self, id: &str, credit: &str) -> Outcome {
        let new = NewReversal { id: id.into(), credit_id: credit.into(), reason: "chargeback".into() };
        money::reverse(&self.term, "ops", &acme(), &new).await
    }

    async fn pay_out(&self, id: &str, asked: Option<&str>) -> Outcome {
        let new = NewPayout { id: id.into(), amount: asked.map(amount), reason: "on request".into() };
        money::pay_out(&self.term, "ops", &acme(), &new).await
    }

    async fn write_off(&self, id: &str, asked: Option<&str>) -> Outcome {
        let new = NewWriteOff { id: id.into(), amount: asked.map(amount), reason: "too small".into() };
        money::write_off(&self.term, "ops", &acme(), &new).await
    }
}

/// The amount and the books after it, or the kind of refusal and its message.
fn said(outcome: Outcome) -> String {
    match outcome {
        Ok(Moved { receipt, .. }) => {
            format!("{} leaves {} owing {}", receipt.entry.amount, receipt.balance, receipt.arrears)
        }
        Err(Error::Invalid(why)) => format!("invalid: {why}"),
        Err(Error::NotFound(why)) => format!("not found: {why}"),
        Err(Error::Conflict(why)) => format!("conflict: {why}"),
        Err(Error::Db(error)) => panic!("{error}"),
    }
}

#[track_caller]
fn refused(outcome: Outcome, kind: &str, cause: &str) {
    let said = said(outcome);
    assert!(said.starts_with(kind) && said.contains(cause), "{said}");
}

#[tokio::test]
async fn every_movement_happens_once_and_is_audited_and_listed() {
    let db = Database::new().await;
    let (charged, suspect) = (db.record(3000, 0), db.record(1, 10_001));
    db.settle(&[&charged, &suspect]).await;
    macro_rules! twice {
        ($movement:expr, $expected:literal) => {
            for repeated in [false, true] {
                let moved = $movement.await.unwrap();
                assert_eq!((moved.receipt.repeated, moved.funds.is_empty()), (repeated, repeated));
                let position = moved.receipt.balance - moved.receipt.arrears;
                assert!(moved.funds.iter().all(|funds| funds.balance == position));
                assert_eq!(said(Ok(moved)), $expected);
            }
        };
    }
    twice!(db.credit("c1", "1"), "1 leaves 0 owing 2");
    twice!(db.credit("c2", "10"), "10 leaves 8 owing 0");
    twice!(db.refund("r1", &charged), "3 leaves 11 owing 0");
    twice!(db.resolve("q1", &suspect, [2000, 1000, 200]), "-1.5 leaves 9.5 owing 0");
    twice!(db.pay_out("p1", Some("4")), "-4 leaves 5.5 owing 0");
    twice!(db.pay_out("p2", None), "-5.5 leaves 0 owing 0");
    twice!(db.reverse("v1", "c1"), "-1 leaves 0 owing 1");
    twice!(db.write_off("w1", Some("0.25")), "0.25 leaves 0 owing 0.75");
    twice!(db.write_off("w2", None), "0.75 leaves 0 owing 0");
    assert_eq!(db.books().await, "0 0");

    let arrears =
        db.rows("SELECT amount, cause, cause_id FROM arrears WHERE cause <> 'charge' ORDER BY id").await;
    let expected =
        ["-1 credit c1", "-2 credit c2", "1 correction v1", "-0.25 correction w1", "-0.75 correction w2"];
    assert_eq!(arrears, expected);
    let log = "SELECT actor, tenant, action, subject, detail->>'amount', detail->>'reason' FROM audit_log ORDER BY id";
    assert_eq!(
        db.rows(log).await,
        [
            "ops acme credit.create c1 1 -",
            "ops acme credit.create c2 10 -",
            "ops acme request.refund r1 3 bad reply",
            "ops acme request.resolve q1 -1.5 engine's log",
            "ops acme balance.pay_out p1 -4 on request",
            "ops acme balance.pay_out p2 -5.5 on request",
            "ops acme credit.reverse v1 -1 chargeback",
            "ops acme arrears.write_off w1 0.25 too small",
            "ops acme arrears.write_off w2 0.75 too small",
        ]
    );

    let page = money::entries(&db.client, &acme(), None, None, 0, Some(3)).await.unwrap();
    let rest = money::entries(&db.client, &acme(), None, None, page[2].0, None).await.unwrap();
    let ids: Vec<_> = page.iter().chain(&rest).map(|(_, entry)| entry.id.as_str()).collect();
    assert_eq!(ids, ["c1", "c2", "r1", "q1", "p1", "p2", "v1", "w1", "w2"]);
    let reversal = &rest[3].1;
    assert_eq!((reversal.kind, reversal.credit_id.as_deref()), (EntryKind::Reversal, Some("c1")));
    let first = Some(page[0].1.created_at);
    assert!(money::entries(&db.client, &acme(), None, first, 0, None).await.unwrap().is_empty());
    assert_eq!(money::entries(&db.client, &acme(), first, None, 0, None).await.unwrap().len(), 9);
}

#[tokio::test]
async fn what_the_books_do_not_allow_is_refused_and_changes_nothing() {
    let db = Database::new().await;
    let (charged, free) = (db.record(1000, 0), db.record(0, 0));
    let (open, resolved) = (db.record(1, 10_001), db.record(1, 10_001));
    db.settle(&[&charged, &free, &open, &resolved]).await;
    for id in ["c1", "c2"] {
        db.credit(id, "5").await.unwrap();
    }
    db.reverse("v1", "c1").await.unwrap();
    db.refund("r1", &charged).await.unwrap();
    db.resolve("q1", &resolved, [0; 3]).await.unwrap();
    db.pay_out("p1", Some("1")).await.unwrap();
    let of_bolt = |record: &Record| Record { tenant: "bolt".parse().unwrap(), ..record.clone() };

    refused(db.credit("c1", "6").await, "conflict", "a credit of 5");
    refused(db.credit("r1", "1").await, "conflict", "a refund of 1");
    refused(db.pay_out("c1", Some("5")).await, "conflict", "a credit of 5");
    refused(db.pay_out("p1", Some("2")).await, "conflict", "a payout of 1");
    refused(db.reverse("v1", "c2").await, "conflict", "a credit reversal");
    refused(db.refund("r1", &free).await, "conflict", "a refund");
    refused(db.resolve("q1", &resolved, [1, 0, 0]).await, "conflict", "a resolution");
    refused(db.reverse("x", "c1").await, "conflict", "was reversed by \"v1\"");
    refused(db.refund("x", &charged).await, "conflict", "was refunded by \"r1\"");
    refused(db.resolve("x", &resolved, [0; 3]).await, "conflict", "was resolved by \"q1\"");
    refused(db.refund("x", &free).await, "conflict", "cost nothing");
    refused(db.refund("x", &open).await, "conflict", "is quarantined");
    refused(db.pay_out("x", Some("4.000000000001")).await, "conflict", "more than the balance");
    refused(db.write_off("x", None).await, "conflict", "has no arrears");
    refused(db.reverse("x", "c3").await, "not found", "no credit");
    refused(db.refund("x", &of_bolt(&charged)).await, "not found", "no request");
    refused(db.resolve("x", &of_bolt(&open), [0; 3]).await, "not found", "no quarantined request");
    refused(db.resolve("x", &charged, [0; 3]).await, "not found", "no quarantined request");
    refused(db.resolve("x", &open, [1, 2, 0]).await, "invalid", "cached_tokens");
    refused(db.credit("x", "0").await, "invalid", "above zero");
    refused(db.pay_out("x", Some("-1")).await, "invalid", "above zero");
    refused(db.write_off("x", Some("-1")).await, "invalid", "above zero");
    refused(db.credit("x", "1000000000000000").await, "invalid", "take the balance above");
    for id in ["", "a\0", "a\nb", &"a".repeat(129)] {
        refused(db.credit(id, "1").await, "invalid", "id takes");
        refused(db.reverse("x", id).await, "invalid", "credit_id takes");
    }
    for reason in [" ", "a\0", &"é".repeat(1001)] {
        let new = NewRefund { id: "x".into(), request_id: charged.request_id.0, reason: reason.into() };
        refused(money::refund(&db.term, "ops", &acme(), &new).await, "invalid", "reason");
    }
    let new = NewCredit { id: "x".into(), amount: amount("1"), reason: None };
    refused(money::credit(&db.term, "ops", &"nobody".parse().unwrap(), &new).await, "not found", "no tenant");

    assert_eq!(db.books().await, "4 0");
    assert_eq!(db.rows("SELECT count(*) FROM audit_log").await, ["6"]);
    assert!(db.term.is_valid());
}

#[tokio::test]
async fn racing_movements_cannot_repeat_or_overdraw() {
    let db = Database::new().await;
    let credits = join_all((0..10).map(|_| db.credit("c1", "3"))).await;
    assert_eq!(credits.into_iter().filter(|moved| !moved.as_ref().unwrap().receipt.repeated).count(), 1);
    let ids: Vec<_> = (0..10).map(|n| format!("p{n}")).collect();
    let payouts = join_all(ids.iter().map(|id| db.pay_out(id, Some("1")))).await;
    assert_eq!(payouts.iter().filter(|payout| payout.is_ok()).count(), 3);
    assert_eq!(db.books().await, "0 0");
}

#[tokio::test]
async fn a_closed_tenant_can_pay_what_it_owes_and_no_more() {
    let db = Database::new().await;
    db.rows("UPDATE tenants SET status = 'closed'").await;
    db.settle(&[&db.record(2000, 0)]).await;
    refused(db.credit("c1", "2.01").await, "conflict", "up to its arrears of 2");
    assert_eq!(said(db.credit("c1", "2").await), "2 leaves 0 owing 0");
}

#[tokio::test]
async fn records_of_no_tenant_or_of_the_future_can_be_resolved() {
    let db = Database::new().await;
    let stranger = Record { tenant: "nobody".parse().unwrap(), ..db.record(1000, 0) };
    let early = Record { admitted_at: db.days_ago(-400), ..db.record(1000, 0) };
    db.settle(&[&stranger, &early]).await;
    refused(db.resolve("q1", &stranger, [1000, 0, 0]).await, "not found", "no tenant");
    assert_eq!(said(db.resolve("q1", &stranger, [0; 3]).await), "0 leaves 0 owing 0");
    let funds = db.resolve("q1", &early, [1000, 0, 0]).await.unwrap().funds;
    assert!(funds[0].month <= db.term.now().month() && funds[0].month_spent == amount("1"));
}
