//! Takes private text down each path that a request can follow, and checks that it went that way.

use std::io::Write;
use std::net::Shutdown;

use serde_json::{Value, json};

use crate::harness::*;

pub const PROMPT: &str = "zq7prompt4kx9vw2mb8confided";
pub const COMPLETION: &str = "jh3reply6ty5nc1fd0answered";
pub const WRONG_KEY: &str = "sg-Wm4TzKq81xVb0LrYc7NdPe2HsUa5GfJi9Oo3XkEt6Qw";

pub struct Paths<'a> {
    stack: &'a Stack,
    key: &'a str,
    client: Client,
    embedder: Sim,
    embedding_model: String,
}

impl<'a> Paths<'a> {
    pub fn new(stack: &'a Stack, tenant: &'a Tenant) -> Self {
        let embedder = Sim::embedder();
        let embedding_model = stack.add_embedder(&embedder.url());
        Self {
            stack,
            key: &tenant.key,
            client: stack.client().with_key(&tenant.key),
            embedder,
            embedding_model,
        }
    }

    pub fn drive_all(&self) {
        self.normal();
        self.embeddings_and_counts();
        self.malformed_bodies();
        self.malformed_http();
        self.aborted();
        self.engine_errors();
        self.broken_engine_replies();
        self.panics();
    }

    /// Each route that writes text, streamed and not.
    fn requests(&self) -> Vec<(&'static str, Value)> {
        let messages = json!([{"role": "system", "content": PROMPT}, {"role": "user", "content": PROMPT}]);
        let both = |stream| {
            let chat = self.stack.chat(json!({"messages": messages, "user": PROMPT, "stream": stream}));
            let ask = |path, more| {
                (path, self.stack.ask(path, PROMPT, 99, merged(json!({"stream": stream}), more)))
            };
            [
                (CHAT, chat),
                ask(COMPLETIONS, json!({})),
                ask(RESPONSES, json!({"instructions": PROMPT, "metadata": {PROMPT: PROMPT}})),
                ask(MESSAGES, json!({"system": PROMPT, "metadata": {"user_id": PROMPT}})),
            ]
        };
        [true, false].into_iter().flat_map(both).collect()
    }

    /// The engine says the completion, and meets these faults too.
    fn stage(&self, faults: &[Value]) {
        self.stack.sim().clear_faults();
        let say = json!({"kind": "say", "text": format!("{COMPLETION} ").repeat(4)});
        for mut fault in faults.iter().cloned().chain([say]) {
            fault["marker"] = json!(PROMPT);
            self.stack.sim().fault(fault);
        }
    }

    /// Returns the id of the last request.
    pub fn normal(&self) -> String {
        self.stage(&[]);
        for (path, body) in self.requests() {
            let reply = self.client.post(path, &body).expect(200);
            assert!(
                reply.content().contains(COMPLETION) || reply.text().contains(&COMPLETION[..2]),
                "{reply:?}"
            );
        }
        let function = json!({"name": PROMPT, "arguments": json!({PROMPT: PROMPT}).to_string()});
        let body = self.stack.chat(json!({
            "messages": [
                {"role": "user", "name": PROMPT, "content": [{"type": "text", "text": PROMPT}]},
                {"role": "assistant", "tool_calls": [{"id": PROMPT, "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": PROMPT, "content": PROMPT},
            ],
            "tools": [{"type": "function", "function": {"name": PROMPT, "description": PROMPT}}],
            "metadata": {PROMPT: PROMPT},
            "stop": [PROMPT],
        }));
        self.client.post(CHAT, &body).expect(200).request_id().to_owned()
    }

    fn embeddings_and_counts(&self) {
        let embed = |input| {
            self.client
                .post(EMBEDDINGS, &json!({"model": self.embedding_model, "input": input, "user": PROMPT}))
        };
        embed(json!([PROMPT])).expect(200);
        embed(json!(format!("{PROMPT} ").repeat(600))).expect(400);
        self.embedder.fault(
            json!({"marker": PROMPT, "kind": "status", "status": 400, "quote_prompt": true, "count": 1}),
        );
        embed(json!(PROMPT)).expect(400);
        self.client
            .post("/v1/messages/count_tokens", &self.stack.ask(MESSAGES, PROMPT, 1, json!({})))
            .expect(200);
    }

    /// A key that a tenant makes, and one that it pastes where an id belongs. Returns the first.
    pub fn drive_account(&self, manager: &Tenant) -> String {
        let client = self.client.with_key(&manager.key);
        for path in ["/v1/keys/", "/v1/generation?id=", "/v1/activity?date="] {
            assert!(client.get(&format!("{path}{}", self.key)).status >= 400);
        }
        client.post("/v1/keys", &json!({PROMPT: PROMPT})).expect(400);
        client.post("/v1/keys", &json!({})).expect(201).json()["key"].as_str().unwrap().to_owned()
    }

    fn malformed_bodies(&self) {
        for (path, body) in self.requests() {
            self.client.post(path, &merged(body, json!({"tools": [{"type": PROMPT}]}))).expect(400);
        }
        let whole = self.requests().remove(0).1.to_string();
        for body in [
            whole.as_bytes()[..whole.len() - 1].to_vec(),
            [&whole, PROMPT].concat().into_bytes(),
            [br#"{"prompt": ""#, PROMPT.as_bytes(), b"\xff\"}"].concat(),
            format!(r#"{{"{PROMPT}": 1, "{PROMPT}": 2}}"#).into_bytes(),
            json!(PROMPT).to_string().into_bytes(),
        ] {
            self.client.request("POST", CHAT, body).expect(400);
        }
        let too_long = format!("{PROMPT} {}", "a ".repeat(9000));
        for (status, fields) in [
            (400, json!({PROMPT: 1})),
            (400, json!({"temperature": PROMPT})),
            (400, json!({"cache_salt": PROMPT})),
            (400, json!({"messages": PROMPT})),
            (400, json!({"messages": [{"role": PROMPT, "content": PROMPT}]})),
            (400, json!({"messages": [{"role": "user", "content": [{"type": PROMPT}]}]})),
            (400, json!({"messages": [{"role": "user", "content": too_long}]})),
            (404, json!({"model": PROMPT})),
        ] {
            self.client.post(CHAT, &self.stack.chat(fields)).expect(status);
        }
    }

    fn malformed_http(&self) {
        let (key, (_, body)) = (self.key, self.requests().remove(0));
        self.client.with_key(WRONG_KEY).post(CHAT, &body).expect(401);
        self.client.with_header("authorization", &format!("Basic {key}")).post(CHAT, &body).expect(401);
        let keyless = self.client.without_header("authorization");
        keyless.with_header("x-api-key", WRONG_KEY).post(&format!("{CHAT}?api_key={key}"), &body).expect(401);
        self.client.with_header("content-encoding", PROMPT).post(CHAT, &body).expect(415);
        self.client.get(&format!("/v1/{PROMPT}")).expect(404);
        self.client.get(&format!("/v1/models/{PROMPT}")).expect(404);
        let head = |more: &str| self.client.head("POST", CHAT, more);
        for wire in [
            format!("{body}\r\n\r\n"),
            head(&format!("{PROMPT}\r\n")),
            head(&format!("content-length: {PROMPT}\r\n")),
            head("transfer-encoding: chunked\r\n") + &format!("{body}\r\n"),
            head("content-length: 100000\r\n") + &body.to_string(),
            head("content-length: 10000000000\r\n") + &body.to_string(),
        ] {
            let mut connection = self.client.connect();
            // The proxy may refuse and close before all of it is sent.
            let _ = connection.socket().write_all(wire.as_bytes());
            let _ = connection.socket().shutdown(Shutdown::Write);
            assert!(connection.try_head().map_or(true, |reply| reply.status >= 400), "{wire}");
        }
    }

    /// In prefill, and in mid-reply.
    fn aborted(&self) {
        let sim = self.stack.sim();
        for after_frames in [0, 3] {
            self.stage(&[json!({"kind": "silence", "after_frames": after_frames})]);
            for (path, body) in self.requests() {
                let mut connection = self.client.open(path, &body);
                sim.wait_held(1);
                if after_frames > 0 && body["stream"] == true {
                    connection.next_event().unwrap();
                }
                connection.reset();
                sim.wait_held(0);
            }
        }
    }

    /// The engine's messages quote the whole request, salt included.
    fn engine_errors(&self) {
        for fault in [
            json!({"kind": "status", "status": 400, "quote_prompt": true}),
            json!({"kind": "status", "status": 500, "quote_prompt": true}),
            json!({"kind": "error_event", "code": 400, "quote_prompt": true}),
            json!({"kind": "error_event", "code": 500, "after_frames": 3, "quote_prompt": true}),
            json!({"kind": "eof", "after_frames": 3}),
            json!({"kind": "reset", "after_frames": 3}),
        ] {
            self.expect_failure(fault);
        }
    }

    fn broken_engine_replies(&self) {
        let good = json!({"choices": [{"index": 0, "delta": {"content": COMPLETION}}]});
        let good = json!({"chunk": format!("data: {good}\n\n")});
        let broken = json!({"chunk": format!("data: {{\"usage\": {COMPLETION}\n\n")});
        let raw = json!({"raw": format!("{COMPLETION}\r\n\r\n")});
        for steps in [
            json!([raw, "close"]),
            json!(["stream_head", raw, "close"]),
            json!(["stream_head", broken, "close"]),
            json!(["stream_head", good, {"sleep_ms": 20}, raw, "close"]),
            json!(["stream_head", good, {"sleep_ms": 20}, broken, "close"]),
        ] {
            self.expect_failure(json!({"kind": "script", "steps": steps}));
        }
    }

    fn expect_failure(&self, fault: Value) {
        self.stage(std::slice::from_ref(&fault));
        for (path, body) in self.requests() {
            let reply = self.client.post(path, &body);
            assert!(reply.status >= 400 || !reply.complete, "{fault}: {reply:?}");
            assert!(!reply.text().contains("no_engine"), "{fault} was never met");
        }
    }

    fn panics(&self) {
        self.stage(&[]);
        let panics = || self.stack.metrics(Part::Proxy(0)).get("saltgate_proxy_panics_total");
        let (before, requests) = (panics(), self.requests());
        let client = self.client.with_header("x-saltgate-debug-panic", "1");
        for (path, body) in &requests {
            let reply = client.try_request("POST", path, body.to_string());
            assert!(reply.map_or(true, |reply| reply.status == 500));
        }
        wait_until("each panic is counted", || panics() == before + requests.len() as f64);
    }

    /// The playground; and a key sent to the admin API by mistake, as the token and in place of its id.
    pub fn drive_admin(&self) {
        let admin = self.stack.admin_http(0);
        let tryout = json!({"key": self.key, "model": self.stack.model, "messages": [{"role": "user", "content": PROMPT}]});
        self.stage(&[]);
        assert!(admin.post("/admin/v1/playground", &tryout).expect(200).content().contains(COMPLETION));
        admin.with_key(self.key).get("/admin/v1/tenants").expect(401);
        assert!(admin.request("DELETE", &format!("/admin/v1/keys/{}", self.key), "").status >= 400);
    }
}
