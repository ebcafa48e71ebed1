//! What the proxy costs for each frame, request and stream, beside nginx.

mod report;
mod trial;

use std::path::Path;

use rand::seq::SliceRandom;
use serde::Serialize;

pub use self::report::Report;
use self::trial::{Target, Trial};
use crate::cores::{Cores, pin_process};
use crate::engine::Engine;
use crate::gateway::Gateway;
use crate::nginx::{self, Nginx};
use crate::traffic::Traffic;

const FRAMES_PER_SECOND: u32 = 25;
const TENANTS: usize = 10;

#[derive(Clone, Copy, Serialize)]
struct Sizes {
    rounds: usize,
    streams: usize,
    /// The length of each stream.
    frames: u32,
    /// Of each kind: streamed, and whole.
    requests: u64,
}

const FULL: Sizes = Sizes { rounds: 7, streams: 1000, frames: 200, requests: 20_000 };
const QUICK: Sizes = Sizes { rounds: 1, streams: 100, frames: 125, requests: 2000 };

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Subject {
    Nginx,
    Pump,
    Pingora,
}

impl Subject {
    const ALL: [Self; 3] = [Self::Nginx, Self::Pump, Self::Pingora];

    fn name(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Pump => "pump",
            Self::Pingora => "pingora",
        }
    }
}

pub fn run(saltgate: &Path, quick: bool) -> anyhow::Result<Report> {
    let peer = nginx::version()?;
    let cores = Cores::choose()?;
    pin_process(std::process::id(), cores.load)?;
    let bench = Bench {
        saltgate,
        cores,
        sizes: if quick { QUICK } else { FULL },
        paced: Engine::paced(saltgate, FRAMES_PER_SECOND)?,
        instant: Engine::instant(saltgate)?,
    };
    let mut trials = Vec::new();
    for round in 1..=bench.sizes.rounds {
        let mut order = Subject::ALL;
        order.shuffle(&mut rand::rng());
        for subject in order {
            eprintln!("Round {round} of {}: {}", bench.sizes.rounds, subject.name());
            let trial = match subject {
                Subject::Nginx => bench.try_nginx()?,
                driver => bench.try_proxy(driver.name())?,
            };
            trials.push((subject, trial));
        }
    }
    Ok(Report::new(quick, peer, bench.sizes, &trials))
}

/// Each trial starts its subject afresh, since an allocator keeps what an earlier trial freed.
struct Bench<'a> {
    saltgate: &'a Path,
    cores: Cores,
    sizes: Sizes,
    paced: Engine,
    instant: Engine,
}

impl Bench<'_> {
    fn try_nginx(&self) -> anyhow::Result<Trial> {
        let nginx = Nginx::start(&[&self.paced, &self.instant])?;
        pin_process(nginx.pid(), self.cores.subject)?;
        let target = Target {
            pid: nginx.pid(),
            paced: self.paced.plan(&nginx.url(&self.paced), &[]),
            instant: self.instant.plan(&nginx.url(&self.instant), &[]),
        };
        target.measure(self.sizes, &Traffic::default())
    }

    fn try_proxy(&self, driver: &str) -> anyhow::Result<Trial> {
        let mut gateway = Gateway::up(self.saltgate, &[&self.paced, &self.instant], driver)?;
        let keys = (0..TENANTS).map(|index| gateway.add_tenant(&format!("tenant-{index}")));
        let keys = keys.collect::<anyhow::Result<Vec<_>>>()?;
        let proxy = gateway.proxy();
        pin_process(proxy.pid, self.cores.subject)?;
        let target = Target {
            pid: proxy.pid,
            paced: self.paced.plan(&proxy.url, &keys),
            instant: self.instant.plan(&proxy.url, &keys),
        };
        let traffic = Traffic::default();
        let trial = target.measure(self.sizes, &traffic)?;
        gateway.check_driver(driver, self.sizes.streams as u64 * u64::from(self.sizes.frames))?;
        gateway.check_billed(traffic.served())?;
        Ok(trial)
    }
}
