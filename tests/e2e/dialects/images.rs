use serde_json::{Value, json};

use crate::harness::*;

/// Red, and 8 pixels square.
pub const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElFTkSuQmCC";

/// One question about that image.
pub fn about_an_image(stack: &Stack, path: &str) -> Value {
    let (url, text) = (format!("data:image/png;base64,{PNG}"), "What colour is this?");
    let parts = match path {
        CHAT => json!([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]),
        RESPONSES => json!([{"type": "input_image", "image_url": url}, {"type": "input_text", "text": text}]),
        _ => {
            json!([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}, {"type": "text", "text": text}])
        }
    };
    stack.ask(
        path,
        "",
        2,
        json!({if path == RESPONSES { "input" } else { "messages" }: [{"role": "user", "content": parts}]}),
    )
}

fn seeing(context_tokens: u32) -> Stack {
    let stack =
        Stack::builder().sim(saltgate_sim::Config { vision: true, context_tokens, ..Sim::config() }).start();
    for path in DIALECTS {
        let error = stack.client().post(path, &about_an_image(&stack, path)).expect(400).error();
        assert!(error["param"].as_str().unwrap().contains("[0].content[0]."), "{error}");
    }
    stack.cli(&["model", "set", &stack.model, "--vision", "true"]).ok();
    stack
}

#[test]
fn an_image_is_billed_as_the_engine_counts_it_and_is_cached_under_one_salt() {
    let stack = seeing(8192);
    let other = stack.client().with_key(&stack.tenant(json!({}), "1").key);
    for (client, path) in DIALECTS.map(|path| (stack.client(), path)).into_iter().chain([(other, CHAT)]) {
        let reply = client.post(path, &about_an_image(&stack, path)).expect(200);
        assert!(reply.counts()[0] > 256 && reply.cost() == stack.bill(reply.request_id()).cost, "{reply:?}");
    }
    let count =
        stack.client().post("/v1/messages/count_tokens", &about_an_image(&stack, MESSAGES)).expect(200);
    assert!((1_600..1_650).contains(&count.json()["input_tokens"].as_u64().unwrap()), "{count:?}");
    let name = |request: &Value| {
        serde_json::from_str::<Value>(request["body"].as_str().unwrap()).unwrap()["messages"][0]["content"][0]
            ["uuid"]
            .take()
    };
    let names = Vec::from_iter(stack.sim().requests(PNG).iter().map(name));
    assert!(
        names[0].is_string() && names[0] == names[1] && names[1] == names[2] && names[2] != names[3],
        "{names:?}"
    );
}

/// In the smaller context the prompt is counted, and in the larger one estimated.
#[test]
fn a_request_holds_what_its_images_may_cost_and_an_abort_is_not_billed_that() {
    for (context, cap, held) in [(8_192, 500, 8_192), (100_000, 100_000, 16_386)] {
        let stack = seeing(context);
        let body = about_an_image(&stack, CHAT);
        // At 1 a million.
        let client = |tokens: u32| {
            stack
                .client()
                .with_key(&stack.tenant(json!({"max_context_tokens": cap}), &format!("0.{tokens:06}")).key)
        };
        assert_eq!(client(held - 100).post(CHAT, &body).refusal(), (402, "insufficient_balance".into()));
        client(held + 100).post(CHAT, &body).expect(200);

        stack.sim().fault(json!({"marker": "colour", "kind": "silence_before_head"}));
        let open = stack.client().open(CHAT, &body);
        stack.sim().wait_held(1);
        open.reset();
        let bill = stack.bills(&stack.first, 1).remove(0);
        assert!(bill.estimated && (5..100).contains(&bill.prompt_tokens), "{bill:?}");
    }
}
