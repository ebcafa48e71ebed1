//! Two sweeps side by side.

use saltgate_loadgen::page::{Chart, Page, figure};

use crate::sweep::{Run, Spread, Step};

type Headline = (&'static str, fn(&Run) -> Option<f64>);
type Measure = (&'static str, fn(&Step) -> Option<Spread>);

const HEADLINES: [Headline; 10] = [
    ("Requests a second within the SLO", |run| Some(run.sustained?.requests_per_s)),
    ("Output tokens a second within it", |run| Some(run.sustained?.output_tokens_per_s)),
    ("Peak output tokens a second", |run| {
        run.steps.iter().map(|step| step.output_tokens_per_s.median).reduce(f64::max)
    }),
    ("Clients at the knee", |run| Some(run.knee_clients? as f64)),
    ("KV tokens, reported", |run| Some(run.ceiling.reported_tokens? as f64)),
    ("KV tokens, behaved", |run| Some(run.ceiling.behaved_tokens()? as f64)),
    ("maxNumSeqs", |run| Some(run.serving_profile?.engine.max_num_seqs.into())),
    ("Shed at this many waiting", |run| Some(run.serving_profile?.shed_watermark.waiting_per_replica.into())),
    ("GPUs", |run| Some(run.fleet?.gpus as f64)),
    ("Cost per million tokens", |run| run.fleet?.cost_per_million_tokens?.to_string().parse().ok()),
];

const MEASURES: [Measure; 3] = [
    ("Output tokens a second", |step| Some(step.output_tokens_per_s)),
    ("Time to first token, p99, ms", |step| step.ttft_p99_ms),
    ("Time per output token, p50, ms", |step| step.tpot_p50_ms),
];

/// Each run comes with its name.
pub fn compare(runs: [(&str, &Run); 2]) -> Page {
    let [(_, a), (_, b)] = runs;
    let mut notes = Vec::new();
    for (letter, (_, run)) in ["A", "B"].into_iter().zip(runs) {
        notes.extend(run.notes.iter().map(|note| format!("{letter}: {note}")));
    }
    if a.workload != b.workload || a.describe_slo() != b.describe_slo() {
        notes.push(
            "The runs differ in their workload or SLO, so they do not compare the engines alone.".to_owned(),
        );
    }
    let mut page = Page::new("Two sweeps", a.simulated || b.simulated, notes);
    let describe = |(name, run): (&str, &Run)| {
        format!("{name}: {}; {}; {}", run.model, run.workload, run.describe_slo())
    };
    page.facts("Runs", ["A", "B"].into_iter().zip(runs.map(describe)));
    let whole = |value: Option<f64>| {
        value.filter(|value| value.fract() == 0.0).map_or(figure(value), |value| value.to_string())
    };
    let headlines = HEADLINES
        .iter()
        .map(|(name, value)| (name, value(a), value(b)))
        .filter(|(_, a, b)| a.or(*b).is_some());
    let headlines = headlines.map(|(name, a, b)| {
        vec![name.to_string(), whole(a), whole(b), a.zip(b).map_or("-".into(), |(a, b)| change(a, b))]
    });
    page.table("Headlines", &["", "A", "B", "Change"], headlines);
    for (name, measure) in MEASURES {
        let row = |step: &Step| {
            let (a, b) = (measure(step)?, measure(b.steps.iter().find(|other| other.load == step.load)?)?);
            let overlap = if a.min <= b.max && b.min <= a.max { "within the spread" } else { "" };
            Some(vec![
                step.load.to_string(),
                a.to_string(),
                b.to_string(),
                change(a.median, b.median),
                overlap.to_owned(),
            ])
        };
        page.table(name, &["Load", "A", "B", "Change", ""], a.steps.iter().filter_map(row));
    }
    for &(name, measure) in &MEASURES[1..] {
        page.chart(
            Chart::new(name, "output tokens a second", "ms")
                .line("A", a.curve(measure))
                .line("B", b.curve(measure)),
        );
    }
    page
}

fn change(from: f64, to: f64) -> String {
    if from > 0.0 { format!("{:+.1}%", (to / from - 1.0) * 100.0) } else { "-".to_owned() }
}
