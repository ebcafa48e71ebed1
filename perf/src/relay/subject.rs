//! What stands between the load and the engine, and how it is started.

use std::fmt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use clap::ValueEnum;
use saltgate_loadgen::Plan;
use serde::Serialize;
use serde_json::json;

use super::peers::{Peer, Peers};
use crate::cores::{Cores, pin_process};
use crate::engine::Engine;
use crate::gateway::Gateway;
use crate::identity::Identity;
use crate::procfs::cpu_time;
use crate::traffic::Traffic;

/// A real one, since counting with the simulator's would cost next to nothing.
const TOKENIZER: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// Long enough for the last records to be spooled, sent and settled, which is part of their cost.
const AFTERMATH: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    Direct,
    Pump,
    Pingora,
    Tls,
    Nginx,
    NginxTls,
    Haproxy,
    VllmRouter,
    Smg,
    Litellm,
}

impl Subject {
    pub(super) fn is_ours(self) -> bool {
        matches!(self, Self::Pump | Self::Pingora | Self::Tls)
    }

    pub(super) fn is_tls(self) -> bool {
        matches!(self, Self::Tls | Self::NginxTls)
    }

    fn driver(self) -> &'static str {
        if self == Self::Pump { "pump" } else { "pingora" }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Direct => "Direct",
            Self::Pump => "saltgate, pump",
            Self::Pingora => "saltgate, Pingora loop",
            Self::Tls => "saltgate, TLS",
            Self::Nginx => "nginx",
            Self::NginxTls => "nginx, TLS",
            Self::Haproxy => "HAProxy",
            Self::VllmRouter => "vllm-router",
            Self::Smg => "SMG",
            Self::Litellm => "LiteLLM",
        })
    }
}

pub struct Bench<'a> {
    pub saltgate: &'a Path,
    pub peers: Peers,
    pub cores: Cores,
    pub engine: Engine,
    pub identity: Identity,
}

pub struct Running {
    pub subject: Subject,
    /// One streamed request for one token.
    pub plan: Plan,
    pub traffic: Traffic,
    /// None where the load goes straight to the engine.
    pub pid: Option<u32>,
    pub gateway: Option<Gateway>,
    _peer: Option<Peer>,
}

/// CPU in microseconds for each of some things done.
pub struct Cost {
    pub subject_us: f64,
    /// Of control and Postgres, where there are any.
    pub behind_us: f64,
}

impl Bench<'_> {
    pub fn start(&self, subject: Subject) -> anyhow::Result<Running> {
        let identity = Some(&self.identity).filter(|_| subject.is_tls());
        let (mut gateway, mut peer, mut keys) = (None, None, Vec::new());
        let (url, pid) = if subject == Subject::Direct {
            (self.engine.url(), None)
        } else if subject.is_ours() {
            let mut settings = vec![format!("proxy.relay.driver={}", subject.driver())];
            settings.extend(identity.iter().flat_map(|identity| identity.settings()));
            let up = gateway.insert(Gateway::up(self.saltgate, &self.engine, TOKENIZER, &settings)?);
            keys.push(up.add_tenant("one", json!({}))?);
            pin_process(up.proxy().pid, self.cores.subject)?;
            (up.proxy().url.clone(), Some(up.proxy().pid))
        } else {
            let peer = peer.insert(self.peers.start(subject, &self.engine, identity, self.cores.subject)?);
            keys.extend(peer.key.clone());
            (peer.url.clone(), Some(peer.process.pid()))
        };
        let (mut plan, traffic) = (self.engine.plan(&url, &keys), Traffic::default());
        plan.server.ca_file = identity.map(Identity::cert_file);
        if let Some(peer) = &mut peer {
            peer.process.wait_for("its first reply", || Ok(traffic.attempt(&plan)?.then_some(())))?;
        }
        traffic.send(&Plan { requests: Some(50), concurrency: 2, ..plan.clone() })?;
        Ok(Running { subject, plan, traffic, pid, gateway, _peer: peer })
    }
}

impl Running {
    /// `work` does `count` things.
    pub fn cost(&self, count: u64, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<Cost> {
        let read = || {
            sleep(if self.gateway.is_some() { AFTERMATH } else { Duration::ZERO });
            let behind = self.gateway.iter().flat_map(Gateway::pids_behind);
            anyhow::Ok([cpu_time(self.pid)?, cpu_time(behind)?])
        };
        let before = read()?;
        work()?;
        let after = read()?;
        let each =
            |index: usize| after[index].saturating_sub(before[index]).as_secs_f64() * 1e6 / count as f64;
        Ok(Cost { subject_us: each(0), behind_us: each(1) })
    }

    /// Frames that the subject's own driver has read, if it is saltgate.
    pub fn frames_read(&self) -> anyhow::Result<Option<u64>> {
        let series = format!("frames_total{{driver=\"{}\"}}", self.subject.driver());
        self.gateway.as_ref().map(|gateway| gateway.metric(&series)).transpose()
    }

    pub fn check_bill(self) -> anyhow::Result<()> {
        self.gateway.map_or(Ok(()), |mut gateway| gateway.check_billed(self.traffic.served()))
    }
}
