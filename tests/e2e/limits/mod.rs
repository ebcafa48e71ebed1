//! Limits hold exactly over several proxies: nobody gets more, and nobody with room is refused.

mod changes;
mod keys;
mod money;
mod rates;
mod returns;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use saltgate_core::time::UnixMs;
use serde_json::{Value, json};

use crate::harness::*;

const PROXIES: usize = 3;
const SENDERS: usize = 24;
/// The engine holds a stream with this in its prompt after the first event.
const HELD: &str = "held";
const OUTPUT_TOKENS: u64 = 10;

/// A token costs 0.001 in, cached or not, and 0.002 out.
fn cluster() -> Builder {
    let sim = saltgate_sim::Config {
        context_tokens: 16_384,
        faults: vec![
            json!({"kind": "silence", "after_frames": 1, "marker": HELD}).to_string().parse().unwrap(),
        ],
        ..Sim::config()
    };
    Stack::builder().proxies(PROXIES).workers(2).price("1000,2000,1000").sim(sim)
}

/// A stream that uses all that it may, so that what it holds is what it costs.
fn stream_of(stack: &Stack, word: &str) -> Value {
    let messages = json!([{"role": "user", "content": format!("This stream is {word}.")}]);
    stack.chat(json!({"messages": messages, "max_tokens": OUTPUT_TOKENS, "ignore_eos": true, "stream": true}))
}

fn held(stack: &Stack) -> Value {
    stream_of(stack, HELD)
}

/// As large as [`held`].
fn brief(stack: &Stack) -> Value {
    stream_of(stack, "brief")
}

/// The bill of one [`brief`] or [`held`] stream.
fn sample(stack: &Stack) -> saltgate_admin::Usage {
    stack.bill(stack.client().post(CHAT, &brief(stack)).expect(200).request_id())
}

/// Waits for the status. `limit_unconfirmed` is no verdict, and a starved machine causes it, so that is
/// retried as an SDK would.
fn ask(stack: &Stack, proxy: usize, tenant: &Tenant, path: &str, body: &Value) -> Result<Connection, Reply> {
    wait_for("a verdict", || {
        let mut connection = stack.proxy(proxy).with_key(&tenant.key).open(path, body);
        if connection.head().status == 200 {
            return Some(Ok(connection));
        }
        Some(connection.reply()).filter(|reply| reply.refusal().1 != "limit_unconfirmed").map(Err)
    })
}

/// The whole reply, whatever its status.
fn call(stack: &Stack, proxy: usize, tenant: &Tenant, path: &str, body: &Value) -> Reply {
    ask(stack, proxy, tenant, path, body).map_or_else(|refusal| refusal, |mut admitted| admitted.reply())
}

#[derive(Default)]
struct Burst {
    /// Those of [`held`] streams.
    open: Vec<Connection>,
    /// By status and code, such as `200` or `429 rpm`.
    verdicts: BTreeMap<String, usize>,
}

impl Burst {
    /// Sends many at once, dealt out in turn to the first `proxies`.
    fn over(proxies: usize, stack: &Stack, tenant: &Tenant, body: &Value, requests: usize) -> Self {
        let (next, burst) = (AtomicUsize::new(0), std::sync::Mutex::new(Self::default()));
        let is_held = body.to_string().contains(HELD);
        let send = || {
            while let Some(number) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&n| n < requests) {
                let verdict = match ask(stack, number % proxies, tenant, CHAT, body) {
                    Ok(connection) if is_held => {
                        burst.lock().unwrap().open.push(connection);
                        "200".to_owned()
                    }
                    Ok(mut connection) => connection.reply().status.to_string(),
                    Err(reply) => format!("{} {}", reply.status, reply.refusal().1),
                };
                *burst.lock().unwrap().verdicts.entry(verdict).or_default() += 1;
            }
        };
        thread::scope(|scope| (0..SENDERS).for_each(|_| drop(scope.spawn(send))));
        burst.into_inner().unwrap()
    }

    fn send(stack: &Stack, tenant: &Tenant, body: &Value, requests: usize) -> Self {
        Self::over(PROXIES, stack, tenant, body, requests)
    }

    fn counts(&self) -> Vec<(&str, usize)> {
        self.verdicts.iter().map(|(verdict, count)| (verdict.as_str(), *count)).collect()
    }

    /// Lets every held stream of the stack go on, and reads this burst's to their end.
    fn finish(&mut self, stack: &Stack) {
        stack.sim().release();
        for mut connection in self.open.drain(..) {
            assert!(connection.reply().is_done());
        }
    }
}

/// The result of an attempt that one minute of the clock contained. Each attempt needs a new tenant.
fn within_one_minute<T>(mut attempt: impl FnMut() -> T) -> T {
    const CLOCK_MARGIN_MS: i64 = 250;
    let minute = |offset_ms| UnixMs(jiff::Timestamp::now().as_millisecond() + offset_ms).minute();
    let contained = |_| {
        let (began, result) = (minute(-CLOCK_MARGIN_MS), attempt());
        (minute(CLOCK_MARGIN_MS) == began).then_some(result)
    };
    (0..50).find_map(contained).expect("no attempt fitted in a minute")
}

#[track_caller]
fn change(stack: &Stack, tenant: &Tenant, fields: Value) {
    let changed = stack.admin().change_tenant(&tenant.id, &serde_json::from_value(fields).unwrap()).unwrap();
    assert!(changed.unconfirmed.is_empty());
}

#[track_caller]
fn assert_refused_everywhere(stack: &Stack, tenant: &Tenant, status: u16, code: &str) {
    for proxy in 0..PROXIES {
        assert_eq!(
            call(stack, proxy, tenant, CHAT, &brief(stack)).refusal(),
            (status, code.into()),
            "proxy {proxy}"
        );
    }
}

#[track_caller]
fn assert_served_everywhere(stack: &Stack, tenant: &Tenant) {
    for proxy in 0..PROXIES {
        assert!(call(stack, proxy, tenant, CHAT, &brief(stack)).expect(200).is_done());
    }
}
