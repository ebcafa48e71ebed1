//! Guaranteed parts of a pool, which together never exceed it.

use saltgate_admin::{NewReservation, Pool, Reservation};
use saltgate_core::catalog;
use serde_json::json;
use tokio_postgres::Row;

use super::{Edit, Error, Result, check, pools, tenants};

/// For a query of `pools`, to be passed to [`read`].
pub(super) const COLUMNS: &str = "
    ARRAY(SELECT tenant FROM reservations WHERE pool = id ORDER BY tenant) AS holders,
    ARRAY(SELECT percent FROM reservations WHERE pool = id ORDER BY tenant) AS percents,
    ARRAY(SELECT cache_tokens FROM reservations WHERE pool = id ORDER BY tenant) AS caches";

/// `kv_tokens` is of all the pool's engines that are not draining.
pub(super) fn read(row: &Row, kv_tokens: u64) -> Result<Vec<Reservation>> {
    let (holders, percents, caches): (Vec<String>, Vec<i32>, Vec<i64>) =
        (row.try_get("holders")?, row.try_get("percents")?, row.try_get("caches")?);
    let reservations =
        holders.into_iter().zip(percents).zip(caches).map(|((tenant, percent), cache_tokens)| {
            let (percent, cache_tokens) = (percent.unsigned_abs(), cache_tokens.unsigned_abs());
            let cache_permille = (cache_tokens * 1000).div_ceil(kv_tokens.max(1));
            let sold_percent = (u64::from(percent) * 10 + cache_permille) as f64 / 10.0;
            Reservation { tenant, percent, cache_tokens, sold_percent }
        });
    Ok(reservations.collect())
}

fn sold_permille(reservation: &Reservation) -> u64 {
    (reservation.sold_percent * 10.0).round() as u64
}

pub(super) fn item(reservation: &Reservation) -> Result<catalog::Reservation> {
    let (percent, sold) = (reservation.percent, sold_permille(reservation).min(1000) as u32);
    Ok(catalog::Reservation {
        tenant: reservation.tenant.parse()?,
        percent,
        cache_permille: sold - percent * 10,
    })
}

/// For a pool as a change has left it.
pub(super) fn check(pool: &Pool) -> Result<()> {
    let id = &pool.id;
    if pool.reservations.iter().any(|held| held.cache_tokens > 0)
        && (pool.kv_tokens.is_none() || pool.engines.iter().all(|engine| engine.draining))
    {
        return Err(Error::Conflict(format!(
            "cache_tokens are reserved in the pool {id:?}, which takes an engine and the size of its KV cache; \
             set the pool's kv_tokens, or wait until its engines report theirs"
        )));
    }
    let sold: u64 = pool.reservations.iter().map(sold_permille).sum();
    if sold > 1000 {
        return Err(Error::Conflict(format!(
            "reservations would take {}% of the pool {id:?}, cache_tokens included; lower one, or add an engine",
            sold as f64 / 10.0
        )));
    }
    Ok(())
}

/// `measured_kv_tokens` is the smallest cache that the pool's engines report.
pub async fn put(
    edit: &mut Edit,
    (pool, tenant): (&str, &str),
    new: &NewReservation,
    measured_kv_tokens: Option<u64>,
) -> Result<Pool> {
    pools::get(&edit.db, pool).await?;
    tenants::ensure_open(&edit.db, tenant).await?;
    let (percent, cache_tokens) =
        (check::within("percent", new.percent, 1..=100)?, check::rate("cache_tokens", new.cache_tokens)?);
    if let Some(measured) = measured_kv_tokens.filter(|&measured| measured > 0 && cache_tokens > 0) {
        let update = "UPDATE pools SET kv_tokens = coalesce(kv_tokens, $2) WHERE id = $1";
        edit.db.execute(update, &[&pool, &check::rate("kv_tokens", measured)?]).await?;
    }
    let upsert = "INSERT INTO reservations VALUES ($1, $2, $3, $4)
                  ON CONFLICT (pool, tenant) DO UPDATE SET percent = $3, cache_tokens = $4";
    edit.db.execute(upsert, &[&pool, &tenant, &percent, &cache_tokens]).await?;
    edit.audit("reservation.set", Some(tenant), pool, new).await?;
    check(&pools::get(&edit.db, pool).await?)?;
    pools::announce(edit, pool).await
}

pub async fn release(edit: &mut Edit, pool: &str, tenant: &str) -> Result<Pool> {
    pools::get(&edit.db, pool).await?;
    if edit.db.execute("DELETE FROM reservations WHERE pool = $1 AND tenant = $2", &[&pool, &tenant]).await?
        == 0
    {
        return Err(Error::NotFound("reservation in this pool for", tenant.into()));
    }
    edit.audit("reservation.release", Some(tenant), pool, &json!({})).await?;
    pools::announce(edit, pool).await
}

/// For a tenant that is closing.
pub(super) async fn release_all(edit: &mut Edit, tenant: &str) -> Result<()> {
    for row in edit.db.query("SELECT pool FROM reservations WHERE tenant = $1", &[&tenant]).await? {
        release(edit, row.try_get(0)?, tenant).await?;
    }
    Ok(())
}
