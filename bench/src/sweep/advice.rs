//! What a sweep says about an engine's limits.

use saltgate_core::serving::{EngineLimits, MeasuredProfile, ShedWatermark};

use super::Sweep;
use super::step::{self, Step};

/// The engine starts to preempt soon after this.
const KV_WATERMARK: f64 = 0.9;
/// For an SLO that leaves no way to derive one.
const USUAL_WAITING: f64 = 5.0;
const KNEE_SHARE: f64 = 0.9;

/// The fewest clients that get nearly the peak throughput.
pub fn knee(steps: &[Step]) -> Option<&Step> {
    let closed = || steps.iter().filter(|step| step.clients().is_some());
    let peak = closed().map(|step| step.output_tokens_per_s.median).reduce(f64::max)?;
    closed()
        .filter(|step| step.output_tokens_per_s.median >= peak * KNEE_SHARE)
        .min_by_key(|step| step.clients())
}

/// The engine's own `--max-num-seqs`, if the sweep ran into it: far fewer ran than were open, yet the cache had room.
pub fn sequence_limit(steps: &[Step]) -> Option<u32> {
    let heaviest = steps.iter().max_by_key(|step| step.clients())?;
    let (clients, engine) = heaviest.clients().zip(heaviest.engine)?;
    let is_limited = engine.most_running * 4 <= clients as u64 * 3
        && engine.median_waiting >= 1.0
        && engine.most_kv_usage < KV_WATERMARK;
    is_limited.then(|| engine.most_running.try_into().ok()).flatten().filter(|&limit| limit > 0)
}

impl Sweep<'_> {
    /// None if no load met the SLO.
    pub(super) fn advise(&self) -> Option<MeasuredProfile> {
        let (best, slo, server) =
            (step::most_within_slo(&self.steps)?, self.settings.slo, &self.settings.plan.server);
        // Shared prefixes take their room once.
        let own_tokens =
            best.mean_prompt_tokens * (1.0 - best.cache_hit_rate.unwrap_or(0.0)) + best.mean_output_tokens;
        let kv_tokens = self.ceiling.behaved_tokens().or(self.ceiling.reported_tokens);
        let bounds = [
            best.clients().map(|clients| clients as f64),
            // No larger batch has been seen to meet the SLO.
            best.engine.map(|engine| engine.most_running as f64).filter(|&running| running > 0.0),
            kv_tokens.map(|tokens| tokens as f64 * KV_WATERMARK / own_tokens),
        ];
        let max_num_seqs = (bounds.into_iter().flatten().fold(f64::MAX, f64::min) as u32).max(1);

        // The queue that drains in the time which a request has to spare when it does not queue.
        let unqueued = self
            .steps
            .iter()
            .filter(|step| step.clients().is_some_and(|clients| clients <= max_num_seqs as usize));
        let unqueued = unqueued.max_by_key(|step| step.clients())?;
        let spare_ms = [slo.ttft_ms.zip(unqueued.ttft_p99_ms), slo.latency_ms.zip(unqueued.latency_p99_ms)];
        let spare_ms =
            spare_ms.into_iter().flatten().map(|(limit, taken)| limit - taken.median).reduce(f64::min);
        let waiting = spare_ms.map_or(USUAL_WAITING, |ms| ms / 1000.0 * unqueued.requests_per_s.median);
        Some(MeasuredProfile {
            format: MeasuredProfile::FORMAT,
            engine: EngineLimits { max_num_seqs, max_model_len: server.context_tokens },
            shed_watermark: ShedWatermark {
                waiting_per_replica: (waiting as u32).max(1),
                kv_cache_usage: KV_WATERMARK,
            },
            simulated: server.simulated.is_some(),
        })
    }
}
