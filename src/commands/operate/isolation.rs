//! `saltgate isolation`.

use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};
use saltgate_admin::{Canary, Client, Isolation};
use saltgate_core::isolation::Verdict;
use serde_json::json;

use super::output::{Column, Output, number, print, table, text};

/// The claim, its limits and the threats, which docs/isolation.md explains.
const SCOPE: &str = include_str!("isolation.md");
const ENGINES: &[Column] = &[
    text("pool"),
    text("engine"),
    text("endpoint"),
    text("verdict"),
    text("at"),
    number("trial/cached_within"),
    number("trial/cached_across"),
    number("isolated"),
    number("leaks"),
    number("blind"),
    text("timing"),
    text("problem"),
];
const SALTS: &[Column] = &[text("proxy"), text("at"), number("sample/trust_groups"), number("sample/faults")];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Write the canary's evidence as Markdown, with what it does and does not show. It fails unless all is well
    Report {
        /// Run a round of the canary first
        #[arg(long)]
        run: bool,
        /// In place of standard output
        #[arg(short, long, value_name = "FILE", conflicts_with = "json")]
        output: Option<PathBuf>,
    },
}

pub fn run(
    Action::Report { run, output: file }: Action,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let isolation = if run { client.run_canary()? } else { client.isolation()? };
    let doubts = doubts(&isolation);
    match file {
        Some(path) => fs::write(&path, describe(&isolation, &doubts)?)
            .with_context(|| format!("cannot write {}", path.display()))?,
        None if output == Output::Json => output.one(&isolation)?,
        None => print(describe(&isolation, &doubts)?)?,
    }
    ensure!(doubts.is_empty(), "isolation is not shown: {}", doubts.join("; "));
    Ok(())
}

fn doubts(Isolation { canaries, salts, .. }: &Isolation) -> Vec<String> {
    let count = |is: fn(&Canary) -> bool| canaries.iter().filter(|canary| is(canary)).count();
    let counts = [
        (count(|canary| canary.verdict == Verdict::Leak), "engine endpoints that leak"),
        (count(|canary| canary.verdict == Verdict::Blind), "engine endpoints without a recent trial"),
        (count(|canary| canary.timing.suspect), "engine endpoints whose timing suggests a leak"),
        (
            salts.iter().filter(|salts| salts.sample.is_none_or(|sample| sample.faults > 0)).count(),
            "proxies with faulty or unsampled salts",
        ),
    ];
    let found =
        counts.into_iter().filter(|&(count, _)| count > 0).map(|(count, what)| format!("{what}: {count}"));
    let lacking = [
        (canaries.is_empty(), "no engine is in service"),
        (salts.is_empty(), "no salts have been sampled yet"),
    ];
    found.chain(lacking.into_iter().filter(|&(lacks, _)| lacks).map(|(_, what)| what.to_owned())).collect()
}

fn describe(isolation: &Isolation, doubts: &[String]) -> anyhow::Result<String> {
    let row = |canary: &Canary| {
        let (mut row, timing) = (json!(canary), canary.timing);
        let suspect = if timing.suspect { ", SUSPECT" } else { "" };
        row["timing"] =
            format!("{} of {} faster, p = {:.1e}{suspect}", timing.faster, timing.trials, timing.chance)
                .into();
        row
    };
    let verdict = match doubts {
        [] => "On every engine in service, the latest trial hit the cache within a trust group and missed it across groups.".to_owned(),
        _ => format!("**Isolation is not shown:** {}.", doubts.join("; ")),
    };
    Ok(format!(
        "# Prompt cache isolation at {:.0}\n\n{verdict}\n\n## Evidence\n\nThe canary runs every {} s.\n\n```\n{}\n{}```\n\n{SCOPE}",
        isolation.at,
        isolation.canary_interval_ms as f64 / 1000.0,
        table(ENGINES, &Vec::from_iter(isolation.canaries.iter().map(row)))?,
        table(SALTS, &isolation.salts)?,
    ))
}
