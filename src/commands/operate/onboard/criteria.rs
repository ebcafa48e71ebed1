//! The flags that say what the gate holds a model to.

use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};
use saltgate_bench::{Margins, gate::Criteria};
use saltgate_core::profile::Profile;
use saltgate_loadgen::{Plan, Server, Workload};

use crate::commands::measure::{SweepArgs, WorkloadArgs, usual_threads};

#[derive(clap::Args)]
pub struct CriteriaArgs {
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    sweep: SweepArgs,
    /// A server with the same model as its makers published it. A quantized launch needs one
    #[arg(long, value_name = "URL", help_heading = "Quality")]
    reference: Option<String>,
    /// Its model [default: its only one]
    #[arg(long, value_name = "NAME", requires = "reference", help_heading = "Quality")]
    reference_model: Option<String>,
    /// A file with its API key
    #[arg(long, value_name = "FILE", requires = "reference", help_heading = "Quality")]
    reference_key_file: Option<PathBuf>,
    /// The text that both score, and that drafts are tried on: a passage a line [default: ten built-in ones]
    #[arg(long, value_name = "FILE", help_heading = "Quality")]
    passages: Option<PathBuf>,
    /// The most that its perplexity may be, as a multiple of the reference's
    #[arg(long, value_name = "X", default_value_t = 1.05, help_heading = "Quality")]
    max_perplexity_ratio: f64,
    /// The least share of drafted tokens that must be accepted
    #[arg(long, value_name = "X", default_value_t = 0.3, help_heading = "Quality")]
    min_acceptance: f64,
}

impl CriteriaArgs {
    pub fn open(&self, profile: &Profile) -> anyhow::Result<Criteria> {
        ensure!(self.max_perplexity_ratio > 0.0, "--max-perplexity-ratio is above 0");
        ensure!((0.0..=1.0).contains(&self.min_acceptance), "--min-acceptance is a share, from 0 to 1");
        let context = profile.max_model_len;
        let (prompt_tokens, output_tokens) =
            ((context / 2).clamp(1, 1024).into(), (context / 8).clamp(1, 256).into());
        let workload =
            self.workload.clone().open(Workload { prompt_tokens, output_tokens, ..Workload::default() })?;
        let plan = Plan {
            workload,
            threads: usual_threads()?,
            seed: rand::random::<u32>().into(),
            ..Plan::new(Server::new("", ""))
        };
        let sweep = self.sweep.settings(plan, Margins::default());
        sweep.check()?;
        Ok(Criteria {
            sweep,
            reference: self
                .reference
                .as_deref()
                .map(|url| self.meet_reference(url))
                .transpose()
                .context("--reference")?,
            passages: lines(self.passages.as_ref())?,
            max_perplexity_ratio: self.max_perplexity_ratio,
            min_acceptance: self.min_acceptance,
        })
    }

    fn meet_reference(&self, url: &str) -> anyhow::Result<Server> {
        let model = self.reference_model.as_deref().unwrap_or_default();
        let mut server =
            Server { api_keys: lines(self.reference_key_file.as_ref())?, ..Server::new(url, model) };
        if model.is_empty() {
            server.discover(None).context("name its model with --reference-model")?;
        }
        Ok(server)
    }
}

/// Those that are not empty. A file must have one.
fn lines(path: Option<&PathBuf>) -> anyhow::Result<Vec<String>> {
    let Some(path) = path else { return Ok(Vec::new()) };
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines = Vec::from_iter(
        text.trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .map(str::to_owned),
    );
    ensure!(!lines.is_empty(), "{} is empty", path.display());
    Ok(lines)
}
