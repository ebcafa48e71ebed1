use saltgate_admin::Usage;
use saltgate_core::{money::Money, usage::Outcome};
use serde_json::{Value, json};

use super::{builder, engine, engine_metric, wait_engine_idle};
use crate::harness::*;

/// At the harness's prices of 1, 2 and 0.5 a million.
fn cost(bill: &Usage) -> Money {
    let halves =
        2 * (bill.prompt_tokens - bill.cached_tokens) + bill.cached_tokens + 4 * bill.completion_tokens;
    Money::from_picos(i128::from(halves) * 500_000)
}

fn assert_books_balance(stack: &Stack) {
    let bills = stack.usage(&stack.first);
    assert!(bills.iter().all(|bill| bill.cost == cost(bill)), "{bills:?}");
    assert_eq!(stack.balance(&stack.first), bills.iter().fold(money("1000"), |left, bill| left - bill.cost));
    stack.audit().ok();
}

fn tokenize(body: &Value) -> u64 {
    engine().post("/tokenize", body).expect(200).json()["count"].as_u64().unwrap()
}

#[test]
#[ignore = "needs vLLM"]
fn billed_tokens_equal_the_engines_usage() {
    for driver in DRIVERS {
        let stack = builder().driver(driver).start();
        let long = json!([{"role": "user", "content": "Describe the sea. ".repeat(12)}]);
        for (path, mut body) in [
            (CHAT, stack.chat(json!({"messages": long, "logprobs": true, "top_logprobs": 2}))),
            (CHAT, stack.chat(json!({"n": 2, "seed": 1}))),
            (COMPLETIONS, stack.completion(json!({"echo": true, "stop": ["."]}))),
            (COMPLETIONS, stack.completion(json!({"prompt": ["One", "One, two, three"], "n": 2}))),
            (COMPLETIONS, stack.completion(json!({"prompt": [[504, 3426], [504]]}))),
        ] {
            for stream in [false, true] {
                body["max_tokens"] = 5.into();
                body["stream"] = stream.into();
                body["stream_options"] = json!({"include_usage": true});
                let reply = stack.client().post(path, &body).expect(200);
                let (bill, usage) = (stack.bill(reply.request_id()), reply.usage());
                assert_eq!((bill.outcome, bill.estimated), (Outcome::Completed, false));
                assert_eq!(usage["prompt_tokens"], bill.prompt_tokens, "{body}");
                assert_eq!(usage["completion_tokens"], bill.completion_tokens, "{body}");
                assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], bill.cached_tokens, "{body}");
            }
        }

        // With no usage in the reply, the engine's counter is the witness.
        let before = engine_metric("vllm:generation_tokens_total");
        let body = stack.chat(json!({"stream": true, "n": 2, "max_tokens": 6, "ignore_eos": true}));
        let reply = stack.client().post(CHAT, &body).expect(200);
        let bill = stack.bill(reply.request_id());
        assert!(reply.is_done() && reply.usage().is_null());
        assert_eq!((bill.prompt_tokens, bill.completion_tokens), (tokenize(&stack.chat(json!({}))), 12));
        wait_until("the engine has counted 12", || {
            engine_metric("vllm:generation_tokens_total") == before + 12.0
        });

        let refused =
            stack.client().post(CHAT, &stack.chat(json!({"n": 2, "temperature": 0, "stream": true})));
        let bill = stack.bill(refused.expect(400).request_id());
        assert_eq!((bill.outcome, bill.cost), (Outcome::EngineRefused, Money::ZERO));
        assert_books_balance(&stack);
    }
}

#[test]
#[ignore = "needs vLLM"]
fn an_abort_in_mid_stream_bills_the_prompt_and_the_output_so_far() {
    for driver in DRIVERS {
        let stack = builder().driver(driver).start();
        let before = engine_metric("vllm:generation_tokens_total");
        let running = json!({"include_usage": true, "continuous_usage_stats": true});
        let endless =
            json!({"stream": true, "stream_options": running, "max_tokens": 3000, "ignore_eos": true});
        let mut connection = stack.client().open(CHAT, &stack.chat(endless));
        let request_id = connection.head().request_id().to_owned();
        let counts = std::iter::from_fn(|| connection.next_event())
            .map(|data| serde_json::from_str::<Value>(&data).unwrap()["usage"]["completion_tokens"].as_u64());
        let received = counts.flatten().find(|&count| count >= 5).unwrap();
        drop(connection);

        let bill = stack.bill(&request_id);
        wait_engine_idle();
        let generated = (engine_metric("vllm:generation_tokens_total") - before) as u64;
        assert_eq!((bill.outcome, bill.estimated), (Outcome::ClientLeft, false));
        assert_eq!(bill.prompt_tokens, tokenize(&stack.chat(json!({}))));
        assert!((received..=generated).contains(&bill.completion_tokens), "{generated} generated: {bill:?}");
        assert!(generated < 3000, "the engine was not stopped");
        assert_books_balance(&stack);
    }
}

#[test]
#[ignore = "needs vLLM"]
fn an_abort_in_prefill_bills_the_prompt_by_our_own_count() {
    let stack = builder().start();
    for stream in [true, false] {
        // The engine takes 512 tokens in a step and reports after each, so several steps are still to come.
        let text = format!("{stream} {}", "The tide comes in and goes out. ".repeat(450));
        let messages = json!([{"role": "user", "content": text}]);
        let tenant = stack.tenant(json!({}), "1");
        wait_engine_idle();
        let body = stack.chat(json!({"messages": messages, "stream": stream}));
        let connection = stack.client().with_key(&tenant.key).open(CHAT, &body);
        wait_until("prefill has begun", || engine_metric("vllm:num_requests_running") == 1.0);
        drop(connection);

        let bill = stack.bills(&tenant, 1).remove(0);
        assert_eq!((bill.outcome, bill.estimated, bill.completion_tokens), (Outcome::ClientLeft, true, 0));
        assert_eq!(bill.prompt_tokens, tokenize(&stack.chat(json!({"messages": messages}))));
        assert_eq!(stack.balance(&tenant), money("1") - cost(&bill));
    }
    wait_engine_idle();
}
