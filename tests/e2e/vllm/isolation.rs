use std::{fs, time::Instant};

use saltgate_core::{isolation::chance_of, salt::MasterSecret};
use serde_json::json;

use super::{builder, engine, setting, wait_engine_idle};
use crate::harness::*;

#[test]
#[ignore = "needs vLLM"]
fn a_keys_repeat_hits_the_cache_and_no_other_keys_does() {
    let stack = builder().start();
    let text = "The lighthouse keeper wrote down each passing ship. ".repeat(8);
    for (path, body) in [
        (CHAT, stack.chat(json!({"messages": [{"role": "user", "content": text}], "max_tokens": 1}))),
        (COMPLETIONS, stack.completion(json!({"prompt": text, "max_tokens": 1}))),
    ] {
        let cached = |tenant: &Tenant| {
            let reply = stack.client().with_key(&tenant.key).post(path, &body).expect(200);
            let bill = stack.bill(reply.request_id());
            assert_eq!(reply.usage()["prompt_tokens_details"]["cached_tokens"], bill.cached_tokens);
            bill.cached_tokens
        };
        let owner = stack.tenant(json!({}), "1");
        assert_eq!(cached(&owner), 0);
        let hit = cached(&owner);
        assert!(hit >= 64, "{hit}");
        assert_eq!(cached(&stack.key(&owner, json!({}))), 0, "another key of the tenant");
        assert_eq!(cached(&stack.tenant(json!({}), "1")), 0, "another tenant");
        assert_eq!(cached(&stack.key(&owner, json!({"trust_group": owner.trust_group}))), hit);
        stack.admin().rotate_trust_group(&owner.trust_group).unwrap();
        assert_eq!(cached(&owner), 0, "after a rotation");
    }
}

/// The attacker times the victim's prompt against one that nobody has sent, and guesses that the faster is the victim's.
#[test]
#[ignore = "needs vLLM"]
fn response_times_give_away_a_prompt_under_a_shared_salt_and_not_across_salts() {
    const TRIALS: usize = 24;
    let stack = builder().start();
    let victim = stack.tenant(json!({}), "1");
    let time = |tenant: &Tenant, prompt: &[u32]| {
        let (body, began) = (stack.completion(json!({"prompt": prompt, "max_tokens": 1})), Instant::now());
        stack.client().with_key(&tenant.key).post(COMPLETIONS, &body).expect(200);
        began.elapsed().as_secs_f64()
    };
    let attack = |attacker: &Tenant| {
        let mut ratios = [(); TRIALS].map(|()| {
            let [secret, fresh] = [(); 2].map(|()| [(); 129].map(|()| rand::random_range(1_000..40_000)));
            time(&victim, &secret);
            let (first, second) = if rand::random() { (&secret, &fresh) } else { (&fresh, &secret) };
            let ratio = time(attacker, first) / time(attacker, second);
            if first == &secret { ratio } else { 1.0 / ratio }
        });
        ratios.sort_by(f64::total_cmp);
        let right = ratios.map(|ratio| ratio < 1.0);
        println!(
            "{} of {TRIALS} guessed; the median time was {:.2} of a fresh prompt's",
            ratios.partition_point(|&ratio| ratio < 1.0),
            ratios[TRIALS / 2]
        );
        chance_of(&right)
    };
    assert!(attack(&stack.key(&victim, json!({"trust_group": victim.trust_group}))) < 1e-3);
    assert!(attack(&stack.tenant(json!({}), "1")) > 1e-3);
}

#[test]
#[ignore = "needs vLLM"]
fn no_log_has_a_prompt_a_completion_a_salt_or_a_key() {
    const PROMPT: &str = "heliotrope";
    const COMPLETION: &str = "zanzibar";
    let stack = builder().log("trace").start();
    let client = stack.client();
    let chat = |mut fields: serde_json::Value| {
        fields["messages"] = json!([{"role": "user", "content": format!("The word is {PROMPT}.")}]);
        stack.chat(fields)
    };
    let format = |schema| json!({"type": "json_schema", "json_schema": {"name": "word", "schema": schema}});

    for stream in [false, true] {
        let word = format(json!({"enum": [COMPLETION]}));
        let reply =
            client.post(CHAT, &chat(json!({"response_format": word, "max_tokens": 20, "stream": stream})));
        assert!(reply.expect(200).content().contains(COMPLETION));
        let completion = json!({"prompt": PROMPT, "max_tokens": 2, "stream": stream});
        client.post(COMPLETIONS, &stack.completion(completion)).expect(200);

        for path in [RESPONSES, MESSAGES] {
            client.post(path, &stack.ask(path, PROMPT, 2, json!({"stream": stream}))).expect(200);
        }

        let call = json!({"id": "1", "function": {"name": "f", "arguments": format!("{{{PROMPT}")}});
        let history =
            json!([{"role": "user", "content": PROMPT}, {"role": "assistant", "tool_calls": [call]}]);
        client.post(CHAT, &stack.chat(json!({"messages": history, "max_tokens": 1, "stream": stream})));
        let tools = json!([{"function": {"name": "f", "description": PROMPT}}]);
        for mut refused in [
            json!({"n": 2, "temperature": 0}),
            // vLLM logs the part of a schema that it cannot compile: see docs/engines.md.
            json!({"response_format": format(json!({"type": "no-such-type", "description": PROMPT}))}),
            json!({"tools": tools, "tool_choice": {"function": {"name": PROMPT}}}),
            json!({PROMPT: PROMPT}),
        ] {
            refused["stream"] = stream.into();
            client.post(CHAT, &chat(refused)).expect(400);
        }
    }
    let mut left = client.open(CHAT, &chat(json!({"stream": true, "max_tokens": 2000, "ignore_eos": true})));
    left.next_event().unwrap();
    drop(left);
    wait_engine_idle();

    // The log is complete once it shows a later request.
    let last = format!("/end-of-{}", stack.first.id);
    engine().get(&last).expect(404);
    let engine_log = wait_for("the engine's log", || {
        let log = String::from_utf8_lossy(&fs::read(setting("ENGINE_LOG")).unwrap()).into_owned();
        log.contains(&last).then_some(log)
    });
    let master =
        MasterSecret::from_text(&fs::read_to_string(stack.dir().join("master-secret")).unwrap()).unwrap();
    let group = stack.admin().trust_groups(&stack.first.id).unwrap().remove(0);
    let salt = master.salt(&group.id.parse().unwrap(), group.generation);
    for (place, text) in [
        ("the engine's log", engine_log),
        ("the engine's metrics", engine().get("/metrics").text()),
        ("the proxy's log", stack.log(Part::Proxy(0))),
        ("control's log", stack.log(Part::Control(0))),
    ] {
        for secret in [PROMPT, COMPLETION, salt.expose(), &stack.first.key] {
            assert_eq!(text.lines().find(|line| line.contains(secret)), None, "{place}");
        }
    }
}
