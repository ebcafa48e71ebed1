//! What the proxy costs for each frame, request and stream, beside its peers.

mod agent;
mod chart;
mod flood;
mod latency;
mod measure;
pub mod peers;
mod report;
mod requests;
mod streams;
mod subject;
mod targets;

use std::path::Path;

use anyhow::Context;
use clap::ValueEnum;
use rand::seq::SliceRandom;
use serde::Serialize;

use self::measure::{Measure, Samples};
use self::peers::Peers;
pub use self::report::Report;
pub use self::subject::Subject;
use self::subject::{Bench, Running};
use crate::cores::{Cores, pin_process};
use crate::engine::Engine;
use crate::identity::Identity;

#[derive(Clone, Copy, Serialize)]
struct Sizes {
    rounds: usize,
    /// At 25 frames a second. Twice as many are tried too.
    streams: usize,
    frames: u32,
    /// At 1 frame a second.
    idle_streams: usize,
    /// Of 1 KB, of each kind.
    requests: u64,
    /// Of 64 KB.
    agent_requests: u64,
    tenants: usize,
}

const FULL: Sizes = Sizes {
    rounds: 5,
    streams: 1000,
    frames: 100,
    idle_streams: 8000,
    requests: 20_000,
    agent_requests: 1000,
    tenants: 10_000,
};
const QUICK: Sizes = Sizes {
    rounds: 1,
    streams: 100,
    frames: 75,
    idle_streams: 400,
    requests: 2000,
    agent_requests: 200,
    tenants: 500,
};

impl Sizes {
    /// One core of LiteLLM cannot carry the others' load, and its figures would be those of a queue.
    fn for_subject(self, subject: Subject) -> Self {
        match subject {
            Subject::Litellm => {
                Self { streams: 10, idle_streams: 100, requests: 100, agent_requests: 50, ..self }
            }
            _ => self,
        }
    }
}

pub struct Order<'a> {
    pub saltgate: &'a Path,
    /// Holds a Python environment for each peer from PyPI.
    pub peers_dir: &'a Path,
    pub subjects: &'a [Subject],
    pub workloads: &'a [Workload],
    pub rounds: Option<usize>,
    pub quick: bool,
}

pub fn run(order: &Order) -> anyhow::Result<Report> {
    let sizes = if order.quick { QUICK } else { FULL };
    let sizes = Sizes { rounds: order.rounds.unwrap_or(sizes.rounds), ..sizes };
    let mut subjects = chosen(order.subjects);
    let peers = Peers::new(order.peers_dir)?;
    let versions = subjects.iter().map(|&subject| Ok((subject, peers.version(subject)?)));
    let versions = versions.collect::<anyhow::Result<_>>()?;

    let cores = Cores::choose()?;
    pin_process(std::process::id(), cores.load)?;
    let engine = Engine::for_relays(order.saltgate)?;
    let bench = Bench { saltgate: order.saltgate, peers, cores, engine, identity: Identity::new()? };
    let (mut samples, mut failures) = (Samples::default(), Vec::new());
    // Memory hardly varies, so it has one round, which comes first.
    for round in 0..=sizes.rounds {
        let mut workloads = chosen(order.workloads);
        workloads.retain(|&workload| (workload == Workload::Memory) == (round == 0));
        if workloads.is_empty() {
            continue;
        }
        subjects.shuffle(&mut rand::rng());
        for &subject in subjects.iter().filter(|&&subject| round > 0 || subject != Subject::Direct) {
            let stage =
                if round == 0 { "Memory".to_owned() } else { format!("Round {round} of {}", sizes.rounds) };
            eprintln!("{stage}: {subject}");
            let sizes = sizes.for_subject(subject);
            let mut running = bench.start(subject).with_context(|| format!("cannot start {subject}"))?;
            for workload in &workloads {
                match workload.run(&mut running, sizes).with_context(|| format!("{subject}, {workload:?}")) {
                    Ok(measured) => samples.add(subject, measured),
                    Err(error) if subject.is_ours() => return Err(error),
                    // It leaves a gap in the table, and must not cost the run.
                    Err(error) => {
                        eprintln!("{error:#}");
                        failures.push(format!("{stage}: {subject} failed the workload {workload:?}"));
                    }
                }
            }
            running.check_bill()?;
        }
    }
    Ok(Report::new(order.quick, sizes, versions, samples, failures))
}

type Measured = Vec<(Measure, f64)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Idle streams. It has a fresh process, since an allocator keeps what earlier work freed
    Memory,
    /// 1 KB requests
    Small,
    /// 64 KB requests
    Agent,
    Streams,
    /// Twice the streams
    Doubled,
    /// 64 KB requests near a limit
    Counted,
    Refused,
    /// 1 KB requests of many tenants
    Tenants,
}

impl Workload {
    fn run(self, running: &mut Running, sizes: Sizes) -> anyhow::Result<Measured> {
        match self {
            Self::Memory => streams::idle(running, sizes),
            Self::Small => requests::small(running, sizes),
            Self::Agent => requests::agent(running, sizes),
            Self::Streams => streams::paced(running, sizes),
            Self::Doubled => streams::doubled(running, sizes),
            Self::Counted => requests::near_limit(running, sizes),
            Self::Refused => requests::refused(running, sizes),
            Self::Tenants => requests::many_tenants(running, sizes),
        }
    }
}

/// No choice is a choice of all.
fn chosen<T: ValueEnum + Copy + PartialEq>(choice: &[T]) -> Vec<T> {
    T::value_variants().iter().copied().filter(|one| choice.is_empty() || choice.contains(one)).collect()
}
