//! A client that streams without rest from proxies picked at random, and notes when each token came.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::{PROXIES, now_ms};
use crate::harness::{CHAT, COMPLETIONS, Connection, Stack, Tenant};

/// What a client waits after a refusal, as an SDK would.
const BACKOFF: Duration = Duration::from_millis(50);

/// A stream that began, as its client saw it.
#[derive(Debug)]
pub struct Seen {
    pub id: String,
    pub proxy: usize,
    pub sent_ms: i64,
    pub token_ms: Vec<i64>,
    pub ending: Ending,
    pub ended_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    Left,
    Cut,
}

pub fn run(stack: &Stack, tenant: &Tenant, running: &AtomicBool, mut rng: StdRng) -> Vec<Seen> {
    let mut seen = Vec::new();
    while running.load(SeqCst) {
        let tokens = if rng.random_ratio(1, 4) { rng.random_range(40..160) } else { rng.random_range(1..12) };
        let leave_after = rng.random_ratio(1, 10).then_some(tokens / 2);
        let fields = json!({"stream": true, "ignore_eos": true, "max_tokens": tokens});
        let (path, body) =
            if rng.random() { (CHAT, stack.chat(fields)) } else { (COMPLETIONS, stack.completion(fields)) };
        let proxy = rng.random_range(0..PROXIES);
        let request = stack.proxy(proxy).with_key(&tenant.key).encode("POST", path, body.to_string());
        match stream(stack, proxy, &request, leave_after) {
            Some(stream) => seen.push(stream),
            None => std::thread::sleep(BACKOFF),
        }
    }
    seen
}

/// None if the proxy is down, or refuses for a passing reason.
fn stream(stack: &Stack, proxy: usize, request: &[u8], leave_after: Option<usize>) -> Option<Seen> {
    let sent_ms = now_ms();
    let mut connection = Connection::try_to(stack.proxy(proxy).address).ok()?;
    connection.socket().write_all(request).ok()?;
    if connection.try_head().ok()?.status != 200 {
        let reply = connection.reply();
        assert!(matches!(reply.status, 429 | 502..=504), "{reply:?}");
        return None;
    }
    let id = connection.head().request_id().to_owned();
    let mut token_ms = Vec::new();
    let ending = loop {
        if Some(token_ms.len()) == leave_after {
            break Ending::Left;
        }
        match connection.next_event().as_deref() {
            Some("[DONE]") => break Ending::Done,
            Some(data) => {
                let choice = serde_json::from_str::<Value>(data).unwrap()["choices"][0].take();
                let text = choice["text"].as_str().or(choice["delta"]["content"].as_str());
                token_ms.extend(text.filter(|text| !text.is_empty()).map(|_| now_ms()));
            }
            None => break Ending::Cut,
        }
    };
    Some(Seen { id, proxy, sent_ms, token_ms, ending, ended_ms: now_ms() })
}
