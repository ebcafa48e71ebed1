//! HTTP/2, which the Pingora loop carries even where the pump runs.

use serde_json::json;

use super::rig::*;
use crate::harness::*;
use crate::serving::protocols::Http2;

#[test]
fn a_failed_stream_is_an_error_event_and_a_reset_that_spares_its_connection() {
    let rig = Rig::start("pump", Stack::builder().proxy_setting("relay.stuck_reader_ms", 300));
    let client = Http2::connect(rig.client().address, None);
    let open = |steps: Vec<_>| {
        rig.fault(json!({"kind": "script", "steps": ([vec![json!("stream_head")], steps].concat())}));
        client.open(&rig.first.key, &rig.ask(json!({})))
    };

    let broken = client.read(open(vec![chunk(delta(0, "a", None, 2)), json!("close")]));
    assert_broke_off(&broken, "engine_failed");
    assert_eq!(summary(&rig.bill(broken.request_id())), ("engine_failed", PROMPT, 2));

    let unread = open(vec![chunk(delta(0, &"x".repeat(4_000), None, 3).repeat(1_000)), json!("hold")]);
    let id = unread.headers()["x-request-id"].to_str().unwrap();
    assert_eq!(summary(&rig.bill(id)), ("client_left", PROMPT, 3));
    rig.wait_engine_idle();
    assert!(!client.read(unread).complete);

    let whole = client.read(open([vec![chunk(delta(0, "é", None, 1))], ending(1)].concat()));
    assert!(whole.is_done() && whole.content() == "é" && whole.usage().is_null(), "{whole:?}");
    assert_eq!(rig.frames_read_by("pump"), 0.0);
}
