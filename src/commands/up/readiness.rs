//! Whether a part is ready, and whether a request would be served.

use std::time::Duration;

use reqwest::blocking::Client;
use saltgate_admin::{Engine, ProxyState};

use super::layout::Layout;
use super::provision::Provided;
use super::supervisor::Part;

const ANSWER_LIMIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(25);
/// What a proxy says of an engine whose first proof is under way.
const UNPROVEN: &str = "not proven yet";

pub fn client() -> reqwest::Result<Client> {
    Client::builder().no_proxy().tls_certs_only([]).timeout(ANSWER_LIMIT).build()
}

pub fn is_ready(http: &Client, layout: &Layout, part: Part, pid: Option<u32>) -> bool {
    let path = match part {
        Part::Postgres => {
            return layout.cluster.as_ref().zip(pid).is_some_and(|(cluster, pid)| cluster.is_ready(pid));
        }
        Part::Fleet => return true,
        Part::Simulator => "/health",
        Part::Control | Part::Proxy(_) => "/ready",
    };
    http.get(layout.status_url(part) + path).send().is_ok_and(|reply| reply.status().is_success())
}

/// Waits until every proxy has judged every engine, and all of them serve one model. Returns its index.
pub fn wait_until_serving(
    layout: &Layout,
    admin: &saltgate_admin::Client,
    provided: &Provided,
) -> anyhow::Result<usize> {
    let names: Vec<_> = layout.proxies.iter().map(|[listen, _]| listen.address().to_string()).collect();
    let mut said = false;
    loop {
        std::thread::sleep(POLL);
        let Ok((proxies, pools)) = admin.proxies().and_then(|proxies| Ok((proxies, admin.pools()?))) else {
            continue;
        };
        let own = Vec::from_iter(
            pools.iter().filter(|pool| provided.models.iter().any(|model| model.pool == pool.id)),
        );
        for fleet in own.iter().filter_map(|pool| pool.fleet.as_ref()) {
            if let Some(problem) =
                fleet.replicas.iter().find_map(|replica| replica.problem.as_ref()).or(fleet.problem.as_ref())
            {
                anyhow::bail!("the model does not launch: {problem}");
            }
        }
        let is_launching = own.iter().any(|pool| {
            pool.local.is_some() && pool.target_replicas > 0 && !pool.engines.iter().any(Engine::is_ready)
        });
        let engines_of =
            |pool: &str| pools.iter().find(|other| other.id == pool).map_or(&[][..], |pool| &pool.engines);
        let connected = |name: &String| {
            proxies.iter().any(|proxy| proxy.name.ends_with(name) && proxy.state == ProxyState::Connected)
        };
        let judged = |engine: &Engine| names.iter().all(|name| verdict(engine, name).is_some());
        if !names.iter().all(connected)
            || !provided.models.iter().all(|model| engines_of(&model.pool).iter().all(judged))
        {
            continue;
        }
        let serves = |name: &String, pool: &str| {
            engines_of(pool).iter().any(|engine| !engine.draining && verdict(engine, name) == Some(true))
        };
        match provided.models.iter().position(|model| names.iter().all(|name| serves(name, &model.pool))) {
            Some(index) => return Ok(index),
            None if !is_launching && !std::mem::replace(&mut said, true) => {
                tracing::error!("no engine is fit to serve, for the reasons above; waiting until one is");
            }
            None => std::thread::sleep(POLL * 10),
        }
    }
}

fn verdict(engine: &Engine, proxy: &str) -> Option<bool> {
    let view = engine.proxies.iter().find(|view| view.proxy.ends_with(proxy))?;
    (!view.problem.as_ref().is_some_and(|problem| problem.contains(UNPROVEN))).then_some(view.ready)
}
