//! `/credits`, `/generation` and `/activity`.

use jiff::{Timestamp, ToSpan, civil::Date};
use saltgate_admin::{DailyUsageQuery, Key, MAX_PAGE_ROWS, UsageQuery};
use saltgate_core::{
    inquiry::Reply,
    money::Money,
    usage::{Finish, Outcome},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{Data, amount::Amount, found, manages};
use crate::{
    admin::Leader,
    db::Sql,
    registry::{Error, Result},
    reports::{daily, usage},
};

const USUAL_DAYS: i64 = 30;
/// These mean nothing here, and OpenRouter's SDK refuses a generation without them.
const FOREIGN: &str = "api_type app_id cache_discount external_user http_referer moderation_latency \
    native_tokens_completion_images native_tokens_reasoning num_fetches num_input_audio_prompt num_media_completion \
    num_media_prompt num_search_results preset_id provider_name provider_responses router service_tier upstream_id \
    upstream_inference_cost user_agent web_search_engine workspace_id";

/// The first less the second is the balance, less any arrears.
pub async fn credits(leader: &Leader, caller: &Key) -> Result<Reply> {
    #[derive(Serialize)]
    struct Credits {
        total_credits: Amount,
        total_usage: Amount,
    }
    let select = "SELECT balance - arrears,
                         (SELECT coalesce(sum(amount), 0) FROM credits WHERE tenant = $1)
                       + (SELECT coalesce(sum(amount), 0) FROM corrections WHERE tenant = $1 AND request_id IS NULL)
                  FROM balances WHERE tenant = $1";
    let row = leader.term.read().await?.query_one(select, &[&caller.tenant]).await?;
    let (Sql::<Money>(position), Sql::<Money>(credits)) = (row.try_get(0)?, row.try_get(1)?);
    Ok(found(
        200,
        &Data { data: Credits { total_credits: Amount(credits), total_usage: Amount(credits - position) } },
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sought {
    id: String,
}

#[derive(Serialize)]
struct Generation {
    id: String,
    request_id: Uuid,
    model: String,
    created_at: Timestamp,
    total_cost: Amount,
    usage: Amount,
    tokens_prompt: u64,
    tokens_completion: u64,
    native_tokens_prompt: u64,
    native_tokens_completion: u64,
    native_tokens_cached: u64,
    streamed: Option<bool>,
    cancelled: bool,
    finish_reason: Option<&'static str>,
    native_finish_reason: Option<Finish>,
    latency: Option<u64>,
    generation_time: u64,
    #[serde(flatten)]
    foreign: Map<String, Value>,
}

pub async fn generation(leader: &Leader, caller: &Key, Sought { id }: Sought) -> Result<Reply> {
    let missing = || Error::NotFound("generation", String::new());
    let request_id = Some(request_id(&id).ok_or_else(missing)?);
    let query = UsageQuery { tenant: Some(caller.tenant.clone()), request_id, ..UsageQuery::default() };
    let row = usage::list(&leader.term.snapshot().await?, query).await?.data.pop().ok_or_else(missing)?;
    let (cancelled, cost) = (row.outcome == Outcome::ClientLeft, Amount(row.cost - row.refunded));
    let has_failed = !cancelled && row.outcome != Outcome::Completed;
    let blanks = [("data_region", json!("global")), ("origin", json!("")), ("is_byok", json!(false))];
    let foreign = FOREIGN.split(' ').map(|name| (name, Value::Null)).chain(blanks);
    let data = Generation {
        id,
        request_id: row.request_id,
        model: row.model,
        created_at: row.admitted_at,
        total_cost: cost,
        usage: cost,
        tokens_prompt: row.prompt_tokens,
        tokens_completion: row.completion_tokens,
        native_tokens_prompt: row.prompt_tokens,
        native_tokens_completion: row.completion_tokens,
        native_tokens_cached: row.cached_tokens,
        streamed: row.streamed,
        cancelled,
        finish_reason: if has_failed { Some("error") } else { row.finish_reason.map(Finish::as_str) },
        native_finish_reason: row.finish_reason,
        latency: row.ttft_ms,
        generation_time: row.duration_ms,
        foreign: foreign.map(|(name, value)| (name.to_owned(), value)).collect(),
    };
    Ok(found(200, &Data { data }))
}

/// Every reply's id is the request's own, behind a prefix such as `chatcmpl-` or `resp_`.
fn request_id(id: &str) -> Option<Uuid> {
    id.parse().ok().or_else(|| id.split_once(['-', '_'])?.1.parse().ok())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Days {
    date: Option<Date>,
    from: Option<Date>,
    to: Option<Date>,
    api_key_hash: Option<String>,
    after: Option<String>,
}

#[derive(Serialize)]
struct Activity<'a> {
    date: Date,
    model: &'a str,
    api_key_hash: &'a str,
    usage: Amount,
    requests: u64,
    prompt_tokens: u64,
    cached_tokens: u64,
    completion_tokens: u64,
    #[serde(flatten)]
    foreign: Value,
}

/// A key that does not manage the account sees only its own.
pub async fn activity(leader: &Leader, caller: &Key, days: Days) -> Result<Reply> {
    #[derive(Serialize)]
    struct Listed<'a> {
        data: Vec<Activity<'a>>,
        next: &'a Option<String>,
    }
    let Days { date, from, to, api_key_hash, after } = days;
    if date.is_some() && from.or(to).is_some() {
        return Err(Error::Invalid("Give either `date`, or `from` and `to`.".into()));
    } else if !manages(caller) && api_key_hash.as_ref().is_some_and(|id| *id != caller.id) {
        return Err(Error::Forbidden(
            "Only a key with the management scope may read another key's usage.".into(),
        ));
    }
    let day_after = |day: Date| day.saturating_add(1.day());
    let to = date.map(day_after).or(to).unwrap_or_else(|| day_after(leader.term.now().date()));
    let query = DailyUsageQuery {
        tenant: Some(caller.tenant.clone()),
        key: if manages(caller) { api_key_hash } else { Some(caller.id.clone()) },
        model: None,
        from: Some(date.or(from).unwrap_or(to.saturating_sub(USUAL_DAYS.days()))),
        to: Some(to),
        limit: Some(MAX_PAGE_ROWS / 10),
        after,
    };
    let page = daily::list(&*leader.term.read().await?, query).await?;
    let data = page.data.iter().map(|row| Activity {
        date: row.day,
        model: &row.model,
        api_key_hash: &row.key,
        usage: Amount(row.totals.cost),
        requests: row.totals.requests,
        prompt_tokens: row.totals.prompt_tokens,
        cached_tokens: row.totals.cached_tokens,
        completion_tokens: row.totals.completion_tokens,
        foreign: json!({"model_permaslug": row.model, "endpoint_id": row.model, "provider_name": "saltgate",
            "byok_usage_inference": 0, "reasoning_tokens": 0}),
    });
    Ok(found(200, &Listed { data: data.collect(), next: &page.next }))
}
