//! The checks that ask control. What is wrong with an engine's flags is what the proxies' proofs have found.

use std::collections::BTreeSet;

use jiff::Timestamp;
use saltgate_admin::{Client, Model, Pool, PoolCondition, ProxyState, UsageQuery, UsageState, word};
use saltgate_core::isolation::Verdict;

use super::{Findings, Level, machine};

pub(super) fn check(findings: &mut Findings, client: &Client) -> anyhow::Result<()> {
    let (asked, latency) = (Timestamp::now(), client.latency()?);
    machine::clock(findings, asked, latency.at, Timestamp::now());
    findings.ok("control", format!("it leads at {}", client.url()));

    let proxies = client.proxies()?;
    if proxies.iter().all(|proxy| proxy.state != ProxyState::Connected) {
        findings.note(
            Level::Fail,
            "proxies",
            "none is connected",
            "start `saltgate proxy`; if it runs, its log says why",
        );
    }
    for proxy in proxies.iter().filter(|proxy| proxy.state != ProxyState::Connected) {
        let fix = format!("start it, or if it is gone for good, `saltgate proxies forget {}`", proxy.id);
        findings.note(Level::Warn, "proxies", format!("{} is {}", proxy.name, word(&proxy.state)), &fix);
    }
    findings.otherwise("proxies", format!("{} connected", proxies.len()));

    let (models, pools) = (client.models()?, client.pools()?);
    if models.is_empty() {
        findings.note(Level::Warn, "engines", "there is no model", "see `saltgate model create --help`");
    }
    pools.iter().for_each(|pool| engines(findings, pool, &models));
    for seen in latency.data.iter().filter(|seen| seen.failed > 0) {
        let finding = format!("{} of {} recent requests failed in {}", seen.failed, seen.requests, seen.pool);
        findings.note(Level::Warn, "engines", finding, "see the logs of the proxies and of its engines");
    }
    for model in models.iter().filter(|model| model.killed) {
        let fix = format!("when it is safe, `saltgate model revive {}`", model.name);
        findings.note(Level::Warn, "engines", format!("{} is switched off", model.name), &fix);
    }
    let count = pools.iter().flat_map(|pool| &pool.engines).filter(|engine| engine.is_ready()).count();
    findings.otherwise("engines", format!("{count} proven, with the flags that isolation and billing need"));

    let isolation = client.isolation()?;
    for canary in isolation
        .canaries
        .iter()
        .filter(|canary| canary.timing.suspect || (canary.verdict == Verdict::Blind && canary.at.is_some()))
    {
        let finding = format!(
            "{}: {}",
            canary.engine,
            canary.problem.as_deref().unwrap_or("its timing suggests a shared cache")
        );
        findings.note(Level::Warn, "isolation", finding, "see `saltgate isolation report --run`");
    }
    for salts in isolation.salts.iter().filter(|salts| salts.sample.is_some_and(|sample| sample.faults > 0)) {
        findings.note(
            Level::Fail,
            "isolation",
            format!("{} has faulty salts", salts.proxy),
            "stop it, and follow docs/runbooks/isolation-failure.md",
        );
    }
    findings.otherwise("isolation", "the canary has found nothing");

    let quarantined =
        UsageQuery { state: Some(UsageState::Quarantined), limit: Some(1), ..UsageQuery::default() };
    if let Some(row) = client.usage(&quarantined)?.data.first() {
        let finding = format!(
            "requests are in quarantine and not charged, such as {} of {}",
            row.request_id, row.tenant
        );
        findings.note(Level::Warn, "billing", finding, "see `saltgate correction resolve --help`");
    }
    findings.otherwise("billing", "no request is in quarantine");
    Ok(())
}

fn engines(findings: &mut Findings, pool: &Pool, models: &[Model]) {
    let id = &pool.id;
    for engine in pool.engines.iter().filter(|engine| !engine.draining) {
        let url = &engine.url;
        let problems = BTreeSet::from_iter(engine.proxies.iter().filter_map(|view| view.problem.as_deref()));
        if engine.leaked_at.is_some() {
            let fix = format!("repair it, then `saltgate pool readmit {id} {url}`");
            findings.note(
                Level::Fail,
                "isolation",
                format!("{url} shared its cache between tenants, and is out"),
                &fix,
            );
        } else if let (Some(problem), true) = (&engine.metrics_problem, problems.is_empty()) {
            let fix =
                format!("let control reach its /metrics, or `saltgate pool set {id} --metrics-port PORT`");
            findings.note(
                Level::Warn,
                "engines",
                format!("{url} has no metrics, so nothing is shed: {problem}"),
                &fix,
            );
        }
        for problem in problems {
            let (finding, fix) = problem.split_once("; ").unwrap_or((problem, ""));
            findings.note(Level::Fail, "engines", format!("{url} is kept out: {finding}"), fix);
        }
    }
    if let Some(problem) = pool.fleet.as_ref().and_then(|fleet| fleet.problem.as_ref()) {
        findings.note(
            Level::Fail,
            "engines",
            format!("{id}: {problem}"),
            &format!("see `saltgate pool status {id}`"),
        );
    } else if pool.sizing().is_some() && pool.fleet.is_none() {
        findings.note(
            Level::Fail,
            "engines",
            format!("nothing launches the engines of {id}"),
            "start `saltgate fleet` or `saltgate controller`",
        );
    }
    let is_used =
        !pool.models.is_empty() || models.iter().any(|model| model.pool == *id && model.state.is_public());
    if is_used
        && pool.engines.iter().all(|engine| engine.draining)
        && !pool.sizing().is_some_and(|sizing| sizing.wakes())
    {
        let fix = if pool.sizing().is_some() {
            format!("see `saltgate pool status {id}`")
        } else {
            format!("`saltgate pool add-engine {id} URL`")
        };
        findings.note(Level::Fail, "engines", format!("{id} has a model and no engine"), &fix);
    } else if pool.condition == PoolCondition::Saturated {
        findings.note(
            Level::Warn,
            "engines",
            format!("{id} is saturated"),
            "add engines; `saltgate tenant pressure` shows whose demand it is",
        );
    }
}
