use saltgate_admin::PoolCondition;
use serde_json::json;

use super::{builder, engine_metric, wait_engine_idle};
use crate::harness::*;
use crate::sharing::wait_for_condition;

#[test]
#[ignore = "needs vLLM"]
fn a_real_queue_saturates_the_pool_and_a_flood_is_shed_while_a_quiet_tenant_is_not() {
    let stack = builder().watched().start();
    wait_for_condition(&stack, 1, PoolCondition::Normal);
    let gauges = stack.admin().pool(&stack.pool).unwrap().engines[0].gauges.unwrap();
    assert!(gauges.kv_tokens.is_some_and(|tokens| tokens > 4_096), "{gauges:?}");

    let endless = stack.completion(json!({"max_tokens": 2_000, "ignore_eos": true, "stream": true}));
    let flood = |requests| Vec::from_iter((0..requests).map(|_| stack.client().open(COMPLETIONS, &endless)));
    let first = flood(24);
    wait_for_condition(&stack, 1, PoolCondition::Saturated);
    let mut later = flood(60);
    assert_eq!(later[59].reply().refusal(), (503, "pool_saturated".into()));
    assert!(engine_metric("vllm:num_requests_waiting") < 50.0);

    let quiet = stack.tenant(json!({}), "1");
    let mut request = stack.client().with_key(&quiet.key).open(CHAT, &stack.chat(json!({"max_tokens": 2})));
    drop((first, later));
    request.reply().expect(200);
    wait_engine_idle();
    wait_for_condition(&stack, 1, PoolCondition::Normal);
}
