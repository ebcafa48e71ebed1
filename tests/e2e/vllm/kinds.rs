//! Each of these needs an engine of its own kind.

use std::fs;

use serde_json::{Value, json};

use super::{builder, engine, engine_metric, setting};
use crate::{dialects::images::about_an_image, harness::*};

#[test]
#[ignore = "needs vLLM with a model that embeds"]
fn an_embedder_gives_its_own_vectors_is_billed_by_its_count_and_logs_no_input() {
    let stack = Stack::builder().log("trace").start();
    let model = stack.add_embedder(&engine().url());
    let body = |input: Value, format| json!({"model": model, "input": input, "encoding_format": format});
    for format in ["float", "base64"] {
        let body = body(json!(["Héliotrope, 雪, and a HELIOTROPE", "heliotrope [SEP]"]), format);
        let (reply, direct) =
            (stack.client().post(EMBEDDINGS, &body).expect(200), engine().post(EMBEDDINGS, &body));
        let (bill, vector) =
            (stack.bill(reply.request_id()), |reply: &Reply| reply.json()["data"][1]["embedding"].take());
        assert_eq!((bill.prompt_tokens, bill.cost), (direct.counts()[0], reply.cost()));
        // The last digits depend on which inputs share a batch.
        match (vector(&reply), vector(&direct)) {
            (Value::Array(ours), Value::Array(theirs)) => {
                assert!(
                    ours.len() == 384
                        && ours
                            .iter()
                            .zip(theirs)
                            .all(|(a, b)| (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-4)
                );
            }
            (ours, _) => assert_eq!(ours.as_str().unwrap().len(), 384 * 4 * 4 / 3),
        }
    }
    // With the two tokens around it, the first fills the context.
    let words = |count| stack.client().post(EMBEDDINGS, &body(json!(vec!["É"; count].join(" ")), "float"));
    assert_eq!(words(254).expect(200).counts()[0], 256);
    assert_has(&words(255).expect(400).text(), "an input has more");
    for log in [
        fs::read_to_string(setting("ENGINE_LOG")).unwrap(),
        stack.log(Part::Proxy(0)),
        stack.log(Part::Control(0)),
    ] {
        assert!(!log.is_empty() && !log.contains("liotrope"));
    }
}

#[test]
#[ignore = "needs vLLM with a model that sees"]
fn a_vision_model_bills_an_image_alike_in_each_dialect_and_caches_it_for_one_key_only() {
    let stack = builder().start();
    stack.cli(&["model", "set", &stack.model, "--vision", "true"]).ok();
    let show = |tenant: &Tenant, path| {
        let before = engine_metric("vllm:mm_cache_hits_total");
        let reply =
            stack.client().with_key(&tenant.key).post(path, &about_an_image(&stack, path)).expect(200);
        assert_eq!(reply.cost(), stack.bill(reply.request_id()).cost);
        (reply.counts()[0], engine_metric("vllm:mm_cache_hits_total") - before)
    };
    let [(tokens, first), second, third] = DIALECTS.map(|path| show(&stack.first, path));
    assert!(tokens > 64);
    assert_eq!((first, second, third), (0.0, (tokens, 1.0), (tokens, 1.0)));
    assert_eq!(show(&stack.tenant(json!({}), "1"), CHAT), (tokens, 0.0));
}
