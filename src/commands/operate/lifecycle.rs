//! The actions of `saltgate model` that move a model through its lifecycle, and show its evidence.

use std::path::PathBuf;

use jiff::Timestamp;
use saltgate_admin::{Changed, Client, GateRun, LifecycleChange, Model, word};
use saltgate_bench::gate;
use saltgate_core::catalog::State;

use super::{
    model::Bounds,
    output::{Output, warn_unconfirmed},
    values::instant,
};
use crate::commands::measure;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Make a model live. One with a revision must have passed `saltgate onboard`
    Promote {
        name: String,
        /// Move this alias to it, in the same instant
        #[arg(long)]
        alias: Option<String>,
        #[command(flatten)]
        bounds: Bounds,
    },
    /// Move an alias back to the model that had it before. It needs no approval
    Rollback { alias: String },
    /// Keep serving a model, with headers that tell its clients to move
    Deprecate {
        name: String,
        /// When it stops being served
        #[arg(long, value_name = "TIME", value_parser = instant)]
        sunset: Option<Timestamp>,
    },
    /// Admit no more requests for a model, and drain its local pools to zero
    Retire { name: String },
    /// Refuse a model's requests and end its open ones, at once. Its engines keep running
    Kill { name: String },
    /// Undo `kill`
    Revive { name: String },
    /// Show a model's runs of the onboarding gate
    Evidence { name: String },
    /// Set two models and their latest evidence side by side
    Compare {
        a: String,
        b: String,
        /// Also write one HTML file, with charts
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    let to = |state| LifecycleChange { state: Some(state), ..LifecycleChange::default() };
    let switch = |killed| LifecycleChange { killed: Some(killed), ..LifecycleChange::default() };
    let (name, change) = match action {
        Action::Promote { name, alias, bounds: Bounds { override_bounds } } => {
            (name, LifecycleChange { alias, override_bounds, ..to(State::Live) })
        }
        Action::Deprecate { name, sunset } => {
            (name, LifecycleChange { sunset_at: Some(sunset), ..to(State::Deprecated) })
        }
        Action::Retire { name } => (name, to(State::Retired)),
        Action::Kill { name } => (name, switch(true)),
        Action::Revive { name } => (name, switch(false)),
        Action::Rollback { alias } => return report(&client.roll_back(&alias)?, output),
        Action::Evidence { name } => {
            let runs = client.gate_runs(&name)?;
            let none = || format!("{name} has not been through the gate.\n");
            return output.either(&runs, || {
                Ok(runs.iter().map(describe).reduce(|all, run| all + "\n" + &run).unwrap_or_else(none))
            });
        }
        Action::Compare { a, b, html } => {
            let ([a, b], html) =
                ([latest(client, &a)?, latest(client, &b)?], measure::Output::prepare(html)?);
            let page = gate::side_by_side([(&a.0, a.1.as_ref()), (&b.0, b.1.as_ref())]);
            html.write(|| page.html())?;
            return output.either(&page, || Ok(page.to_string()));
        }
    };
    report(&client.change_lifecycle(&name, &change)?, output)
}

/// A model, and its latest run in its own pool.
pub fn latest(client: &Client, name: &str) -> anyhow::Result<(Model, Option<GateRun>)> {
    let model = client.model(name)?;
    let run = client.gate_runs(name)?.into_iter().rfind(|run| run.evidence.pool == model.pool);
    Ok((model, run))
}

pub fn report(model: &Changed<Model>, output: Output) -> anyhow::Result<()> {
    warn_unconfirmed(model);
    let notes = [
        model.killed.then(|| ", and switched off".to_owned()),
        model.sunset_at.map(|at| format!(", with its sunset at {at}")),
        (!model.aliases.is_empty()).then(|| format!(", also as {}", model.aliases.join(", "))),
    ];
    output.either(model, || {
        Ok(format!(
            "{} is {}{}.\n",
            model.name,
            word(&model.state),
            String::from_iter(notes.into_iter().flatten())
        ))
    })
}

fn describe(GateRun { id, at, actor, passed, evidence, .. }: &GateRun) -> String {
    let (verdict, how) =
        (if *passed { "passed" } else { "FAILED" }, if evidence.simulated { ", on a simulator" } else { "" });
    let lines = String::from_iter(evidence.checks.iter().map(|result| format!("  {}\n", gate::line(result))));
    format!(
        "Run {id} {verdict}{how}: by {actor} at {at:.0}, fingerprint {}\n{lines}",
        evidence.fingerprint.short()
    )
}
