//! Tells two kinds of stream apart by the sizes and times of their events: logistic regression on summaries.

const ROUNDS: usize = 2_000;
const RATE: f64 = 0.2;
const SHRINKAGE: f64 = 0.01;

/// Each event's size in bytes, and when it came in milliseconds.
pub type Observed = Vec<(f64, f64)>;

fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let count = values.len().max(1) as f64;
    let mean = values.iter().sum::<f64>() / count;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt())
}

fn features(events: &Observed) -> Vec<f64> {
    let sizes: Vec<_> = events.iter().map(|&(size, _)| size).collect();
    let gaps: Vec<_> = events.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
    let summaries = [sizes, gaps].into_iter().flat_map(|mut values| {
        values.sort_by(f64::total_cmp);
        let (mean, deviation) = mean_and_deviation(&values);
        let quantile = |share: f64| {
            values.get(((values.len().max(1) - 1) as f64 * share) as usize).copied().unwrap_or(0.0)
        };
        [mean, deviation, values.iter().sum(), quantile(0.1), quantile(0.5), quantile(0.9), quantile(1.0)]
    });
    summaries.chain([events.len() as f64]).collect()
}

/// Learns from the first half of the streams, and returns the share of the others whose kind it tells.
pub fn accuracy(streams: &[(Observed, bool)]) -> f64 {
    let mut rows: Vec<_> = streams.iter().map(|(events, kind)| (features(events), *kind)).collect();
    let (half, width) = (rows.len() / 2, rows[0].0.len());
    for column in 0..width {
        let (mean, deviation) =
            mean_and_deviation(&Vec::from_iter(rows[..half].iter().map(|(row, _)| row[column])));
        rows.iter_mut().for_each(|(row, _)| row[column] = (row[column] - mean) / deviation.max(1e-9));
    }
    rows.iter_mut().for_each(|(row, _)| row.push(1.0));
    let score = |weights: &[f64], row: &[f64]| {
        weights.iter().zip(row).map(|(weight, value)| weight * value).sum::<f64>()
    };
    let mut weights = vec![0.0; width + 1];
    for _ in 0..ROUNDS {
        let mut next: Vec<_> = weights.iter().map(|weight| weight * (1.0 - RATE * SHRINKAGE)).collect();
        for (row, kind) in &rows[..half] {
            let error = f64::from(u8::from(*kind)) - 1.0 / (1.0 + (-score(&weights, row)).exp());
            next.iter_mut()
                .zip(row)
                .for_each(|(weight, value)| *weight += RATE * error * value / half as f64);
        }
        weights = next;
    }
    let tests = &rows[half..];
    tests.iter().filter(|(row, kind)| (score(&weights, row) > 0.0) == *kind).count() as f64
        / tests.len() as f64
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_finds_a_small_difference_in_sizes_or_in_gaps_and_invents_none() {
        let mut random = SmallRng::seed_from_u64(1);
        let mut accuracy_with = |bytes: f64, ms: f64| {
            let stream = |number: u32| {
                let (extra, mut now) = (f64::from(number % 2), 0.0);
                let event = |_| {
                    now += random.random_range(5.0..15.0) + extra * ms;
                    (random.random_range(200.0..210.0) + extra * bytes, now)
                };
                ((0..50).map(event).collect(), number % 2 == 1)
            };
            accuracy(&Vec::from_iter((0..200).map(stream)))
        };
        assert!(accuracy_with(2.0, 0.0) > 0.95 && accuracy_with(0.0, 2.0) > 0.95);
        assert!((0.35..0.65).contains(&accuracy_with(0.0, 0.0)));
    }
}
