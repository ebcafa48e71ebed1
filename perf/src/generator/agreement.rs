//! Whether the load generator and guidellm see the same times on a real engine.

use std::{fmt, path::Path};

use rand::seq::SliceRandom;
use serde::Serialize;

use super::clients::{Client, Clients, Work};
use crate::figure::{Figure, table, verdict};

const TOLERANCE: f64 = 0.1;
/// One stream: with more, a request's wait depends on where in the engine's step it arrives.
const WORK: Work = Work { streams: 1, requests: 12, prompt_tokens: 200, output_tokens: 24 };

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    quick: bool,
    prompt_tokens: u32,
    /// Each has ours, and then guidellm's.
    ttft_ms: [Figure; 2],
    tpot_ms: [Figure; 2],
}

pub fn run(saltgate: &Path, guidellm: &Path, url: &str, quick: bool) -> anyhow::Result<Report> {
    let clients = Clients { saltgate, guidellm, url: url.to_owned(), core: None };
    eprintln!("Warming the engine up, and learning how long guidellm's prompts come out");
    let prompt_tokens =
        clients.measure(Client::Guidellm, Work { requests: 3, ..WORK })?.prompt_tokens.round() as u32;
    let works = [Work { prompt_tokens, ..WORK }, WORK];
    let (mut order, mut times) = ([Client::Ours, Client::Guidellm], [Vec::new(), Vec::new()]);
    for round in 1..=if quick { 1 } else { 3 } {
        order.shuffle(&mut rand::rng());
        for client in order {
            eprintln!("Round {round}: {}", client.name());
            times[client as usize].push(clients.measure(client, works[client as usize])?.times_ms);
        }
    }
    let [ttft_ms, tpot_ms] =
        [0, 1].map(|kind| times.each_ref().map(|runs| Figure::of(runs.iter().map(|run| run[kind]))));
    Ok(Report { quick, prompt_tokens, ttft_ms, tpot_ms })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table =
            table(["Median, ms", "saltgate loadgen", "guidellm", "Within 10%, or guidellm's own range"]);
        for (name, [ours, theirs]) in
            [("Time to first token", &self.ttft_ms), ("Time per token", &self.tpot_ms)]
        {
            let (error, range) = (ours.median / theirs.median - 1.0, theirs.range());
            let verdict = verdict(self.quick, error.abs() <= TOLERANCE || range.contains(&ours.median));
            table.add_row([
                name,
                &ours.to_string(),
                &theirs.to_string(),
                &format!("{:+.1}%: {verdict}", error * 100.0),
            ]);
        }
        write!(
            f,
            "Prompts of {} tokens and replies of {}.\n\n{table}",
            self.prompt_tokens, WORK.output_tokens
        )
    }
}
