//! A stack whose tests prove which driver ran, and the frames that they script its engine with.

use std::ops::Deref;

use saltgate_admin::Usage;
use serde_json::{Value, json};

use crate::harness::*;

/// In each request of these tests, so that a fault spares the gateway's own probes.
pub const MARKER: &str = "relay-test";
pub const DONE: &str = "data: [DONE]\n\n";
/// The prompt count in scripted frames.
pub const PROMPT: u64 = 10;

pub struct Rig {
    stack: Stack,
    pub driver: &'static str,
}

impl Deref for Rig {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}

/// A chat frame with its choice's running count.
pub fn delta(index: u32, text: &str, finish: Option<&str>, completion: u64) -> String {
    let choice = json!({"index": index, "delta": {"content": text}, "finish_reason": finish});
    let usage = json!({"prompt_tokens": PROMPT, "completion_tokens": completion});
    format!("data: {}\n\n", json!({"choices": [choice], "usage": usage, "kv_transfer_params": null}))
}

pub fn totals(prompt: u64, cached: u64, completion: u64) -> String {
    let details = json!({"cached_tokens": cached});
    let usage =
        json!({"prompt_tokens": prompt, "completion_tokens": completion, "prompt_tokens_details": details});
    format!("data: {}\n\n", json!({"choices": [], "usage": usage}))
}

pub fn chunk(text: impl AsRef<str>) -> Value {
    json!({"chunk": text.as_ref()})
}

/// The steps that end a scripted stream well.
pub fn ending(completion: u64) -> Vec<Value> {
    let last = delta(0, "", Some("stop"), completion) + &totals(PROMPT, 0, completion);
    vec![chunk(last), chunk(DONE), json!("end_body")]
}

/// The outcome, and the prompt and output tokens.
pub fn summary(bill: &Usage) -> (&'static str, u64, u64) {
    (bill.outcome.as_str(), bill.prompt_tokens, bill.completion_tokens)
}

/// A failure after the status line: the nested event last, no `[DONE]`, and no proper end.
#[track_caller]
pub fn assert_broke_off(reply: &Reply, code: &str) {
    assert_eq!(reply.refusal(), (200, code.to_owned()), "{reply:?}");
    assert!(reply.events().last().unwrap().starts_with(r#"{"error":{"#), "{reply:?}");
    assert!(!reply.complete && !reply.text().contains("[DONE]"), "{reply:?}");
}

impl Rig {
    pub fn start(driver: &'static str, builder: Builder) -> Self {
        Self { stack: builder.driver(driver).start(), driver }
    }

    /// A streamed chat request, unless `fields` says otherwise.
    pub fn ask(&self, fields: Value) -> Value {
        let mut body = self.chat(json!({"messages": [{"role": "user", "content": MARKER}], "stream": true}));
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        body
    }

    /// For the next request only.
    pub fn fault(&self, mut fault: Value) {
        (fault["marker"], fault["count"]) = (json!(MARKER), json!(1));
        self.sim().fault(fault);
    }

    pub fn frames_read_by(&self, driver: &str) -> f64 {
        self.metrics(Part::Proxy(0)).sum("saltgate_proxy_frames_total", &[("driver", driver)])
    }

    pub fn retries(&self) -> f64 {
        self.metrics(Part::Proxy(0)).get("saltgate_proxy_engine_retries_total")
    }

    /// Scripts the next stream: an empty delta, a hold, the delta `a` with one token, a hold, then `steps`.
    pub fn script(&self, steps: Vec<Value>) {
        let (role, first) = (chunk(delta(0, "", None, 0)), chunk(delta(0, "a", None, 1)));
        let opening = [json!("stream_head"), role, json!("hold"), first, json!("hold")];
        self.fault(json!({"kind": "script", "steps": opening.into_iter().chain(steps).collect::<Value>()}));
    }

    /// Takes a scripted stream to its second hold, and asserts that the rig's driver has it by then.
    #[track_caller]
    pub fn drive(&self, connection: &mut Connection) {
        connection.next_event().unwrap();
        self.sim().wait_held(1);
        let read = || DRIVERS.map(|driver| self.frames_read_by(driver));
        let before = read();
        self.sim().release();
        connection.next_event().unwrap();
        let expected = [0, 1].map(|index| before[index] + f64::from(DRIVERS[index] == self.driver));
        assert_eq!(read(), expected, "the frame was not read by {}", self.driver);
        self.sim().wait_held(1);
    }

    /// A stream in the driver's hands, whose engine does `steps` once released.
    #[track_caller]
    pub fn held(&self, client: &Client, fields: Value, steps: Vec<Value>) -> Connection {
        self.script(steps);
        let mut connection = client.open(CHAT, &self.ask(fields));
        self.drive(&mut connection);
        connection
    }

    /// The reply and the bill of a stream whose engine does `steps` after its first token.
    #[track_caller]
    pub fn play(&self, fields: Value, steps: Vec<Value>) -> (Reply, Usage) {
        let mut connection = self.held(&self.client(), fields, steps);
        self.sim().release();
        let reply = connection.reply();
        let bill = self.bill(reply.request_id());
        self.wait_engine_idle();
        (reply, bill)
    }

    /// The simulator drops a request, held or not, when its connection closes.
    #[track_caller]
    pub fn wait_engine_idle(&self) {
        wait_until("the engine has no open request", || self.sim().open() == 0);
    }
}
