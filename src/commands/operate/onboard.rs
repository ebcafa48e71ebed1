//! `saltgate onboard`: the gate, the comparison with a champion, and the step to live.

mod criteria;
mod engines;

use std::{fs, path::PathBuf};

use anyhow::{Context, bail, ensure};
use saltgate_admin::{Client, GateRun, Launch, LifecycleChange, Model, word};
use saltgate_bench::gate::{self, Candidate};
use saltgate_core::{catalog::State, inventory::Inventory, isolation::Verdict};
use saltgate_fleet::Mirror;
use saltgate_loadgen::Server;

use self::criteria::CriteriaArgs;
use super::{lifecycle, model::Bounds, output::Output};
use crate::commands::weights;

#[derive(clap::Args)]
pub struct Args {
    /// A model in staging
    name: String,
    /// Move this alias to it if it does as well as the champion, which has the alias now
    #[arg(long)]
    alias: Option<String>,
    /// The least share of the champion's throughput within the SLO that wins. 0 always does
    #[arg(long, value_name = "X", default_value_t = 0.9)]
    min_throughput_ratio: f64,
    /// Store the evidence, and leave the model in staging
    #[arg(long, conflicts_with = "alias")]
    stay: bool,
    /// Run the gate even if the model has passed it as it now is
    #[arg(long)]
    again: bool,
    /// Reach the engine here, such as through a forwarded port [default: one that the pool lists]
    #[arg(long, value_name = "URL")]
    engine: Option<String>,
    /// PEM certificates to trust for the engine, in place of the system's
    #[arg(long, value_name = "FILE")]
    engine_ca_file: Option<PathBuf>,
    /// What `saltgate inventory` printed on the engine's machine
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
    #[command(flatten)]
    bounds: Bounds,
    #[command(flatten)]
    criteria: CriteriaArgs,
}

pub fn run(args: Args, client: &Client, output: Output) -> anyhow::Result<()> {
    let (name, model) = (&args.name, client.model(&args.name)?);
    ensure!(
        model.revision.is_some(),
        "{name} has no revision, so there is nothing to pin evidence to; see docs/catalog.md"
    );
    ensure!(
        model.state == State::Staging,
        "{name} is {}, and the gate overloads the engine that it tries; put a challenger in staging",
        word(&model.state)
    );
    ensure!(args.min_throughput_ratio >= 0.0, "--min-throughput-ratio is at least 0");
    let launches = Vec::from_iter(client.launches()?.into_iter().filter(|launch| launch.model == *name));
    for launch in &launches {
        let is_own = |run: &GateRun| {
            (&run.evidence.fingerprint, &run.evidence.pool) == (&launch.fingerprint, &launch.pool)
        };
        let latest = client.gate_runs(name)?.into_iter().rfind(is_own);
        match latest.filter(|run| run.passed && !args.again) {
            Some(run) => eprintln!(
                "{name} passed the gate on {} in run {}; --again repeats it",
                launch.hardware, run.id
            ),
            None => pass_gate(&args, client, &model, launch)?,
        }
    }
    if args.stay {
        return lifecycle::report(&saltgate_admin::Changed { value: model, unconfirmed: Vec::new() }, output);
    }

    let champion = client
        .models()?
        .into_iter()
        .find(|other| other.name != *name && args.alias.iter().any(|alias| other.aliases.contains(alias)));
    if let Some(champion) = champion {
        contest(
            &lifecycle::latest(client, &champion.name)?,
            &lifecycle::latest(client, name)?,
            args.min_throughput_ratio,
        )?;
    }
    launches.iter().try_for_each(|launch| engines::wait_until_routed(client, &launch.pool, name))?;
    let canaries = client.run_canary()?.canaries;
    let mut own = canaries.iter().filter(|canary| launches.iter().any(|launch| launch.pool == canary.pool));
    if let Some(canary) = own.find(|canary| canary.verdict != Verdict::Isolated) {
        bail!(
            "the canary does not show {} to be isolated: {}",
            canary.engine,
            canary.problem.as_deref().unwrap_or("it leaks")
        );
    }
    let change = LifecycleChange {
        state: Some(State::Live),
        alias: args.alias,
        override_bounds: args.bounds.override_bounds,
        ..LifecycleChange::default()
    };
    lifecycle::report(&client.change_lifecycle(name, &change)?, output)
}

/// The evidence is stored whether or not it passes.
fn pass_gate(args: &Args, client: &Client, model: &Model, launch: &Launch) -> anyhow::Result<()> {
    let (criteria, manifest) =
        (args.criteria.open(&launch.profile)?, client.revision(&launch.revision.digest)?.manifest);
    let inventory = args
        .inventory
        .as_deref()
        .map(|path| saltgate_bench::read_json::<Inventory>(path, "the JSON of `saltgate inventory`"));
    let files = tempfile::tempdir()?;
    let check_mirror = || {
        for pin in [&launch.revision].into_iter().chain(launch.profile.draft()) {
            let mirror = Mirror::open(&pin.mirror)?;
            let manifest = mirror.manifest(&pin.digest)?;
            weights::with_progress("verify", |progress| mirror.verify(&manifest, progress))?;
        }
        for (name, text) in weights::texts(&Mirror::open(&launch.revision.mirror)?, &manifest)? {
            let path = files.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(files.path()))
                .and_then(|()| fs::write(&path, text))?;
        }
        Ok(())
    };
    let find_engine = || {
        let url = args.engine.clone().map_or_else(|| engines::wait_for_one(client, launch), Ok)?;
        Ok(Server { ca_file: args.engine_ca_file.clone(), ..Server::new(&url, &launch.model) })
    };
    let candidate = Candidate {
        launch,
        manifest: &manifest,
        tools: model.tools,
        reasoning: model.reasoning,
        inventory: inventory.transpose()?,
        files: files.path(),
        check_mirror: &check_mirror,
        find_engine: &find_engine,
    };
    eprintln!("The gate, for {} on {} in the pool {}:", launch.model, launch.hardware, launch.pool);
    let evidence = gate::run(&candidate, criteria, &|line| eprintln!("  {line}"));
    let run = client.add_gate_run(&launch.model, &evidence)?;
    match evidence.failure() {
        Some(failure) => {
            bail!("{} stays in staging: it failed {} in run {}", launch.model, word(&failure.check), run.id)
        }
        None => Ok(()),
    }
}

fn contest(
    champion: &(Model, Option<GateRun>),
    challenger: &(Model, Option<GateRun>),
    least_ratio: f64,
) -> anyhow::Result<()> {
    eprintln!("\n{}", gate::side_by_side([champion, challenger].map(|(model, run)| (model, run.as_ref()))));
    if least_ratio == 0.0 {
        return Ok(());
    }
    let sweeps = [champion, challenger].map(|(_, run)| run.as_ref().and_then(gate::sweep_of));
    let judge = || {
        let [Some(old), Some(new)] = &sweeps else { bail!("the champion has no sweep") };
        let is_alike = (&old.workload, old.describe_slo(), old.simulated)
            == (&new.workload, new.describe_slo(), new.simulated);
        ensure!(is_alike, "the two were not swept under the same workload and SLO");
        let (old, new) = old.sustained.zip(new.sustained).context("the champion met no SLO")?;
        let ratio = new.output_tokens_per_s / old.output_tokens_per_s;
        ensure!(
            ratio >= least_ratio,
            "it serves {ratio:.2} of the champion's throughput, and the least is {least_ratio}"
        );
        Ok(())
    };
    judge().with_context(|| {
        format!("{} stays in staging (--min-throughput-ratio 0 overrules this)", challenger.0.name)
    })
}
