//! What the sizes and gaps of a stream's events give away, with padding and without.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use saltgate_admin::TenantChange;
use saltgate_core::timing::Timing;
use serde_json::{Value, json};

use super::classifier::{self, Observed};
use super::{Findings, Target, engines, gateway};
use crate::client::{async_http, http, runtime};
use crate::engine::TIMED_MODEL;

const WORDS: usize = 120;
const AT_ONCE: usize = 24;
/// The simulator holds at most 1,024 faults, and each reply is one.
const REPLIES: usize = 800;
/// Half of the replies test the classifier. Guessing stays under this 99 times in 100.
const NEAR_CHANCE: f64 = 0.56;

/// How the second kind of reply differs from the first.
#[derive(Clone, Copy, PartialEq)]
enum Difference {
    LongerWords,
    /// The same time in all, as speculative decoding might give one topic and not another.
    TokensInBursts,
    MoreWords,
}

struct Heard {
    events: Observed,
    text: String,
}

pub fn run(saltgate: &Path, quick: bool) -> anyhow::Result<Findings> {
    let (engines, replies) =
        (engines(saltgate, &Timing::h100(), 1)?, if quick { REPLIES / 10 } else { REPLIES });
    let mut gateway = gateway(saltgate, &engines, &[])?;
    let (plain, padded) = (gateway.add_tenant("plain", json!({}))?, gateway.add_tenant("padded", json!({}))?);
    gateway
        .admin()
        .change_tenant("padded", &TenantChange { padding: Some(true), ..TenantChange::default() })?;
    let setting = format!(
        "{replies} replies of {WORDS} words for each figure: half to learn from, half to test. Chance is 0.5."
    );
    let (mut findings, mut random) = (Findings::new(quick, setting), SmallRng::seed_from_u64(1));
    let (faults, admin_http, mut bytes) = (format!("{}/sim/faults", engines[0].url()), http()?, [0.0; 2]);

    for (difference, name) in [
        (Difference::LongerWords, "words a letter longer"),
        (Difference::TokensInBursts, "tokens in bursts"),
        (Difference::MoreWords, "half as many tokens again"),
    ] {
        let mut kinds: Vec<_> = (0..replies).map(|number| number % 2 == 1).collect();
        kinds.shuffle(&mut random);
        admin_http.delete(&faults).send()?.error_for_status()?;
        for (number, &kind) in kinds.iter().enumerate() {
            let mut fault = reply(difference, kind, &mut random);
            fault["marker"] = marker(number).into();
            admin_http.post(&faults).json(&fault).send()?.error_for_status()?;
        }
        let heard = [listen(&gateway.urls(), &plain, replies)?, listen(&gateway.urls(), &padded, replies)?];
        ensure!(
            heard[0].iter().zip(&heard[1]).all(|(a, b)| a.text == b.text && !a.text.is_empty()),
            "padding changed a text"
        );
        for (index, heard) in heard.into_iter().enumerate() {
            bytes[index] += heard.iter().flat_map(|heard| &heard.events).map(|(size, _)| size).sum::<f64>();
            let streams: Vec<_> =
                heard.into_iter().map(|heard| heard.events).zip(kinds.iter().copied()).collect();
            let target = [
                Some(Target::AtLeast(0.9)),
                (difference != Difference::MoreWords).then_some(Target::AtMost(NEAR_CHANCE)),
            ];
            findings.add(
                format!("Accuracy on {name}, {}", ["plain", "padded"][index]),
                classifier::accuracy(&streams),
                target[index],
            );
        }
    }
    findings.add("Bytes sent, padded × plain", bytes[1] / bytes[0], None);

    let admin = gateway.admin().clone();
    let bills = gateway.wait_for("every request to be billed", || {
        let [plain, padded] = ["plain", "padded"].map(|tenant| admin.invoice(tenant, &Default::default()));
        let totals = [plain?, padded?]
            .map(|invoice| invoice.lines.first().map(|line| line.totals).unwrap_or_default());
        Ok(totals.iter().all(|totals| totals.requests == 3 * replies as u64).then_some(totals))
    })?;
    findings.add(
        "The bill, padded × plain",
        bills[1].cost.picos() as f64 / bills[0].cost.picos() as f64,
        Target::Between(1.0, 1.0),
    );
    Ok(findings)
}

fn marker(number: usize) -> String {
    format!("reply-{number}.")
}

/// A fault of the simulator.
fn reply(difference: Difference, is_second: bool, random: &mut SmallRng) -> Value {
    let is = |which| is_second && difference == which;
    let count = if is(Difference::MoreWords) { WORDS * 3 / 2 } else { WORDS };
    let word =
        |_| format!(" {}", "x".repeat(random.random_range(1..=8) + usize::from(is(Difference::LongerWords))));
    let words: Vec<_> = (0..count).map(word).collect();
    if difference != Difference::TokensInBursts {
        return json!({"kind": "say", "text": words.concat()});
    }
    // A script's pauses each overshoot a little, so both kinds have as many.
    let (mut steps, pauses_ms) = (vec![json!("stream_head")], if is_second { [17, 1, 1, 1] } else { [5; 4] });
    for (index, word) in words.iter().enumerate() {
        let finish = (index + 1 == count).then_some("stop");
        let usage = json!({"prompt_tokens": 10, "completion_tokens": index + 1});
        let event = json!({"choices": [{"index": 0, "delta": {"content": word}, "finish_reason": finish}], "usage": usage});
        steps.extend([
            json!({"chunk": format!("data: {event}\n\n")}),
            json!({"sleep_ms": pauses_ms[index % 4]}),
        ]);
    }
    steps.extend([json!({"chunk": "data: [DONE]\n\n"}), json!("end_body")]);
    json!({"kind": "script", "steps": steps})
}

fn listen(urls: &[String], key: &str, replies: usize) -> anyhow::Result<Vec<Heard>> {
    runtime()?.block_on(async {
        let client = async_http()?;
        let hear = async |number: usize| {
            // Streams that started in step would stay in step with the padding's ticks.
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..200))).await;
            let body = json!({"model": TIMED_MODEL, "stream": true, "messages": [{"role": "user", "content": marker(number)}]});
            let request = client.post(format!("{}/v1/chat/completions", urls[number % urls.len()])).bearer_auth(key);
            let (began, mut reply) = (Instant::now(), request.json(&body).send().await?.error_for_status()?);
            let (mut heard, mut unread) = (Heard { events: Vec::new(), text: String::new() }, String::new());
            while let Some(chunk) = reply.chunk().await? {
                unread.push_str(str::from_utf8(&chunk)?);
                while let Some(end) = unread.find("\n\n") {
                    let event: String = unread.drain(..end + 2).collect();
                    heard.events.push((event.len() as f64, began.elapsed().as_secs_f64() * 1e3));
                    if let Some(data) = event.strip_prefix("data: ").filter(|data| data.starts_with('{')) {
                        let frame: Value = serde_json::from_str(data).context("an event is not JSON")?;
                        heard.text.extend(frame["choices"][0]["delta"]["content"].as_str());
                    }
                }
            }
            anyhow::Ok(heard)
        };
        stream::iter(0..replies).map(hear).buffered(AT_ONCE).try_collect().await
    })
}
