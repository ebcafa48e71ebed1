//! How fast a pool's running sequences get their output, by the engines' own counters.

use super::Scrape;

/// Until an engine has shown better: about an H100's with a full cache.
const USUAL_TOKENS_PER_SECOND: f64 = 25.0;
/// What each scrape keeps of those before it.
const FADING: f64 = 0.98;

#[derive(Default)]
pub struct Speed {
    tokens: f64,
    sequence_seconds: f64,
}

impl Speed {
    /// Takes two scrapes of one engine. A counter that fell belongs to a new process.
    pub fn observe(&mut self, earlier: &Scrape, later: &Scrape, apart_ms: u64) {
        let tokens = later
            .output_tokens
            .zip(earlier.output_tokens)
            .and_then(|(later, earlier)| later.checked_sub(earlier));
        let running = (earlier.gauges.running + later.gauges.running) as f64 / 2.0;
        if let Some(tokens) = tokens.filter(|_| running > 0.0) {
            self.tokens = self.tokens * FADING + tokens as f64;
            self.sequence_seconds = self.sequence_seconds * FADING + running * apart_ms as f64 / 1e3;
        }
    }

    pub fn tokens_per_second(&self) -> f64 {
        if self.sequence_seconds > 0.0 {
            self.tokens / self.sequence_seconds
        } else {
            USUAL_TOKENS_PER_SECOND
        }
    }
}
