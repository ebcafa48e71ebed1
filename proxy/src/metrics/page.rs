//! Writes families of series whose values are at hand.

use std::fmt;

use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{MetricType, counter::ConstCounter},
};

use super::service::Spread;

pub struct Page<'a>(pub DescriptorEncoder<'a>);

impl Page<'_> {
    pub fn one(&mut self, kind: MetricType, name: &str, help: &str, value: u64) -> fmt::Result {
        sample(self.0.encode_descriptor(name, help, None, kind)?, kind, value)
    }

    pub fn each<const N: usize>(
        &mut self,
        (kind, name, help): (MetricType, &str, &str),
        labels: [&str; N],
        series: impl IntoIterator<Item = ([impl AsRef<str>; N], u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(values, value)| {
            sample(family.encode_family(&pairs(labels, values))?, kind, value)
        })
    }

    pub fn histograms<'a, const N: usize>(
        &mut self,
        (name, help, bounds_ms): (&str, &str, &[u64]),
        labels: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], Spread)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (values, Spread { counts, sum }) in series {
            let bounds = bounds_ms.iter().map(|&ms| ms as f64 / 1e3).chain([f64::MAX]);
            let (buckets, sum, count) =
                (Vec::from_iter(bounds.zip(counts)), sum.as_secs_f64(), counts.iter().sum());
            match N {
                0 => family.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?,
                _ => family
                    .encode_family(&pairs(labels, values))?
                    .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?,
            }
        }
        Ok(())
    }
}

/// The library does not escape, and an engine's URL is an operator's text.
fn pairs<const N: usize>(labels: [&str; N], values: [impl AsRef<str>; N]) -> Vec<(&str, String)> {
    let escaped = values.iter().map(|value| value.as_ref().replace('\\', r"\\").replace('"', "\\\""));
    labels.into_iter().zip(escaped).collect()
}

fn sample(mut encoder: MetricEncoder, kind: MetricType, value: u64) -> fmt::Result {
    match kind {
        MetricType::Counter => ConstCounter::new(value).encode(encoder),
        _ => encoder.encode_gauge(&value),
    }
}
