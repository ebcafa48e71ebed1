//! Prices, each from an instant on. Requests carry their own stamp, so the past is never rewritten.

use std::collections::HashMap;

use saltgate_admin::{DatedPrices, Model, NewPrices, Prices};
use saltgate_core::{money, time::UnixMs};
use tokio_postgres::Row;

use super::{Edit, Error, Result, models};
use crate::db::{Client, Sql};

/// The price columns of the journal and the rollups.
pub const STAMPED: [&str; 3] = ["price_input", "price_output", "price_cached"];

/// Reads the input, output and cached price from these columns.
pub fn read(row: &Row, [input, output, cached]: [&str; 3]) -> Result<Prices> {
    let price = |name| row.try_get(name).map(|Sql(price)| price);
    Ok(Prices { input: price(input)?, output: price(output)?, cached: price(cached)? })
}

/// Each model's prices, oldest first.
pub(super) async fn of(db: &Client, models: &[&str]) -> Result<HashMap<String, Vec<DatedPrices>>> {
    let mut prices = HashMap::<_, Vec<_>>::new();
    for row in
        db.query("SELECT * FROM prices WHERE model = ANY($1) ORDER BY effective_at", &[&models]).await?
    {
        prices.entry(row.try_get("model")?).or_default().push(DatedPrices {
            effective_at: row.try_get("effective_at")?,
            prices: read(&row, ["input", "output", "cached"])?,
        });
    }
    Ok(prices)
}

pub async fn set(edit: &mut Edit, model: &str, new: &NewPrices) -> Result<Model> {
    let owner = models::get(&edit.db, model).await?.owner;
    insert(edit, model, new).await?;
    edit.audit("model.price", owner.as_deref(), model, new).await?;
    models::announce(edit, model).await
}

pub(super) async fn insert(edit: &Edit, model: &str, new: &NewPrices) -> Result<()> {
    let prices = money::Prices::new(new.input, new.output, new.cached.unwrap_or(new.input))?;
    let effective_at = new.effective_at.map_or(edit.now, UnixMs::from);
    if effective_at < edit.now {
        return Err(Error::Invalid("effective_at has passed; leave it out for prices that apply now".into()));
    }
    let insert = "INSERT INTO prices (model, effective_at, input, output, cached) VALUES ($1, $2, $3, $4, $5)
                  ON CONFLICT (model, effective_at) DO UPDATE SET input = $3, output = $4, cached = $5";
    let [input, output, cached] = [prices.input, prices.output, prices.cached].map(Sql);
    edit.db.execute(insert, &[&model, &Sql(effective_at), &input, &output, &cached]).await?;
    Ok(())
}
