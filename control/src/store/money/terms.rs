//! What each kind of movement comes to, and when the books do not allow it.

use saltgate_core::{
    ids::{KeyId, TenantId},
    money::Money,
    time::UnixMs,
    usage::{Record, Tokens},
};
use uuid::Uuid;

use super::{Error, movement::Ask};
use crate::db::{self, Client, Sql};

/// Far inside the range of amounts that cross the sync link and the API as text.
const MAX_BALANCE: Money = Money::from_units(1_000_000_000_000_000);

#[derive(Clone, Copy)]
pub(super) struct Account {
    /// The balance less the arrears.
    pub position: Money,
    closed: bool,
}

pub(super) struct Terms {
    /// What it adds to the position.
    pub amount: Money,
    /// The key and the time of admission of the request that it corrects.
    pub request: Option<(KeyId, UnixMs)>,
}

struct Quarantined {
    record: Record,
    charged: Money,
    /// The id and amount of its resolution.
    resolution: Option<(String, Money)>,
}

impl Account {
    pub async fn read(client: &Client, tenant: &TenantId) -> Result<Option<Self>, Error> {
        let read = "SELECT balance - arrears, status IN ('closing', 'closed')
                    FROM balances JOIN tenants ON id = tenant WHERE tenant = $1";
        let Some(row) = client.query_opt(read, &[&tenant.as_str()]).await? else { return Ok(None) };
        let Sql(position) = row.try_get(0)?;
        Ok(Some(Self { position, closed: row.try_get(1)? }))
    }
}

pub(super) async fn of(
    client: &Client,
    tenant: &TenantId,
    account: Option<Account>,
    ask: Ask<'_>,
) -> Result<Terms, Error> {
    let Some(Account { position, closed }) = account else {
        // A quarantined record may name a tenant that does not exist, and must still be dismissed.
        if let Ask::Resolution(request, tokens) = ask
            && tokens == Tokens::default()
        {
            return resolution(client, tenant, request, tokens).await;
        }
        return Err(Error::NotFound(format!("there is no tenant {tenant}")));
    };
    let amount = match ask {
        Ask::Credit(amount) if closed && position + amount > Money::ZERO => {
            return Err(Error::Conflict(format!(
                "tenant {tenant} is closed, and takes credit only up to its arrears of {}",
                (-position).at_least_zero()
            )));
        }
        Ask::Credit(amount) if position + amount > MAX_BALANCE => {
            return Err(Error::Invalid(format!("amount would take the balance above {MAX_BALANCE}")));
        }
        Ask::Credit(amount) => amount,
        Ask::Payout(asked) => -up_to(asked, position, tenant, "balance")?,
        Ask::WriteOff(asked) => up_to(asked, -position, tenant, "arrears")?,
        Ask::Reversal(credit) => -reversible(client, tenant, credit).await?,
        Ask::Refund(request) => return refund(client, tenant, request).await,
        Ask::Resolution(request, tokens) => return resolution(client, tenant, request, tokens).await,
    };
    Ok(Terms { amount, request: None })
}

fn up_to(asked: Option<Money>, all: Money, tenant: &TenantId, what: &str) -> Result<Money, Error> {
    match asked.unwrap_or(all) {
        _ if all <= Money::ZERO => Err(Error::Conflict(format!("tenant {tenant} has no {what}"))),
        amount if amount > all => {
            Err(Error::Conflict(format!("{amount} is more than the {what} of tenant {tenant}: {all}")))
        }
        amount => Ok(amount),
    }
}

async fn reversible(client: &Client, tenant: &TenantId, credit: &str) -> Result<Money, Error> {
    let read = "SELECT c.amount, r.id FROM credits c
                LEFT JOIN corrections r ON (r.tenant, r.credit_id) = (c.tenant, c.id)
                WHERE c.tenant = $1 AND c.id = $2";
    let row = client.query_opt(read, &[&tenant.as_str(), &credit]).await?;
    let row = row.ok_or_else(|| Error::NotFound(format!("tenant {tenant} has no credit {credit:?}")))?;
    match (row.try_get(0)?, row.try_get::<_, Option<&str>>(1)?) {
        (_, Some(earlier)) => Err(Error::Conflict(format!("credit {credit:?} was reversed by {earlier:?}"))),
        (Sql(amount), None) => Ok(amount),
    }
}

async fn refund(client: &Client, tenant: &TenantId, request: Uuid) -> Result<Terms, Error> {
    let earlier = "SELECT id FROM corrections WHERE request_id = $1 AND kind = 'refund' AND tenant = $2";
    if let Some(row) = client.query_opt(earlier, &[&request, &tenant.as_str()]).await? {
        let id: &str = row.try_get(0)?;
        return Err(Error::Conflict(format!("request {request} was refunded by {id:?}")));
    }
    let (amount, key, admitted_at) = match quarantined(client, tenant, request).await? {
        Some(Quarantined { resolution: None, .. }) => {
            return Err(Error::Conflict(format!("request {request} is quarantined; resolve it instead")));
        }
        Some(Quarantined { record, charged, resolution: Some((_, resolved)) }) => {
            (charged - resolved, record.key, record.admitted_at)
        }
        None => {
            // Without the tenant, so that the planner has only the index of request ids to choose.
            let read = "SELECT tenant, sum(cost), key, admitted_at FROM journal WHERE request_id = $1
                        GROUP BY 1, 3, 4";
            let rows = client.query(read, &[&request]).await?;
            let row =
                rows.iter().find(|row| row.try_get(0).ok() == Some(tenant.as_str())).ok_or_else(|| {
                    Error::NotFound(format!("the journal holds no request {request} of tenant {tenant}"))
                })?;
            let (Sql(cost), Sql(key), Sql(admitted_at)) = (row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
            (cost, key, admitted_at)
        }
    };
    if amount <= Money::ZERO {
        return Err(Error::Conflict(format!("request {request} cost nothing")));
    }
    Ok(Terms { amount, request: Some((key, admitted_at)) })
}

async fn resolution(
    client: &Client,
    tenant: &TenantId,
    request: Uuid,
    tokens: Tokens,
) -> Result<Terms, Error> {
    match quarantined(client, tenant, request).await? {
        None => Err(Error::NotFound(format!("tenant {tenant} has no quarantined request {request}"))),
        Some(Quarantined { resolution: Some((id, _)), .. }) => {
            Err(Error::Conflict(format!("request {request} was resolved by {id:?}")))
        }
        Some(Quarantined { record, charged, resolution: None }) => Ok(Terms {
            amount: charged - record.prices.cost(tokens),
            request: Some((record.key, record.admitted_at)),
        }),
    }
}

async fn quarantined(
    client: &Client,
    tenant: &TenantId,
    request: Uuid,
) -> Result<Option<Quarantined>, Error> {
    let read = "SELECT q.record, q.charged, r.id, r.amount, least(q.admitted_at, q.quarantined_at)
                FROM quarantine q
                LEFT JOIN corrections r ON r.request_id = q.request_id AND r.kind = 'resolution'
                WHERE q.request_id = $1 AND q.tenant = $2";
    let Some(row) = client.query_opt(read, &[&request, &tenant.as_str()]).await? else { return Ok(None) };
    let record: Record = serde_json::from_str(row.try_get(0)?)
        .map_err(|error| db::Error::Corrupt(format!("an unreadable record of request {request}: {error}")))?;
    // A date in the future would move the tenant's budget on to a month that has not begun.
    let (Sql(charged), Sql(admitted_at)) = (row.try_get(1)?, row.try_get(4)?);
    let (id, amount): (Option<String>, Option<Sql<Money>>) = (row.try_get(2)?, row.try_get(3)?);
    let resolution = id.zip(amount.map(|amount| amount.0));
    Ok(Some(Quarantined { record: Record { admitted_at, ..record }, charged, resolution }))
}
