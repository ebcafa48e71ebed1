//! The one way in which balances, arrears and spend change: a batch of postings.

use foldhash::HashMap;
use jiff::civil::Date;
use saltgate_core::{
    ids::{KeyId, TenantId},
    money::Money,
    time::{Month, UnixMs},
};
use uuid::Uuid;

use super::funds;
use crate::{
    db::{Error, Sql, Tx},
    grants::Funds,
};

/// A transaction that holds the ledger's lock: no other moves money until it ends.
pub(crate) struct Books<'a> {
    pub tx: &'a Tx,
    pub batch: i64,
    pub now: UnixMs,
    /// Retention has removed the requests admitted before this.
    pub horizon: UnixMs,
}

pub(crate) struct Posting<'a> {
    pub tenant: &'a TenantId,
    /// What it adds to the balance less the arrears.
    pub amount: Money,
    pub cause: Cause<'a>,
    /// The key whose spend it changes, and when the request was admitted.
    pub spender: Option<(&'a KeyId, UnixMs)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Cause<'a> {
    Charge(Uuid),
    Credit(&'a str),
    Correction(&'a str),
}

/// One tenant's postings, summed. Only the latest month's spend is kept.
#[derive(Default)]
struct Sum {
    amount: Money,
    month: Option<Month>,
    month_spent: Money,
}

const MOVE_BALANCES: &str = "
    UPDATE balances b SET
        version = $1,
        balance = greatest(b.balance - b.arrears + d.amount, 0),
        arrears = greatest(b.arrears - b.balance - d.amount, 0),
        month = greatest(b.month, d.month),
        month_spent = CASE WHEN d.month = b.month THEN b.month_spent + d.spent
                           WHEN d.month > b.month THEN d.spent ELSE b.month_spent END
    FROM unnest($2::text[], $3::numeric[], $4::date[], $5::numeric[]) d (tenant, amount, month, spent)
    WHERE b.tenant = d.tenant
    RETURNING b.tenant, b.version, b.balance - b.arrears, b.month, b.month_spent";

const MOVE_KEYS: &str = "
    WITH latest AS (
        SELECT DISTINCT ON (tenant, key)
               tenant, key, coalesce(date_trunc(k.unit, d.day::timestamp)::date, k.period) AS period, sum(d.spent)
        FROM unnest($1::text[], $2::text[], $3::date[], $4::numeric[]) d (tenant, key, day, spent)
        JOIN key_spend k USING (tenant, key) GROUP BY 1, 2, 3 ORDER BY 1, 2, 3 DESC
    )
    UPDATE key_spend k SET
        period = greatest(k.period, d.period),
        spent = CASE WHEN d.period = k.period THEN k.spent + d.sum WHEN d.period > k.period THEN d.sum ELSE k.spent END
    FROM latest d WHERE k.tenant = d.tenant AND k.key = d.key
    RETURNING k.*";

const NOTE_ARREARS: &str = "
    INSERT INTO arrears (tenant, amount, cause, cause_id, batch, created_at)
    SELECT *, $5::bigint, $6::timestamptz FROM unnest($1::text[], $2::numeric[], $3::text[], $4::text[])";

impl<'a> Books<'a> {
    pub async fn open(tx: &'a Tx) -> Result<Self, Error> {
        let lock = "UPDATE ledger SET batch = batch + 1 RETURNING batch, clock_timestamp(), horizon";
        let row = tx.query_one(&tx.prepare_cached(lock).await?, &[]).await?;
        let (Sql(now), Sql(horizon)) = (row.try_get(1)?, row.try_get(2)?);
        Ok(Self { tx, batch: row.try_get(0)?, now, horizon })
    }

    /// Applies the postings in order. Returns the funds of each tenant that exists; the postings of
    /// any other have no effect.
    pub async fn post(&self, postings: &[Posting<'_>]) -> Result<HashMap<TenantId, Funds>, Error> {
        let mut sums = HashMap::<&TenantId, Sum>::default();
        let mut keys = HashMap::<(&TenantId, &KeyId, Date), Money>::default();
        for posting in postings {
            let sum = sums.entry(posting.tenant).or_default();
            sum.amount += posting.amount;
            let Some((key, admitted_at)) = posting.spender else { continue };
            let day = admitted_at.date();
            let month = Month(day.first_of_month());
            *keys.entry((posting.tenant, key, day)).or_default() -= posting.amount;
            if sum.month < Some(month) {
                (sum.month, sum.month_spent) = (Some(month), Money::ZERO);
            }
            if sum.month == Some(month) {
                sum.month_spent -= posting.amount;
            }
        }
        let mut funds = self.move_balances(&sums).await?;
        self.move_keys(&keys, &mut funds).await?;
        let before = sums.iter().filter_map(|(&id, sum)| Some((id, funds.get(id)?.balance - sum.amount)));
        self.note_arrears(postings, before.collect()).await?;
        Ok(funds)
    }

    async fn move_balances(&self, sums: &HashMap<&TenantId, Sum>) -> Result<HashMap<TenantId, Funds>, Error> {
        let (tenants, amounts, months, spent): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = sums
            .iter()
            .map(|(id, sum)| (id.as_str(), Sql(sum.amount), sum.month.map(Sql), Sql(sum.month_spent)))
            .collect();
        let statement = self.tx.prepare_cached(MOVE_BALANCES).await?;
        let rows = self.tx.query(&statement, &[&self.batch, &tenants, &amounts, &months, &spent]).await?;
        funds::by_tenant(&rows)
    }

    async fn move_keys(
        &self,
        keys: &HashMap<(&TenantId, &KeyId, Date), Money>,
        funds: &mut HashMap<TenantId, Funds>,
    ) -> Result<(), Error> {
        let (tenants, keys, days, spent): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = keys
            .iter()
            .map(|((tenant, key, day), &spent)| (tenant.as_str(), key.as_str(), *day, Sql(spent)))
            .collect();
        let statement = self.tx.prepare_cached(MOVE_KEYS).await?;
        funds::add_keys(funds, &self.tx.query(&statement, &[&tenants, &keys, &days, &spent]).await?)
    }

    /// Appends a row for each posting that changed what its tenant owes.
    async fn note_arrears(
        &self,
        postings: &[Posting<'_>],
        mut positions: HashMap<&TenantId, Money>,
    ) -> Result<(), Error> {
        let changes = postings.iter().filter_map(|posting| {
            let position = positions.get_mut(posting.tenant)?;
            let owed = (-*position).at_least_zero();
            *position += posting.amount;
            let change = (-*position).at_least_zero() - owed;
            (change != Money::ZERO).then(|| {
                let (cause, id) = match posting.cause {
                    Cause::Charge(request) => ("charge", request.to_string()),
                    Cause::Credit(id) => ("credit", id.to_owned()),
                    Cause::Correction(id) => ("correction", id.to_owned()),
                };
                (posting.tenant.as_str(), Sql(change), cause, id)
            })
        });
        let (tenants, amounts, causes, ids): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = changes.collect();
        if !tenants.is_empty() {
            let statement = self.tx.prepare_cached(NOTE_ARREARS).await?;
            self.tx
                .execute(&statement, &[&tenants, &amounts, &causes, &ids, &self.batch, &Sql(self.now)])
                .await?;
        }
        Ok(())
    }
}
