//! Settlement's reads and writes of the journal and the quarantine.

use std::{collections::BTreeMap, ops::Range, pin::pin};

use foldhash::HashMap;
use saltgate_core::{
    ids::RequestId,
    money::Prices,
    time::{Month, UnixMs},
    usage::{Finish, Record, Tokens},
};
use tokio_postgres::{Row, binary_copy::BinaryCopyInWriter, types::Type};
use uuid::Uuid;

use super::plan::{Charge, Past, Suspect, Swept};
use crate::{
    db::{Error, Sql},
    store::books::Books,
};

const COPY: &str = "
    COPY journal (request_id, run, admitted_at, settled_at, batch, prompt_tokens, cached_tokens,
                  completion_tokens, window_tokens, fanout, max_tokens, duration_ms, ttft_ms, part, swept,
                  estimated, degraded, streamed, tenant, key, model, tier, endpoint, outcome, finish, price_input,
                  price_output, price_cached, cost)
    FROM STDIN (FORMAT binary)";

/// The types of those columns, each with how many in a row have it.
const COPY_TYPES: [(Type, usize); 7] = [
    (Type::UUID, 2),
    (Type::TIMESTAMPTZ, 2),
    (Type::INT8, 9),
    (Type::INT2, 1),
    (Type::BOOL, 4),
    (Type::TEXT, 7),
    (Type::NUMERIC, 4),
];

const CLOSED: &str = "
    SELECT request_id FROM quarantine WHERE request_id = ANY($1)
    UNION ALL SELECT request_id FROM corrections WHERE request_id = ANY($2)";

const QUARANTINE: &str = "
    INSERT INTO quarantine (request_id, admitted_at, tenant, reason, record, charged, batch, quarantined_at)
    SELECT *, $7::bigint, $8::timestamptz
    FROM unnest($1::uuid[], $2::timestamptz[], $3::text[], $4::text[], $5::text[], $6::numeric[])
    ON CONFLICT DO NOTHING";

/// As the SQL function `open_journal_month` names it.
pub(super) fn partition(month: Month) -> String {
    format!("journal_{:04}_{:02}", month.0.year(), month.0.month())
}

/// What is already known of the records' requests. Opens the months that they fall in.
pub(super) async fn history(
    Books { tx, .. }: &Books<'_>,
    records: &[Record],
    window: &Range<UnixMs>,
) -> Result<HashMap<RequestId, Past>, Error> {
    let mut months = BTreeMap::<Month, Vec<Uuid>>::new();
    for record in records.iter().filter(|record| window.contains(&record.admitted_at)) {
        months.entry(record.admitted_at.month()).or_default().push(record.request_id.0);
    }
    let mut history = HashMap::default();
    for (month, ids) in months {
        tx.execute(&tx.prepare_cached("SELECT open_journal_month($1)").await?, &[&Sql(month)]).await?;
        // Through the parent table, each id would be sought in every month.
        let find = format!(
            "SELECT request_id, swept, tenant, key, admitted_at, price_input, price_output, price_cached,
                    prompt_tokens, cached_tokens, completion_tokens, window_tokens
             FROM {} WHERE request_id = ANY($1)",
            partition(month)
        );
        for row in tx.query(&tx.prepare_cached(&find).await?, &[&ids]).await? {
            let id = RequestId(row.try_get(0)?);
            if row.try_get(1)? {
                history.entry(id).or_insert(Past::Swept(swept(&row)?));
            } else {
                history.insert(id, Past::Final);
            }
        }
    }
    let all: Vec<Uuid> = records.iter().map(|record| record.request_id.0).collect();
    let swept = history.iter().filter(|(_, past)| matches!(past, Past::Swept(_)));
    let swept: Vec<Uuid> = swept.map(|(id, _)| id.0).collect();
    for row in tx.query(&tx.prepare_cached(CLOSED).await?, &[&all, &swept]).await? {
        history.insert(RequestId(row.try_get(0)?), Past::Final);
    }
    Ok(history)
}

fn swept(row: &Row) -> Result<Swept, Error> {
    let (Sql(tenant), Sql(key), Sql(admitted_at)) = (row.try_get(2)?, row.try_get(3)?, row.try_get(4)?);
    let (Sql(input), Sql(output), Sql(cached)) = (row.try_get(5)?, row.try_get(6)?, row.try_get(7)?);
    let count = |column| {
        let tokens: i64 = row.try_get(column)?;
        u32::try_from(tokens).map_err(|_| Error::Corrupt(format!("a swept request of {tokens} tokens")))
    };
    Ok(Swept {
        tenant,
        key,
        admitted_at,
        prices: Prices { input, output, cached },
        tokens: Tokens { prompt: count(8)?, cached: count(9)?, completion: count(10)? },
        window_tokens: row.try_get(11)?,
    })
}

pub(super) async fn append(books: &Books<'_>, charges: &[Charge<'_>]) -> Result<(), Error> {
    if charges.is_empty() {
        return Ok(());
    }
    let types: Vec<_> = COPY_TYPES.into_iter().flat_map(|(ty, count)| vec![ty; count]).collect();
    let sink = books.tx.copy_in(&books.tx.prepare_cached(COPY).await?).await?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
    for charge @ Charge { record, .. } in charges {
        writer
            .as_mut()
            .write(&[
                &record.request_id.0,
                &record.run.0,
                &Sql(record.admitted_at),
                &Sql(books.now),
                &books.batch,
                &charge.prompt_tokens,
                &charge.cached_tokens,
                &charge.completion_tokens,
                &charge.window_tokens,
                &i64::from(record.fanout),
                &i64::from(record.max_tokens),
                &i64::from(record.duration_ms),
                &record.ttft_ms.map(i64::from),
                &charge.part,
                &charge.swept,
                &record.estimated,
                &record.degraded,
                &record.streamed,
                &record.tenant.as_str(),
                &record.key.as_str(),
                &&*record.model,
                &&*record.tier,
                &record.endpoint.as_str(),
                &record.outcome.as_str(),
                &record.finish.map(Finish::as_str),
                &Sql(record.prices.input),
                &Sql(record.prices.output),
                &Sql(record.prices.cached),
                &Sql(charge.cost),
            ])
            .await?;
    }
    writer.finish().await?;
    Ok(())
}

pub(super) async fn quarantine(books: &Books<'_>, suspects: &[Suspect<'_>]) -> Result<(), Error> {
    if suspects.is_empty() {
        return Ok(());
    }
    let rows = suspects.iter().map(|&Suspect { record, reason, charged }| {
        let json = serde_json::to_string(record).expect("a record has only string keys");
        (record.request_id.0, Sql(record.admitted_at), record.tenant.as_str(), reason, json, Sql(charged))
    });
    let (ids, times, tenants, reasons, records, charged): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        rows.collect();
    let (batch, now) = (books.batch, Sql(books.now));
    books
        .tx
        .execute(QUARANTINE, &[&ids, &times, &tenants, &reasons, &records, &charged, &batch, &now])
        .await?;
    Ok(())
}
