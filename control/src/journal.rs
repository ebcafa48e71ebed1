//! The usage journal. A row is inserted once and is the charge: balances move in its transaction.

mod plan;
mod retention;
mod rollups;
mod rows;
mod upkeep;
mod window;

use std::time::Instant;

pub use retention::{Retention, retire};
pub use rollups::roll_up;
use saltgate_core::{ids::RequestId, money::Money, time::UnixMs, usage::Record};
pub use upkeep::upkeep;
pub use window::minute_usage;

pub(crate) use self::plan::Origin;
use self::plan::{Charge, Plan, Suspect};
use crate::{
    db::Error,
    grants::Funds,
    leadership::Term,
    store::books::{Books, Cause, Posting},
};

/// Charges the records in one transaction. Settling a record again changes nothing, and one that cannot
/// be charged is quarantined. Returns the funds of every tenant that the records name.
pub async fn settle(term: &Term, records: &[Record]) -> Result<Vec<Funds>, Error> {
    if records.is_empty() {
        return Ok(Vec::new());
    }
    let began = Instant::now();
    let tx = term.write().await?;
    let settled = enter(&Books::open(&tx).await?, records, Origin::Proxy).await?;
    tx.commit().await?;
    term.metrics().settlement_seconds.observe(began.elapsed().as_secs_f64());
    Ok(settled.report(term))
}

/// What a batch comes to once its transaction commits.
pub(crate) struct Settled {
    funds: Vec<Funds>,
    results: [(&'static str, usize); 5],
    first_quarantined: Option<(RequestId, &'static str)>,
    earliest_end: Option<UnixMs>,
}

pub(crate) async fn enter(books: &Books<'_>, records: &[Record], origin: Origin) -> Result<Settled, Error> {
    let window = books.horizon..plan::latest_admission(books.now);
    let history = rows::history(books, records, &window).await?;
    let Plan { mut charges, mut suspects, repeats } = plan::make(records, history, &window, origin);

    let uncharged = suspects.iter().map(|suspect| suspect.record).chain(repeats.iter().copied());
    let postings = charges.iter().map(|charge| Posting {
        spender: Some((&charge.record.key, charge.record.admitted_at)),
        ..posting(charge.record, -charge.cost)
    });
    let postings: Vec<_> = postings.chain(uncharged.map(|record| posting(record, Money::ZERO))).collect();
    let funds = books.post(&postings).await?;

    let strangers = charges.extract_if(.., |charge| !funds.contains_key(&charge.record.tenant));
    // In front, so that these win over any later record of the same request.
    suspects.splice(..0, strangers.map(|charge| Suspect::of(charge.record, "its tenant does not exist")));
    rows::append(books, &charges).await?;
    rows::quarantine(books, &suspects).await?;

    let count = |wanted: fn(&Charge) -> bool| charges.iter().filter(|charge| wanted(charge)).count();
    let (swept, corrected) = (count(|charge| charge.swept), count(|charge| charge.part > 0));
    let ends = charges.iter().map(|charge| charge.record.admitted_at.plus(charge.record.duration_ms.into()));
    Ok(Settled {
        funds: funds.into_values().collect(),
        results: [
            ("settled", charges.len() - swept - corrected),
            ("swept", swept),
            ("corrected", corrected),
            ("repeated", repeats.len()),
            ("quarantined", suspects.len()),
        ],
        first_quarantined: suspects.first().map(|suspect| (suspect.record.request_id, suspect.reason)),
        earliest_end: ends.min(),
    })
}

fn posting(record: &Record, amount: Money) -> Posting<'_> {
    Posting { tenant: &record.tenant, amount, cause: Cause::Charge(record.request_id.0), spender: None }
}

impl Settled {
    pub fn report(self, term: &Term) -> Vec<Funds> {
        let metrics = term.metrics();
        for (result, records) in self.results {
            metrics.records.get_or_create(&[("result", result)]).inc_by(records as u64);
        }
        if let Some(end) = self.earliest_end {
            metrics.settlement_lag_seconds.observe(term.now().since(end) as f64 / 1000.0);
        }
        if let Some((request, reason)) = self.first_quarantined {
            let [.., (_, records)] = self.results;
            tracing::error!(records, first = %request, reason, "usage is quarantined, and awaits a resolution");
        }
        self.funds
    }
}
