//! How tenants share a pool: what happens once it is saturated, and who has a claim on it.

mod saturation;
mod tiers;

use saltgate_admin::{Pool, PoolCondition, Pressure, PressureQuery};
use serde_json::{Value, json};

use crate::harness::*;

const SHED: &str = "pool_saturated";

fn pool(stack: &Stack) -> Pool {
    stack.admin().pool(&stack.pool).unwrap()
}

/// Waits until control has come to this, and each of so many proxies acts on it.
#[track_caller]
pub fn wait_for_condition(stack: &Stack, proxies: usize, condition: PoolCondition) {
    wait_until(condition.as_str(), || {
        let is_held =
            |proxy| stack.metrics(Part::Proxy(proxy)).sum("saltgate_proxy_pool_saturated", &[]) == 1.0;
        let is_saturated = condition == PoolCondition::Saturated;
        pool(stack).condition == condition && (0..proxies).all(|proxy| is_held(proxy) == is_saturated)
    });
}

/// Has every engine report these gauges from now on.
fn show(stack: &Stack, mut gauges: Value) {
    gauges["kind"] = "gauges".into();
    for sim in &stack.sims {
        sim.clear_faults();
        sim.fault(gauges.clone());
    }
}

fn send(stack: &Stack, proxy: usize, tenant: &Tenant) -> Reply {
    stack.proxy(proxy).with_key(&tenant.key).post(CHAT, &stack.chat(json!({})))
}

#[track_caller]
fn wait_for_pressure(stack: &Stack, tenant: &Tenant, holds: impl Fn(&Pressure) -> bool) -> Pressure {
    let query = PressureQuery { tenant: Some(tenant.id.clone()), ..PressureQuery::default() };
    wait_for("the tenant's pressure", || stack.admin().pressure(&query).unwrap().data.pop().filter(&holds))
}

/// Runs a command, whose words hold no spaces.
fn cli(stack: &Stack, line: &str) -> Output {
    stack.cli(&line.split(' ').collect::<Vec<_>>())
}
