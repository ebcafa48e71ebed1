//! A key's spend limit counts requests that were open when the limit was set, or the key replaced.

use saltgate_core::money::Money;

use super::*;

#[test]
fn open_requests_count_against_a_new_limit_and_against_a_replacement() {
    let stack = cluster().start();
    let cost = sample(&stack).cost;
    let times = |count| (0..count).fold(Money::ZERO, |sum, _| sum + cost);

    let tenant = stack.tenant(json!({}), "1000");
    let mut others = Burst::send(&stack, &stack.key(&tenant, json!({})), &held(&stack), 4);
    let mut before = Burst::send(&stack, &tenant, &held(&stack), 5);
    let limit = serde_json::from_value(json!({"spend_limit": times(7)})).unwrap();
    assert!(stack.admin().change_key(&tenant.key_id, &limit).unwrap().unconfirmed.is_empty());
    let mut after = Burst::send(&stack, &tenant, &held(&stack), 20);
    assert_eq!(after.counts(), [("200", 2), ("429 inflight_spend", 18)]);
    [&mut others, &mut before, &mut after].into_iter().for_each(|burst| burst.finish(&stack));
    stack.bills(&tenant, 11);
    assert_eq!(stack.admin().key(&tenant.key_id).unwrap().spent, times(7));
    assert_refused_everywhere(&stack, &tenant, 402, "key_spend_limit");

    let limit = serde_json::from_value(json!({"spend_limit": times(12)})).unwrap();
    stack.admin().change_key(&tenant.key_id, &limit).unwrap();
    let open = Burst::send(&stack, &tenant, &held(&stack), 20);
    assert_eq!(open.counts(), [("200", 5), ("429 inflight_spend", 15)]);
    let new = stack.admin().replace_key(&tenant.key_id).unwrap().value.info;
    assert_eq!(stack.usage(&tenant).len(), 16);
    let spent = stack.admin().key(&tenant.key_id).unwrap().spent;
    assert!(spent > times(7));
    assert_eq!(new.spend_limit, Some(times(12) - spent));
}
