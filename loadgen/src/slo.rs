//! What a request must meet to count as good.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slo {
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub latency_ms: Option<f64>,
}

impl Slo {
    /// The times in the order of the fields. A reply of one token has no time per token, and so cannot miss it.
    pub fn is_met(&self, times_ms: [Option<f64>; 3]) -> bool {
        let limits = [self.ttft_ms, self.tpot_ms, self.latency_ms];
        limits
            .into_iter()
            .zip(times_ms)
            .all(|(limit, time)| limit.zip(time).is_none_or(|(limit, time)| time <= limit))
    }
}

impl FromStr for Slo {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write any of ttft=MS, tpot=MS and latency=MS once, with commas between";
        let mut slo = Self::default();
        for part in text.split(',') {
            let (name, limit) = part.split_once(['=', ':']).ok_or(FORM)?;
            let field = match name.trim() {
                "ttft" => &mut slo.ttft_ms,
                "tpot" => &mut slo.tpot_ms,
                "latency" => &mut slo.latency_ms,
                _ => return Err(FORM),
            };
            let limit = limit
                .trim()
                .trim_end_matches("ms")
                .parse()
                .ok()
                .filter(|ms: &f64| ms.is_finite() && *ms > 0.0);
            *field = Some(limit.filter(|_| field.is_none()).ok_or(FORM)?);
        }
        Ok(slo)
    }
}

impl fmt::Display for Slo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let limits = [("TTFT", self.ttft_ms), ("TPOT", self.tpot_ms), ("latency", self.latency_ms)];
        let parts: Vec<_> =
            limits.iter().filter_map(|(name, limit)| Some(format!("{name} ≤ {} ms", (*limit)?))).collect();
        f.write_str(&parts.join(", "))
    }
}
