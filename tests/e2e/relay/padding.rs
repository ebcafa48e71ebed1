//! Replies that are padded against traffic analysis.

use serde_json::{Value, json};

use super::rig::*;
use crate::harness::*;
use crate::serving::protocols::Http2;

super::on_both_drivers!(a_padded_reply_has_fixed_sizes_and_the_same_text_and_bill);

fn asking() -> Value {
    json!({"stream_options": {"include_obfuscation": true, "include_usage": true}})
}

/// Of every event and comment but `[DONE]`.
#[track_caller]
fn assert_padded(reply: &Reply) {
    let text = reply.text();
    let sizes: Vec<_> =
        text.split_terminator("\n\n").filter(|event| *event != DONE.trim()).map(str::len).collect();
    assert!(sizes.iter().all(|&size| size == "data: ".len() + 1024), "{sizes:?}");
    assert!(reply.is_done() && reply.frames().iter().all(|frame| frame["obfuscation"].is_string()));
}

fn a_padded_reply_has_fixed_sizes_and_the_same_text_and_bill(driver: &'static str) {
    let rig = Rig::start(driver, Stack::builder());
    tokens_are_joined_and_silence_is_filled(&rig);
    a_stream_that_breaks_off_still_brings_what_was_billed(&rig);

    let padded = rig.tenant(json!({}), "1");
    rig.cli(&["tenant", "set", &padded.id, "--padding"]).ok();
    let post =
        |tenant: &Tenant, fields| rig.client().with_key(&tenant.key).post(CHAT, &rig.ask(fields)).expect(200);
    let plain = post(&rig.first, json!({}));
    assert!(!plain.text().contains("obfuscation"));
    let (unasked, whole) = (
        post(&padded, json!({"stream_options": {"include_obfuscation": false}})),
        post(&padded, json!({"stream": false})),
    );
    let http2 = Http2::connect(rig.client().address, None);
    let streams =
        [unasked, post(&rig.first, asking()), http2.read(http2.open(&padded.key, &rig.ask(json!({}))))];
    streams.iter().for_each(assert_padded);
    assert_eq!(whole.body.len(), 1024);
    for reply in streams.iter().chain([&whole]) {
        assert_eq!(
            (reply.content(), rig.bill(reply.request_id()).cost),
            (plain.content(), rig.bill(plain.request_id()).cost)
        );
    }

    rig.cli(&["tenant", "set", &padded.id, "--padding", "false"]).ok();
    assert!(!post(&padded, json!({})).text().contains("obfuscation"));
}

fn tokens_are_joined_and_silence_is_filled(rig: &Rig) {
    let burst: String = (2..=50).map(|count| delta(0, "b", None, count)).collect();
    let mut connection =
        rig.held(&rig.client(), asking(), [vec![chunk(burst), json!("hold")], ending(50)].concat());
    rig.sim().release();
    let joined: Value = serde_json::from_str(&connection.next_event().unwrap()).unwrap();
    assert_eq!(joined["choices"][0]["delta"]["content"], "b".repeat(49));
    assert!(connection.read_more(), "the engine is silent, and the stream is not");
    rig.sim().wait_held(1);
    rig.sim().release();
    let reply = connection.reply();
    assert_padded(&reply);
    assert!(reply.text().contains("\n: pad "));
    assert_eq!(
        (&reply.usage()["completion_tokens"], rig.bill(reply.request_id()).completion_tokens),
        (&json!(50), 50)
    );
}

fn a_stream_that_breaks_off_still_brings_what_was_billed(rig: &Rig) {
    let (reply, bill) = rig.play(asking(), vec![chunk(delta(0, "b", None, 2)), json!("close")]);
    assert_broke_off(&reply, "engine_failed");
    assert_eq!((reply.content().as_str(), summary(&bill)), ("ab", ("engine_failed", PROMPT, 2)));

    let mut connection = rig.held(&rig.client(), asking(), Vec::new());
    let id = connection.head().request_id().to_owned();
    drop(connection);
    assert_eq!(summary(&rig.bill(&id)), ("client_left", PROMPT, 1));
    rig.wait_engine_idle();
}
