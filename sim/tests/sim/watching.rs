//! The request log, the tally and the metrics.

use saltgate_sim::Config;
use serde_json::json;

use crate::client::{CHAT, Reply, Sim, chat, streamed};

#[test]
fn the_log_shows_requests_as_they_arrived() {
    let sim = Sim::start();
    Reply::read(sim.begin("POST /v1/completions", "X-Odd: Kept\r\n", "{ }"));
    let logged = sim.call("GET /sim/requests").json()["requests"][0].clone();
    assert_eq!(
        json!([logged["connection"], logged["headers"]["x-odd"], logged["body"]]),
        json!([1, "Kept", "{ }"])
    );
    sim.call("DELETE /sim/requests");
    assert_eq!(sim.call("GET /sim/requests").json(), json!({"requests": []}));
}

#[test]
fn nothing_is_kept_unless_asked_for() {
    let sim = Sim::with(Config::default());
    assert_eq!(["GET /sim/requests", "GET /sim/tally"].map(|route| sim.call(route).status), [404, 404]);
}

#[test]
fn the_tally_follows_a_request_to_its_end() {
    let sim = Sim::start();
    let body = streamed(json!({"prompt": "one two three"})).to_string();
    let begin = || sim.begin("POST /v1/completions", "X-Request-Id: a/b\r\n", &body);
    let account = || {
        let account = &sim.call("GET /sim/tally?id=a%2Fb").json()["requests"]["a/b"];
        json!([account["state"], account["seen"], account["prompt_tokens"], account["completion_tokens"]])
    };
    sim.fault(json!({"kind": "silence", "after_frames": 4, "count": 1}));
    let stream = begin();
    sim.await_state(1, 1);
    assert_eq!(account(), json!(["open", 1, 3, 4]));
    drop(stream);
    sim.await_state(0, 0);
    assert_eq!(account(), json!(["aborted", 1, 3, 4]));

    sim.fault(json!({"kind": "eof", "after_frames": 2, "count": 1}));
    Reply::read(begin());
    assert_eq!(account(), json!(["failed", 2, 3, 2]));
    Reply::read(begin());
    assert_eq!(account(), json!(["finished", 3, 3, 14]));
}

#[test]
fn metrics_count_tokens_and_held_requests() {
    let sim = Sim::start();
    sim.post(CHAT, &chat(json!({"n": 2})));
    sim.call("POST /sim/pause");
    let _held = sim.begin("POST /v1/completions", "", r#"{"prompt": "a"}"#);
    sim.await_state(1, 1);
    let metrics = sim.call("GET /metrics").body;
    for (name, value) in
        [("generation_tokens_total", 28), ("num_requests_waiting", 1), ("num_requests_running", 0)]
    {
        let line = format!("vllm:{name}{{engine=\"0\",model_name=\"saltgate/simulated\"}} {value}\n");
        assert!(metrics.contains(&line), "{line} is not in {metrics}");
    }
}
