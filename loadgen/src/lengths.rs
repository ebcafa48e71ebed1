//! Distributions of lengths, as they are written on the command line.

use std::fmt;
use std::str::FromStr;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::{LogNormal, Normal};

/// No model has such a context.
pub const MAX_TOKENS: u32 = 1 << 24;
const MEAN_SAMPLES: u32 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lengths {
    law: Law,
    least: u32,
    most: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Law {
    Uniform,
    Normal { mean: f64, deviation: f64 },
    LogNormal { mean: f64, deviation: f64 },
}

impl From<u32> for Lengths {
    fn from(length: u32) -> Self {
        Self { law: Law::Uniform, least: length.max(1), most: length.max(1) }
    }
}

impl Lengths {
    /// By sampling, since the bounds and the rounding move it.
    pub(crate) fn mean(&self) -> f64 {
        let mut random = SmallRng::seed_from_u64(0);
        (0..MEAN_SAMPLES).map(|_| f64::from(self.draw(&mut random))).sum::<f64>() / f64::from(MEAN_SAMPLES)
    }

    pub(crate) fn draw(&self, random: &mut impl Rng) -> u32 {
        let drawn = match self.law {
            Law::Uniform => return random.random_range(self.least..=self.most),
            Law::Normal { mean, deviation } => Normal::new(mean, deviation).map(|law| random.sample(law)),
            Law::LogNormal { mean, deviation } => {
                LogNormal::from_mean_cv(mean, deviation / mean).map(|law| random.sample(law))
            }
        };
        (drawn.expect("parsing checked the parameters").round() as u32).clamp(self.least, self.most)
    }
}

impl FromStr for Lengths {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (name, numbers) = text.split_once(':').unwrap_or(("", text));
            let numbers = numbers.split(if name.is_empty() { ".." } else { "," });
            let numbers: Vec<u32> =
                numbers.map(|number| number.trim().parse().ok()).collect::<Option<_>>()?;
            let (law, bounds) = match (name, &numbers[..]) {
                ("", bounds) => (Law::Uniform, bounds),
                ("normal", &[mean @ 1..=MAX_TOKENS, deviation, ref bounds @ ..]) => {
                    (Law::Normal { mean: mean.into(), deviation: deviation.into() }, bounds)
                }
                ("lognormal", &[mean @ 1..=MAX_TOKENS, deviation, ref bounds @ ..]) => {
                    (Law::LogNormal { mean: mean.into(), deviation: deviation.into() }, bounds)
                }
                _ => return None,
            };
            let (least, most) = match *bounds {
                [] => (1, MAX_TOKENS),
                [only] if law == Law::Uniform => (only, only),
                [least, most] => (least, most),
                _ => return None,
            };
            (1 <= least && least <= most && most <= MAX_TOKENS).then_some(Self { law, least, most })
        };
        parse().ok_or_else(|| {
            format!("write N, MIN..MAX, normal:MEAN,SD[,MIN,MAX] or lognormal:MEAN,SD[,MIN,MAX], in whole numbers from 1 to {MAX_TOKENS}")
        })
    }
}

impl fmt::Display for Lengths {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { law, least, most } = *self;
        match law {
            Law::Uniform if least == most => return write!(f, "{least}"),
            Law::Uniform => return write!(f, "{least}..{most}"),
            Law::Normal { mean, deviation } => write!(f, "normal:{mean},{deviation}")?,
            Law::LogNormal { mean, deviation } => write!(f, "lognormal:{mean},{deviation}")?,
        }
        if (least, most) == (1, MAX_TOKENS) { Ok(()) } else { write!(f, ",{least},{most}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_law_has_its_mean_and_deviation_and_prints_as_written() {
        let mut random = SmallRng::seed_from_u64(1);
        for (text, mean, deviation) in [
            ("512", 512.0, 0.0),
            ("101..300", 200.5, 57.7),
            ("normal:500,50", 500.0, 50.0),
            ("lognormal:1000,800", 1000.0, 800.0),
            ("lognormal:1000,0", 1000.0, 0.0),
            ("normal:500,1,600,700", 600.0, 0.0),
        ] {
            let lengths: Lengths = text.parse().unwrap();
            let draws: Vec<_> = (0..50_000).map(|_| f64::from(lengths.draw(&mut random))).collect();
            let seen = draws.iter().sum::<f64>() / 50_000.0;
            let spread = (draws.iter().map(|draw| (draw - seen).powi(2)).sum::<f64>() / 50_000.0).sqrt();
            assert!(
                (seen - mean).abs() <= mean / 100.0 && (spread - deviation).abs() <= deviation / 20.0,
                "{text}: {seen} {spread}"
            );
            assert_eq!(lengths.to_string(), text);
        }
        for text in [
            "",
            "0",
            "9..3",
            "1.5",
            "1,000",
            "normal:0,1",
            "normal:5",
            "normal:5,1,2",
            "zipf:1,2",
            "99999999",
        ] {
            assert!(text.parse::<Lengths>().is_err(), "{text}");
        }
    }
}
