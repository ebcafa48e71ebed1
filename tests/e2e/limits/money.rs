//! The balance, the monthly budget, a key's spend limit, and the output limit that money allows.

use saltgate_core::money::Money;

use super::*;

#[test]
fn three_proxies_admit_exactly_what_the_money_covers() {
    let stack = cluster().start();
    let cost = sample(&stack).cost;
    let seven = (0..7).fold(Money::ZERO, |sum, _| sum + cost);
    let amount = seven.to_string();

    let by_balance = stack.tenant(json!({}), &amount);
    exactly_seven(&stack, &by_balance, "insufficient_balance");
    let books = stack.admin().tenant(&by_balance.id).unwrap();
    assert_eq!((books.balance, books.arrears), (Money::ZERO, Money::ZERO));

    let by_budget = stack.tenant(json!({"monthly_budget": amount}), "1000");
    exactly_seven(&stack, &by_budget, "monthly_budget");
    assert_eq!(stack.admin().tenant(&by_budget.id).unwrap().month_spent, seven);

    let unlimited = stack.tenant(json!({}), "1000");
    let by_key = stack.key(&unlimited, json!({"spend_limit": amount}));
    exactly_seven(&stack, &by_key, "key_spend_limit");
    assert_eq!(stack.admin().key(&by_key.key_id).unwrap().spent, seven);
    assert_served_everywhere(&stack, &unlimited);

    let mut one_of_twenty =
        Burst::over(2, &stack, &stack.tenant(json!({}), &cost.to_string()), &held(&stack), 20);
    assert_eq!(one_of_twenty.counts(), [("200", 1), ("429 inflight_spend", 19)]);
    one_of_twenty.finish(&stack);

    the_output_limit_is_what_the_balance_affords(&stack);
    stack.audit().ok();
}

#[track_caller]
fn exactly_seven(stack: &Stack, tenant: &Tenant, code_once_spent: &str) {
    let mut burst = Burst::send(stack, tenant, &held(stack), 40);
    assert_eq!(burst.counts(), [("200", 7), ("429 inflight_spend", 33)]);
    burst.finish(stack);
    assert_refused_everywhere(stack, tenant, 402, code_once_spent);
    assert_eq!(stack.bills(tenant, 7).len(), 7);
}

/// The prompt costs 1.00, and an output token 0.002.
fn the_output_limit_is_what_the_balance_affords(stack: &Stack) {
    let send = |balance, fields: Value| {
        let (tenant, mut body) = (stack.tenant(json!({}), balance), stack.completion(fields));
        body["prompt"] = json!(vec![7; 1_000]);
        (call(stack, 1, &tenant, COMPLETIONS, &body), tenant)
    };
    for (model_cap, asked, n, limit) in
        [(8_192, 8_192, 1, 4_500), (8_192, 8_192, 4, 1_125), (8_192, 256, 1, 256), (2_048, 8_192, 1, 2_048)]
    {
        let cap = serde_json::from_value(json!({"max_output_tokens": model_cap})).unwrap();
        stack.admin().change_model(&stack.model, &cap).unwrap();
        let (reply, tenant) = send("10", json!({"max_tokens": asked, "n": n, "ignore_eos": true}));
        let reply = reply.expect(200);
        assert_eq!(reply.header("x-saltgate-max-tokens"), (limit < asked).then_some(&*limit.to_string()));
        assert_eq!(stack.bill(reply.request_id()).completion_tokens, limit * n);
        let spent = Money::from_picos((1_000 + 2 * limit * n) as i128 * 1_000_000_000);
        assert_eq!(stack.balance(&tenant), money("10") - spent);
    }
    assert_eq!(send("0.5", json!({"max_tokens": 8_192})).0.refusal(), (402, "insufficient_balance".into()));
    let (too_few_candidates, _) = send("10", json!({"n": 4, "best_of": 2}));
    assert_eq!(too_few_candidates.expect(400).error()["param"], "best_of");
}
