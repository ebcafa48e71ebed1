//! Fits the simulator's timing profile to a sweep.
//!
//! In a closed loop, which requests share which step does not depend on how long steps take. So each
//! mean latency is linear in the profile's costs, and one simulation for each cost gives its coefficient.

use std::ops::ControlFlow;

use saltgate_core::timing::{self, Timing, Work};
use saltgate_loadgen::{Arrivals, Plan, Report, Workload};
use serde::{Deserialize, Serialize};

use super::Sweep;
use super::step::{Load, Spread, Step};
use crate::subject::Subject;
use crate::virtual_time::Virtual;

/// vLLM does not report its `--max-num-batched-tokens`, so each usual value is tried.
const BATCH_TOKENS: [u32; 4] = [512, 2048, 8192, 16_384];
/// Costs at which a step's length, kept in whole nanoseconds, loses nothing.
const UNITS_MS: [f64; Work::PARTS] = [1.0, 0.01, 0.1, 1e-4, 1e-6];
const LONGER: f64 = 4.0;
const DESCENT_ROUNDS: usize = 20_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fit {
    pub profile: Timing,
    /// How far the profile's mean TTFT and TPOT are from those measured, over the closed loops, as shares.
    pub error: Spread,
}

/// One run of a closed loop.
pub struct Observation {
    plan: Plan,
    means_ms: [Option<f64>; 2],
}

fn means_ms(report: &Report) -> [Option<f64>; 2] {
    [report.ttft_ms.mean, report.tpot_ms.mean]
}

impl Observation {
    pub fn of(plan: &Plan, report: &Report) -> Option<Self> {
        let is_clean = plan.arrivals == Arrivals::Closed && report.requests.failed == 0;
        is_clean.then(|| Self { plan: plan.clone(), means_ms: means_ms(report) })
    }

    /// Of a step's repeats, the one with the median time per token.
    pub fn middle(mut repeats: Vec<Self>) -> Option<Self> {
        repeats.sort_by(|a, b| a.means_ms[1].unwrap_or(0.0).total_cmp(&b.means_ms[1].unwrap_or(0.0)));
        let middle = repeats.len() / 2;
        repeats.into_iter().nth(middle)
    }
}

impl Sweep<'_> {
    /// With prompts of one length, the cost of a token cannot be told from that of its context.
    pub(super) fn vary_prompts(&mut self) -> anyhow::Result<()> {
        let Some(first) = self.steps.first() else { return Ok(()) };
        let output = first.mean_output_tokens.max(2.0) as u32;
        let room = self.settings.plan.server.context_tokens.unwrap_or(0).saturating_sub(output);
        let prompt = ((first.mean_prompt_tokens * LONGER) as u32).min(room);
        if f64::from(prompt) < first.mean_prompt_tokens * 1.5 {
            return Ok(());
        }
        let workload =
            Workload { prompt_tokens: prompt.into(), output_tokens: output.into(), ..Workload::default() };
        let most = self.steps.iter().filter_map(Step::clients).max().unwrap_or(1);
        for clients in [1].into_iter().chain(Some(most / 8).filter(|&clients| clients > 1)) {
            self.measure(
                Load::Clients(clients),
                Plan { workload: workload.clone(), ..self.settings.plan.clone() },
                1,
            )?;
        }
        Ok(())
    }

    /// None if too little was measured.
    pub(super) fn fit(&self, origin: String) -> anyhow::Result<Option<Fit>> {
        let server = &self.settings.plan.server;
        let Some(max_model_len) = server.context_tokens.filter(|_| self.observations.len() >= 3) else {
            return Ok(None);
        };
        let room = u64::from(max_model_len).next_multiple_of(64);
        let frame = Timing {
            format: timing::FORMAT,
            calibrated: server.simulated.is_none(),
            origin,
            gpus: self.settings.gpus_per_replica,
            // An engine that does not say was at least large enough for the sweep.
            kv_tokens: self
                .ceiling
                .reported_tokens
                .unwrap_or(room * u64::from(timing::USUAL_MAX_NUM_SEQS))
                .max(room),
            max_model_len,
            max_num_seqs: super::advice::sequence_limit(&self.steps).unwrap_or(timing::USUAL_MAX_NUM_SEQS),
            max_num_batched_tokens: 0,
            cost_ms: Work::default(),
        };
        let mut best = None::<(f64, Fit)>;
        for batch_tokens in BATCH_TOKENS {
            let max_num_seqs = frame.max_num_seqs.min(batch_tokens);
            let frame = Timing { max_num_batched_tokens: batch_tokens, max_num_seqs, ..frame.clone() };
            let rows = equations(&self.observations, &frame)?;
            let weights = solve(&rows);
            let errors: Vec<_> = rows.iter().map(|row| (dot(row, &weights) - 1.0).abs()).collect();
            let squares = errors.iter().map(|error| error * error).sum::<f64>();
            let cost_ms = Work::from_parts(std::array::from_fn(|part| weights[part] * UNITS_MS[part]));
            if let Some(error) =
                Spread::of(errors).filter(|_| best.as_ref().is_none_or(|(least, _)| squares < *least))
            {
                best = Some((squares, Fit { profile: Timing { cost_ms, ..frame }, error }));
            }
        }
        Ok(best.map(|(_, fit)| fit))
    }
}

type Row = [f64; Work::PARTS];

fn dot(a: &Row, b: &Row) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// For each measured mean, the share of it that one unit of each cost would explain.
fn equations(observations: &[Observation], frame: &Timing) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for Observation { plan, means_ms: measured } in observations {
        let mut simulated = Vec::new();
        for alone in 0..Work::PARTS {
            let cost_ms =
                Work::from_parts(std::array::from_fn(
                    |part| if part == alone { UNITS_MS[part] } else { 0.0 },
                ));
            let report = Virtual(Timing { cost_ms, ..frame.clone() })
                .run(plan, &mut |_, _, _| ControlFlow::Continue(()))?;
            simulated.push(means_ms(&report));
        }
        for (kind, measured) in
            measured.iter().enumerate().filter_map(|(kind, mean)| Some((kind, mean.filter(|&ms| ms > 0.0)?)))
        {
            rows.push(std::array::from_fn(|part| simulated[part][kind].unwrap_or(0.0) / measured));
        }
    }
    Ok(rows)
}

/// The weights, none negative, that bring each row's sum nearest to 1. It descends one weight at a time.
fn solve(rows: &[Row]) -> Row {
    let mut weights = Row::default();
    for part in (0..Work::PARTS).cycle().take(DESCENT_ROUNDS * Work::PARTS) {
        let slope: f64 = rows.iter().map(|row| row[part] * (1.0 - dot(row, &weights))).sum();
        let curvature: f64 = rows.iter().map(|row| row[part] * row[part]).sum();
        if curvature > 0.0 {
            weights[part] = (weights[part] + slope / curvature).max(0.0);
        }
    }
    weights
}
