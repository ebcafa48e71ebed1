//! Responses and messages, and a load generator that is not ours.

use std::{fs, process::Command};

use saltgate_core::usage::Outcome;
use serde_json::{Value, json};

use super::{builder, engine_metric, setting, wait_engine_idle};
use crate::{dialects::assert_one_conversation_costs_the_same, harness::*, sdk::Trial};

#[test]
#[ignore = "needs vLLM"]
fn one_conversation_costs_the_same_in_each_dialect_and_no_other_key_hits_its_cache() {
    assert_one_conversation_costs_the_same(&builder().start());
}

#[test]
#[ignore = "needs vLLM"]
fn the_sdks_stream_helpers_accept_both_dialects() {
    Trial::on(builder()).speak_dialects();
}

#[test]
#[ignore = "needs vLLM"]
fn an_abort_is_billed_by_the_engines_own_counts_in_each_dialect() {
    let stack = builder().start();
    let prompts = DIALECTS.map(|path| {
        let (tenant, before) = (stack.tenant(json!({}), "1"), engine_metric("vllm:generation_tokens_total"));
        let body = stack.ask(path, "Count forever.", 2000, json!({"stream": true, "ignore_eos": true}));
        let mut open = stack.client().with_key(&tenant.key).open(path, &body);
        (0..12).for_each(|_| drop(open.next_event().unwrap()));
        open.reset();
        wait_engine_idle();
        let (bill, made) =
            (stack.bills(&tenant, 1).remove(0), engine_metric("vllm:generation_tokens_total") - before);
        assert_eq!((bill.outcome, bill.estimated), (Outcome::ClientLeft, false));
        assert!((8..=made as u64).contains(&bill.completion_tokens), "{bill:?} of {made}");
        bill.prompt_tokens
    });
    let count = stack
        .client()
        .post("/v1/messages/count_tokens", &stack.ask(MESSAGES, "Count forever.", 1, json!({})));
    assert_eq!(prompts, [count.json()["input_tokens"].as_u64().unwrap(); 3]);
}

#[test]
#[ignore = "needs vLLM"]
fn guidellm_measures_through_the_gateway() {
    let (stack, mut guidellm) = (builder().start(), Command::new(setting("GUIDELLM")));
    let arguments = format!(
        "run --backend kind=openai_http,target={},api_key={} --profile kind=concurrent,streams=2 \
         --constraint kind=max_requests,count=4 --tokenizer kind=huggingface_auto,model={} \
         --data kind=synthetic_text,prompt_tokens=16,output_tokens=8 --output kind=json,path=report.json --disable-console",
        stack.client().url(),
        stack.first.key,
        stack.model
    );
    guidellm.args(arguments.split(' ')).current_dir(stack.dir()).env("HF_HUB_DISABLE_TELEMETRY", "1");
    run(guidellm).ok();
    let report: Value = serde_json::from_slice(&fs::read(stack.dir().join("report.json")).unwrap()).unwrap();
    assert_eq!(report["benchmarks"][0]["scheduler_metrics"]["requests_made"]["successful"], 4);
    assert!(stack.bills(&stack.first, 4).iter().all(|bill| bill.completion_tokens == 8));
}
