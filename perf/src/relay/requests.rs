//! The workloads of short requests. Those that only saltgate can run are run on the pump's stack, since a
//! reply that is not streamed is the same work for either driver.

use anyhow::{Context, ensure};
use bytes::Bytes;
use saltgate_loadgen::Plan;
use serde_json::json;

use super::flood::{CLIENTS, Flood};
use super::measure::Measure::*;
use super::subject::{Cost, Running};
use super::{Measured, Sizes, Subject, agent};
use crate::gateway::Gateway;
use crate::population::Population;

const AGENT_BYTES: usize = 64_000;
const DISTINCT_BODIES: u64 = 32;
const COUNTED: &str = "counted_prompts_total";

fn send_small(running: &Running, keys: &[String], stream: bool, requests: u64) -> anyhow::Result<Cost> {
    let mut plan = Plan { requests: Some(requests), concurrency: CLIENTS, ..running.plan.clone() };
    (plan.server.stream, plan.server.api_keys) = (stream, keys.to_vec());
    running.cost(requests, || running.traffic.send(&plan).map(drop))
}

fn flood(
    running: &Running,
    key: Option<&str>,
    bodies: &[Bytes],
    refusal: Option<&str>,
    requests: u64,
) -> anyhow::Result<Cost> {
    let flood = Flood { server: &running.plan.server, key, bodies, refusal };
    flood.send(requests / 10, &running.traffic)?;
    running.cost(requests, || flood.send(requests, &running.traffic))
}

fn send_agent(running: &Running, key: Option<&str>, scale: u64, sizes: Sizes) -> anyhow::Result<f64> {
    let bodies =
        agent::bodies(&running.plan.server.model, AGENT_BYTES * scale as usize, DISTINCT_BODIES / scale);
    Ok(flood(running, key, &bodies, None, sizes.agent_requests / scale)?.subject_us)
}

fn pumps_gateway(running: &Running) -> Option<&Gateway> {
    running.gateway.as_ref().filter(|_| running.subject == Subject::Pump)
}

pub fn small(running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
    if running.pid.is_none() {
        return Ok(Vec::new());
    }
    let keys = &running.plan.server.api_keys;
    let streamed = send_small(running, keys, true, sizes.requests / 2)?;
    let whole = send_small(running, keys, false, sizes.requests)?;
    let in_all =
        running.gateway.as_ref().map(|_| (WholeWithControlCpuUs, whole.subject_us + whole.behind_us));
    Ok([(WholeCpuUs, whole.subject_us), (StreamedCpuUs, streamed.subject_us)]
        .into_iter()
        .chain(in_all)
        .collect())
}

pub fn agent(running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
    let key = running.plan.server.api_keys.first().map(String::as_str);
    let Some(gateway) = pumps_gateway(running) else {
        return running.pid.iter().map(|_| Ok((AgentCpuUs, send_agent(running, key, 1, sizes)?))).collect();
    };
    let before = gateway.metric(COUNTED)?;
    let costs = [
        (AgentCpuUs, send_agent(running, key, 1, sizes)?),
        (TenfoldAgentCpuUs, send_agent(running, key, 10, sizes)?),
    ];
    // A request that finds its grant used up is counted, and belongs in the figure.
    let counted = gateway.metric(COUNTED)? - before;
    ensure!(counted <= sizes.agent_requests / 4, "{counted} prompts were counted, and not estimated");
    Ok(costs.to_vec())
}

/// The tenant's cap on context lies between the prompt's true size and its estimate.
pub fn near_limit(running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
    let Some(gateway) = pumps_gateway(running) else { return Ok(Vec::new()) };
    let sizes = Sizes { agent_requests: sizes.agent_requests / 4, ..sizes };
    let measure = |(measure, scale): (_, u64)| {
        let limits = json!({"max_context_tokens": AGENT_BYTES as u64 * scale * 3 / 4});
        let (key, before) = (gateway.add_tenant(&format!("near-{scale}"), limits)?, gateway.metric(COUNTED)?);
        let cost = send_agent(running, Some(&key), scale, sizes)?;
        ensure!(
            gateway.metric(COUNTED)? - before >= sizes.agent_requests / scale,
            "the tokenizer did not run"
        );
        Ok((measure, cost))
    };
    [(AgentCountedCpuUs, 1), (TenfoldAgentCountedCpuUs, 10)].into_iter().map(measure).collect()
}

pub fn refused(running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
    let Some(gateway) = pumps_gateway(running) else { return Ok(Vec::new()) };
    let messages = json!([{"role": "user", "content": "word ".repeat(180)}]);
    let bodies = [json!({"model": running.plan.server.model, "messages": messages}).to_string().into()];
    let (spent, rows) = (gateway.add_tenant("spent", json!({"rpm": 0}))?, gateway.journal_rows()?);
    let bad_key = flood(running, Some("sg-not-a-key"), &bodies, Some("invalid_api_key"), sizes.requests)?;
    let over_limit = flood(running, Some(&spent), &bodies, Some("rpm"), sizes.requests)?;
    Ok(vec![
        (BadKeyCpuUs, bad_key.subject_us),
        (OverLimitCpuUs, over_limit.subject_us),
        (RefusedControlCpuUs, bad_key.behind_us.max(over_limit.behind_us)),
        (RefusedRows, (gateway.journal_rows()? - rows) as f64),
    ])
}

/// Tenants take turns, after one request each that is not measured.
pub fn many_tenants(running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
    let Some(gateway) = running.gateway.as_mut().filter(|_| running.subject == Subject::Pump) else {
        return Ok(Vec::new());
    };
    let keys = Population::insert(gateway.database_url(), sizes.tenants, 1, 0)?.active_keys;
    gateway.reload_control()?;
    send_small(running, &keys, false, sizes.tenants as u64).context("the tenants' first requests")?;
    let Cost { subject_us, behind_us } = send_small(running, &keys, false, 2 * sizes.requests)?;
    Ok(vec![(ManyTenantsCpuUs, subject_us), (ManyTenantsWithControlCpuUs, subject_us + behind_us)])
}
