//! The canary: what control asks a proxy to try on an engine, what comes back, and what that shows.

use serde::{Deserialize, Serialize};

use crate::{catalog::Endpoint, ids::PoolId};

/// How many of an engine's latest trials the timing signal looks at.
pub const TIMING_WINDOW: usize = 40;
/// The chance that a sound engine's window looks like a leak.
pub const TIMING_ALPHA: f64 = 1e-5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    Canary {
        pool: PoolId,
        url: String,
    },
    /// Compare the salts of a sample of the trust groups.
    Salts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// For each endpoint that the engine serves: its trial, or why there was none.
    Canary(Vec<(Endpoint, Result<Trial, String>)>),
    Salts(SaltSample),
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SaltSample {
    pub trust_groups: u32,
    /// Those whose salt another has too, or is not the one that the master secret gives.
    pub faults: u32,
}

/// One fresh prompt, as several trust groups sent it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    /// Cached tokens when its own group sent it again.
    pub cached_within: u64,
    /// The most cached tokens of any group's first request.
    pub cached_across: u64,
    /// How long it took another group.
    pub across_us: u64,
    /// How long another fresh prompt took, just before or after that, as a coin decided.
    pub fresh_us: u64,
    pub within_us: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Isolated,
    Leak,
    /// There was no trial, or its own group missed the cache, so the other groups' misses show nothing.
    Blind,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Isolated, Self::Leak, Self::Blind];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Isolated => "isolated",
            Self::Leak => "leak",
            Self::Blind => "blind",
        }
    }
}

impl Trial {
    pub fn verdict(&self) -> Verdict {
        match (self.cached_across, self.cached_within) {
            (1.., _) => Verdict::Leak,
            (0, 1..) => Verdict::Isolated,
            (0, 0) => Verdict::Blind,
        }
    }

    /// With isolation the two requests are alike, so this is a fair coin, however noisy the engine.
    pub fn across_was_faster(&self) -> bool {
        self.across_us < self.fresh_us
    }
}

/// The chance that a fair coin comes up true as often as in `tosses`, or more: a one-sided sign test.
pub fn chance_of(tosses: &[bool]) -> f64 {
    let (n, falses) = (tosses.len(), tosses.iter().filter(|&&toss| !toss).count());
    let (mut term, mut sum) = (0.5_f64.powi(n as i32), 0.0);
    for k in 0..=falses {
        sum += term;
        term *= (n - k) as f64 / (k + 1) as f64;
    }
    sum.min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tosses(trues: usize, of: usize) -> Vec<bool> {
        (0..of).map(|index| index < trues).collect()
    }

    #[test]
    fn timing_alerts_only_on_what_chance_cannot_explain() {
        assert_eq!([0, 2, 3].map(|trues| chance_of(&tosses(trues, 3))), [1.0, 0.5, 0.125]);
        for (trues, of, alerts) in
            [(0, 0, false), (16, 16, false), (17, 17, true), (33, 40, false), (34, 40, true)]
        {
            assert_eq!(chance_of(&tosses(trues, of)) < TIMING_ALPHA, alerts, "{trues} of {of}");
        }
    }

    #[test]
    fn a_miss_across_counts_only_beside_a_hit_within() {
        let verdict = |cached_within, cached_across| {
            Trial { cached_within, cached_across, ..Trial::default() }.verdict()
        };
        assert_eq!([verdict(288, 0), verdict(0, 0)], [Verdict::Isolated, Verdict::Blind]);
        assert_eq!([verdict(288, 16), verdict(0, 16)], [Verdict::Leak; 2]);
    }
}
