//! `saltgate apply` and `saltgate export`.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use saltgate_admin::{
    Client, Difference,
    file::{Apply, Catalog, Plan},
};

use super::{
    model::Bounds,
    output::{Output, print, warn_unconfirmed},
};
use crate::commands::weights;

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// The catalog, in YAML or JSON; - for standard input
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Delete the pools, models and adapters that the file does not name
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    bounds: Bounds,
}

#[derive(clap::Args)]
pub struct ExportArgs {}

pub fn apply(args: ApplyArgs, client: &Client, output: Output) -> anyhow::Result<()> {
    let catalog = read(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?;
    // What the registry has already is not looked for, so a mirror that is down blocks only a new revision.
    let places = |catalog: &Catalog| {
        BTreeSet::from_iter(catalog.pins().map(|pin| (pin.digest.clone(), pin.mirror.clone())))
    };
    let mut known = places(&client.export()?);
    for pin in catalog.pins().filter(|pin| known.insert((pin.digest.clone(), pin.mirror.clone()))) {
        weights::register(client, pin)?;
    }
    let request = Apply {
        catalog,
        prune: args.prune,
        override_bounds: args.bounds.override_bounds,
        dry_run: args.dry_run,
    };
    let plan = match client.apply(&request) {
        Err(error @ saltgate_admin::Error::Proposed { proposal, .. }) => {
            let proposal = client.proposal(proposal)?;
            output.either(&proposal, || Ok(describe(&proposal.changes, &proposal.overrides)))?;
            return Err(error.into());
        }
        plan => plan?,
    };
    warn_unconfirmed(&plan);
    let Plan { changes, overrides, needs_approval } = &plan.value;
    let ending = match (changes.is_empty(), args.dry_run, needs_approval) {
        (true, ..) => "No changes.",
        (_, false, _) => "Applied.",
        (_, true, false) => "Not applied.",
        (_, true, true) => "Not applied. It would need a second operator's approval.",
    };
    output.either(&plan, || Ok(format!("{}{ending}\n", describe(changes, overrides))))
}

pub fn export(_: ExportArgs, client: &Client, output: Output) -> anyhow::Result<()> {
    let catalog = client.export()?;
    if output == Output::Json { output.one(&catalog) } else { print(serde_saphyr::to_string(&catalog)?) }
}

fn read(path: &Path) -> anyhow::Result<Catalog> {
    let reader: Box<dyn io::Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    Ok(serde_saphyr::from_reader(reader)?)
}

pub fn describe(changes: &[Difference], overrides: &[String]) -> String {
    let lines = changes
        .iter()
        .map(ToString::to_string)
        .chain(overrides.iter().map(|breach| format!("! overridden: {breach}")));
    lines.map(|line| line + "\n").collect()
}
