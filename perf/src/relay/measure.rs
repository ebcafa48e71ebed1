//! What is measured, and the samples of every subject.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::Subject;
use crate::figure::Figure;

/// The names are keys of the JSON report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    FrameCpuUs,
    FramesPerS,
    FrameLatencyP50Us,
    FrameLatencyP99Us,
    DoubledFrameCpuUs,
    DoubledFramesPerS,
    StreamKib,
    WholeCpuUs,
    StreamedCpuUs,
    AgentCpuUs,
    WholeWithControlCpuUs,
    AgentCountedCpuUs,
    TenfoldAgentCpuUs,
    TenfoldAgentCountedCpuUs,
    BadKeyCpuUs,
    OverLimitCpuUs,
    RefusedControlCpuUs,
    RefusedRows,
    ManyTenantsCpuUs,
    ManyTenantsWithControlCpuUs,
}

#[derive(Default)]
pub struct Samples(BTreeMap<Subject, BTreeMap<Measure, Vec<f64>>>);

impl Samples {
    pub fn add(&mut self, subject: Subject, measured: impl IntoIterator<Item = (Measure, f64)>) {
        for (measure, value) in measured {
            self.0.entry(subject).or_default().entry(measure).or_default().push(value);
        }
    }

    pub fn figure(&self, subject: Subject, measure: Measure) -> Option<Figure> {
        self.0.get(&subject)?.get(&measure).map(|samples| Figure::of(samples.iter().copied()))
    }

    pub fn median(&self, subject: Subject, measure: Measure) -> Option<f64> {
        self.figure(subject, measure).map(|figure| figure.median)
    }

    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.0.keys().copied()
    }
}

impl Serialize for Samples {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(&subject, measures)| {
            let figures = measures.keys().map(|&measure| (measure, self.figure(subject, measure)));
            (subject, figures.collect::<BTreeMap<_, _>>())
        }))
    }
}
