//! All that a sweep found. This is its JSON, so a field is never renamed.

use std::path::Path;

use anyhow::ensure;
use jiff::Timestamp;
use saltgate_core::serving::MeasuredProfile;
use saltgate_loadgen::{Slo, page::percent};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ceiling::{Ceiling, Gate, TOLERANCE};
use super::fit::Fit;
use super::step::{Load, Step};
use super::{Demand, Sweep, advice};
use crate::capacity::Prediction;
use crate::fleet::Fleet;
use crate::read_json;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub version: u32,
    pub simulated: bool,
    pub interrupted: bool,
    pub ended_at: Timestamp,
    pub url: String,
    pub model: String,
    pub workload: String,
    /// Of the workload's requests, those that the context could not hold.
    pub too_long_share: f64,
    pub seed: u64,
    pub slo: Slo,
    pub attainment: f64,
    pub repeats: usize,
    /// Closed loops by their clients, and then open loops in the order tried.
    pub steps: Vec<Step>,
    pub knee_clients: Option<usize>,
    pub sustained: Option<Sustained>,
    pub prediction: Option<Prediction>,
    pub ceiling: Ceiling,
    pub gate: Option<Gate>,
    pub serving_profile: Option<MeasuredProfile>,
    pub fleet: Option<Fleet>,
    pub timing: Option<Fit>,
    pub notes: Vec<String>,
}

/// The most that one replica serves within the SLO, under Poisson arrivals.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sustained {
    pub requests_per_s: f64,
    pub output_tokens_per_s: f64,
    /// The next higher rate that was tried.
    pub missed_at_requests_per_s: Option<f64>,
}

impl Sustained {
    pub(super) fn of(steps: &[Step]) -> Option<Self> {
        let open = || {
            steps
                .iter()
                .filter_map(|step| if let Load::Rate(rate) = step.load { Some((rate, step)) } else { None })
        };
        let (rate, step) = open().filter(|(_, step)| step.within_slo).max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Self {
            requests_per_s: rate,
            output_tokens_per_s: rate * step.mean_output_tokens,
            missed_at_requests_per_s: open()
                .map(|(rate, _)| rate)
                .filter(|&other| other > rate)
                .reduce(f64::min),
        })
    }
}

impl Run {
    pub(super) fn conclude(mut sweep: Sweep, interrupted: bool) -> anyhow::Result<Self> {
        sweep.steps.sort_by_key(|step| step.clients().unwrap_or(usize::MAX));
        let (settings, server, ended_at) = (sweep.settings, &sweep.settings.plan.server, Timestamp::now());
        let sustained = Sustained::of(&sweep.steps);
        let fleet = settings.demand.zip(sustained).map(|(demand, each)| {
            let tokens_per_s = match demand {
                Demand::TokensPerS(tokens) => tokens,
                Demand::RequestsPerS(requests) => requests * each.output_tokens_per_s / each.requests_per_s,
            };
            Fleet::plan(
                tokens_per_s,
                each.output_tokens_per_s,
                settings.gpus_per_replica.unwrap_or(1),
                settings.margins,
            )
        });
        let subject = if server.simulated.is_some() { "a simulator" } else { &server.model };
        let origin = format!("a sweep of {subject} on {}", ended_at.strftime("%F"));
        let limit = advice::sequence_limit(&sweep.steps);
        let sum = |count: fn(&Step) -> u64| sweep.steps.iter().map(count).sum::<u64>();
        let too_long = sum(|step| step.too_long);
        let too_long_share = too_long as f64 / (too_long + sum(|step| step.requests)).max(1) as f64;
        let notes = [
            server.simulated.as_ref().map(|how| format!("SIMULATED, with {how}. No model ran.")),
            interrupted.then(|| "The sweep was interrupted, and covers only the steps that had ended.".to_owned()),
            (too_long > 0).then(|| format!("{} of the requests ({too_long}) were too long for the context, and were not sent. The figures and the fleet are for the rest.", percent(too_long_share))),
            (fleet.is_some() && settings.gpus_per_replica.is_none()).then(|| "The fleet counts 1 GPU a replica, which is assumed. Give the engine's --tp and --pp.".to_owned()),
            limit.map(|limit| format!("The engine ran at most {limit} sequences while its cache had room. If that is its --max-num-seqs, raise it to find the hardware's own knee.")),
        ];
        let caveats = settings.prediction.iter().flat_map(|prediction| prediction.caveats.clone());
        Ok(Self {
            version: FORMAT_VERSION,
            simulated: server.simulated.is_some(),
            interrupted,
            ended_at,
            url: server.url.clone(),
            model: server.model.clone(),
            workload: settings.plan.workload.describe(),
            too_long_share,
            seed: settings.plan.seed,
            slo: settings.slo,
            attainment: settings.attainment,
            repeats: settings.repeats,
            knee_clients: advice::knee(&sweep.steps).and_then(Step::clients),
            sustained,
            prediction: settings.prediction.clone(),
            ceiling: sweep.ceiling,
            gate: sweep.ceiling.gate(),
            serving_profile: sweep.advise().filter(|_| !interrupted),
            fleet: fleet.transpose()?,
            timing: if interrupted { None } else { sweep.fit(origin)? },
            notes: notes
                .into_iter()
                .flatten()
                .chain(sweep.notes)
                .chain(server.notes.clone())
                .chain(caveats)
                .collect(),
            steps: sweep.steps,
        })
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        const WHAT: &str = "the JSON of `saltgate bench`";
        let version = read_json::<Value>(path, WHAT)?["version"].as_u64();
        ensure!(
            version <= Some(FORMAT_VERSION.into()),
            "{} is from a newer version of saltgate",
            path.display()
        );
        read_json(path, WHAT)
    }

    /// Why the engine should not be relied on as it was asked to be, if there is a reason.
    pub fn failure(&self) -> Option<String> {
        match self.gate {
            Some(Gate { passed: false, error }) => Some(format!(
                "the predicted KV capacity is off by {:+.1}%, and the gate is {}%",
                error * 100.0,
                TOLERANCE * 100.0
            )),
            None if self.prediction.is_some() => {
                Some("the prediction could not be checked, since the KV ceiling was not measured".to_owned())
            }
            _ => self.sustained.is_none().then(|| format!("no load met the SLO of {}", self.slo)),
        }
    }
}
