//! Sends a plan's requests wherever a policy says, and keeps each one's fate.
//!
//! The load generator has one URL and reports totals. These benchmarks choose among proxies or engines for each
//! request, and need each tenant's tokens within a window.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use saltgate_loadgen::{Endpoint, Passage, Plan, Server, Source};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::client::{async_http, runtime};
use crate::engine::TIMED_MODEL;

/// Given the tenant, the request's number and each URL's open requests, it names a URL.
pub type Policy = fn(usize, usize, &[u64]) -> usize;

pub const ROUND_ROBIN: Policy = |_, number, open| number % open.len();

pub struct Traffic {
    pub plan: Plan,
    pub urls: Vec<String>,
    pub policy: Policy,
    /// Makes the words differ from those of another run with the same plan.
    pub voice: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// All times count from the start of the run.
    pub sent: Duration,
    pub first_token: Option<Duration>,
    pub prompt_tokens: u64,
    /// Of a reply that is not streamed.
    pub cached_tokens: u64,
    /// Of a stream, those that came within the window.
    pub output_tokens: u64,
    pub is_shed: bool,
    /// Anything else that went wrong.
    pub failure: Option<String>,
}

/// Completions of the timed model, which are streamed.
pub fn server(api_keys: Vec<String>) -> Server {
    Server { api_keys, endpoint: Endpoint::Completions, ..Server::new("http://127.0.0.1", TIMED_MODEL) }
}

/// Runs all at once, and cuts what is still open at the window's end.
pub fn run(traffic: &[Traffic], window: Range<Duration>) -> anyhow::Result<Vec<Vec<Sample>>> {
    runtime()?.block_on(async {
        let origin = Instant::now();
        futures_util::future::try_join_all(
            traffic.iter().map(|traffic| send_all(traffic, origin, window.clone())),
        )
        .await
    })
}

pub fn ensure_served(samples: &[Sample]) -> anyhow::Result<()> {
    match samples.iter().find(|sample| sample.is_shed || sample.failure.is_some()) {
        Some(sample) => bail!("a request failed: {}", sample.failure.as_deref().unwrap_or("it was shed")),
        None => Ok(()),
    }
}

async fn send_all(
    traffic: &Traffic,
    origin: Instant,
    window: Range<Duration>,
) -> anyhow::Result<Vec<Sample>> {
    let Traffic { plan, urls, policy, voice } = traffic;
    let (client, mut source, mut requests) = (async_http()?, Source::new(plan)?, JoinSet::new());
    let (clients, end) = (Arc::new(Semaphore::new(plan.concurrency)), origin + window.end);
    let open: Arc<[AtomicU64]> = urls.iter().map(|_| AtomicU64::new(0)).collect();
    while let Some(conversation) = source.next(origin.elapsed()) {
        if let Some(due) = conversation.due.filter(|&due| due > origin.elapsed()) {
            sleep_until(origin + due).await;
        }
        let Ok(permit) = timeout_at(end, clients.clone().acquire_owned()).await else { break };
        let (tenant, turn) = (conversation.tenant, &conversation.turns[0]);
        let head = json!({"model": TIMED_MODEL, "max_tokens": turn.output_tokens, "ignore_eos": true, "stream": plan.server.stream});
        let mut body = head.to_string().into_bytes();
        *body.last_mut().context("a body is never empty")? = b',';
        // No two tenants share a word, so a peer that sends no salt has no more to hit than saltgate.
        let own =
            |passage: &Passage| Passage { seed: passage.seed ^ (voice << 32 | tenant as u64), ..*passage };
        let passages: Vec<_> = conversation.messages(0).flatten().map(own).collect();
        plan.server.wording.write(Endpoint::Completions, [&passages[..]].into_iter(), &mut body);
        body.push(b'}');

        let target =
            policy(tenant, requests.len(), &Vec::from_iter(open.iter().map(|open| open.load(Relaxed))));
        let mut request = client.post(format!("{}/v1/completions", urls[target]));
        if let Some(key) = plan.server.api_keys.get(tenant) {
            request = request.bearer_auth(key);
        }
        let request = request.header("content-type", "application/json").body(body);
        let mut sample =
            Sample { sent: origin.elapsed(), prompt_tokens: turn.prompt_tokens.into(), ..Sample::default() };
        let (open, from, is_stream) = (open.clone(), window.start, plan.server.stream);
        open[target].fetch_add(1, Relaxed);
        requests.spawn(async move {
            if let Ok(Err(error)) =
                timeout_at(end, receive(request, is_stream, (origin, from), &mut sample)).await
            {
                sample.failure = Some(format!("{error:#}"));
            }
            open[target].fetch_sub(1, Relaxed);
            drop(permit);
            sample
        });
        tokio::task::yield_now().await;
    }
    Ok(requests.join_all().await)
}

async fn receive(
    request: reqwest::RequestBuilder,
    is_stream: bool,
    (origin, from): (Instant, Duration),
    sample: &mut Sample,
) -> anyhow::Result<()> {
    let mut reply = request.send().await?;
    if !reply.status().is_success() {
        let (status, has_advice) = (reply.status(), reply.headers().contains_key("retry-after"));
        let body = reply.text().await?;
        sample.is_shed = status == 503 && has_advice && body.contains("pool_saturated");
        ensure!(sample.is_shed, "{status}: {body}");
    } else if is_stream {
        let mut is_done = false;
        while let Some(chunk) = reply.chunk().await? {
            if !chunk.starts_with(b":") {
                let now = origin.elapsed();
                sample.first_token.get_or_insert(now);
                is_done = chunk.ends_with(b"data: [DONE]\n\n");
                // The simulator sends an event for each token, and each event has two line ends.
                let events = chunk.iter().filter(|&&byte| byte == b'\n').count() as u64 / 2;
                sample.output_tokens += if now >= from { events - u64::from(is_done) } else { 0 };
            }
        }
        ensure!(is_done, "a stream broke off");
    } else {
        let usage = reply.json::<Value>().await?["usage"].take();
        sample.prompt_tokens = usage["prompt_tokens"].as_u64().context("a reply has no usage")?;
        sample.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
    }
    Ok(())
}
