//! The onboarding gate: its checks in order, up to the first that fails.

mod compatibility;
mod engine;
mod fields;
mod parsers;
mod priority;
mod quality;
mod shape;
mod silicon;
mod summary;

use std::{ops::ControlFlow, path::Path};

use anyhow::{Context, bail};
use saltgate_admin::{Check, CheckResult, Evidence, Grade, Launch};
use saltgate_core::{inventory::Inventory, revision::Manifest};
use saltgate_loadgen::Server;

use self::engine::Engine;
pub use self::{
    fields::FIELDS,
    summary::{line, side_by_side, sweep_of},
};
use crate::{
    Live, Subject,
    sweep::{self, Event, Run},
};

/// What is to be judged.
pub struct Candidate<'a> {
    pub launch: &'a Launch,
    pub manifest: &'a Manifest,
    pub tools: bool,
    pub reasoning: bool,
    /// Of the machine that the engine runs on.
    pub inventory: Option<Inventory>,
    /// Where `check_mirror` leaves the revision's configuration and tokenizer.
    pub files: &'a Path,
    pub check_mirror: &'a dyn Fn() -> anyhow::Result<()>,
    /// Returns once an engine of the launch answers.
    pub find_engine: &'a dyn Fn() -> anyhow::Result<Server>,
}

pub struct Criteria {
    /// The gate sets its server.
    pub sweep: sweep::Settings,
    /// The same model, as its makers published it.
    pub reference: Option<Server>,
    /// In place of the built-in ones.
    pub passages: Vec<String>,
    pub max_perplexity_ratio: f64,
    pub min_acceptance: f64,
}

/// A check that fails is an error.
enum Outcome {
    Passed(String),
    Skipped(&'static str),
}

struct Gate<'a> {
    candidate: &'a Candidate<'a>,
    criteria: Criteria,
    say: &'a dyn Fn(&str),
    /// From the check of the launch on.
    engine: Option<Engine>,
    sweep: Option<Run>,
}

/// `say` gets a line for each check as it ends, and for each step of the sweep.
pub fn run(candidate: &Candidate, criteria: Criteria, say: &dyn Fn(&str)) -> Evidence {
    let (mut gate, mut has_failed) = (Gate { candidate, criteria, say, engine: None, sweep: None }, false);
    let checks = Check::ALL.map(|check| {
        let (grade, detail) = match (!has_failed).then(|| gate.check(check)) {
            None => (Grade::NotRun, String::new()),
            Some(Ok(Outcome::Passed(detail))) => (Grade::Passed, detail),
            Some(Ok(Outcome::Skipped(reason))) => (Grade::Skipped, reason.to_owned()),
            Some(Err(error)) => (Grade::Failed, format!("{error:#}")),
        };
        has_failed |= grade == Grade::Failed;
        let result = CheckResult { check, grade, detail };
        say(&summary::line(&result));
        result
    });
    Evidence {
        format: Evidence::FORMAT,
        pool: candidate.launch.pool.clone(),
        fingerprint: candidate.launch.fingerprint.clone(),
        simulated: gate.engine.is_some_and(|engine| engine.server.simulated.is_some()),
        checks: checks.into(),
        measured: gate.sweep.as_ref().and_then(|run| run.serving_profile),
        sweep: gate.sweep.map(|run| serde_json::json!(run)),
    }
}

impl Gate<'_> {
    fn check(&mut self, check: Check) -> anyhow::Result<Outcome> {
        let (candidate, profile) = (self.candidate, &self.candidate.launch.profile);
        let engine = self.engine.as_ref().context("no engine has been found");
        match check {
            Check::Mirror => {
                (candidate.check_mirror)()?;
                let (files, bytes) = (candidate.manifest.files.len(), candidate.manifest.bytes());
                Ok(Outcome::Passed(format!("{files} files of {bytes} bytes have their digests")))
            }
            Check::LaunchShape => {
                let room = shape::check_profile(candidate)?;
                let engine = self.engine.insert(Engine::meet((candidate.find_engine)()?, candidate)?);
                shape::check_engine(engine, candidate.launch).map(|seen| Outcome::Passed(seen + &room))
            }
            Check::Quantization => silicon::check_quantization(candidate),
            Check::Kernels => silicon::check_kernels(candidate),
            Check::EngineVersion => compatibility::check_version(engine?, profile),
            Check::Salt => compatibility::check_salt(engine?),
            Check::UsageFrames => compatibility::check_usage(engine?),
            Check::Priority => priority::check(engine?, profile),
            Check::Fields => fields::check(engine?),
            Check::Metrics => compatibility::check_metrics(engine?),
            Check::Capacity => {
                self.criteria.sweep.plan.server = engine?.server.clone();
                self.measure()
            }
            Check::Quality => quality::check(engine?, &self.criteria, silicon::is_quantized(candidate)?),
            Check::ToolCalls if candidate.tools => parsers::check_tools(engine?),
            Check::ToolCalls => Ok(Outcome::Skipped("the model does not have the capability `tools`")),
            Check::Reasoning if candidate.reasoning => parsers::check_reasoning(engine?),
            Check::Reasoning => Ok(Outcome::Skipped("the model does not have the capability `reasoning`")),
            Check::Speculation if profile.speculative_config.is_some() => {
                quality::check_speculation(engine?, &self.criteria)
            }
            Check::Speculation => Ok(Outcome::Skipped("the profile has no speculativeConfig")),
        }
    }

    fn measure(&mut self) -> anyhow::Result<Outcome> {
        let (settings, say) = (&self.criteria.sweep, self.say);
        let subject = Live::watching(&settings.plan.server, None)?;
        subject.drain();
        let run = self.sweep.insert(sweep::run(&subject, settings, &mut |event| {
            if let Event::Measured(step) = event {
                say(&format!("    {}", step.line()));
            }
            ControlFlow::Continue(())
        })?);
        let is_capped =
            run.steps.iter().any(|step| step.within_slo && step.clients() >= Some(settings.max_concurrency));
        let caveat =
            if is_capped { "; --max-concurrency ended the sweep, so the engine may hold more" } else { "" };
        match (run.failure(), run.sustained.zip(run.serving_profile)) {
            (None, Some((sustained, measured))) => Ok(Outcome::Passed(format!(
                "{:.2} requests a second within {}; maxNumSeqs {}, shedding at {} waiting{caveat}",
                sustained.requests_per_s,
                run.slo,
                measured.engine.max_num_seqs,
                measured.shed_watermark.waiting_per_replica
            ))),
            (failure, _) => bail!(failure.unwrap_or_else(|| format!("no load met the SLO of {}", run.slo))),
        }
    }
}
