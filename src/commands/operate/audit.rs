//! `saltgate audit`. It reads Postgres itself, so that it need not trust control.

use std::{env, path::PathBuf};

use anyhow::ensure;
use saltgate_control::{
    audit::{self, Report},
    db,
};
use serde_json::json;

use super::output::{Column, Output, fields, number, table, text};
use crate::local::{self, DEFAULT_DIR};

const URL_VARIABLE: &str = "SALTGATE_CONTROL__DATABASE_URL";
const COLUMNS: &[Column] = &[text("name"), number("faults"), text("claim")];

#[derive(clap::Args)]
pub struct Args {
    /// The directory of a `saltgate up`, running or not [default: .saltgate]
    #[arg(long, value_name = "DIR", conflicts_with = "database_url")]
    dir: Option<PathBuf>,
    /// Any other database. Reading rights are enough [env: SALTGATE_CONTROL__DATABASE_URL]
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let inherited = env::var(URL_VARIABLE).ok().filter(|url| !url.is_empty() && args.dir.is_none());
    let report = match args.database_url.or(inherited) {
        Some(url) => check(&url)?,
        None => check(local::database(&args.dir.unwrap_or_else(|| DEFAULT_DIR.into()))?.url())?,
    };
    let output = if args.json { Output::Json } else { Output::Table };
    output.either(&report, || describe(&report))?;
    ensure!(report.balanced, "the books do not balance");
    Ok(())
}

fn check(url: &str) -> anyhow::Result<Report> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(async { audit::run(&db::connect(url).await?).await })?)
}

fn describe(report: &Report) -> anyhow::Result<String> {
    let findings = report.checks.iter().flat_map(|check| {
        let more = check.faults - check.findings.len() as i64;
        let lines = check.findings.iter().cloned().chain((more > 0).then(|| format!("and {more} more")));
        lines.map(|finding| json!({"check": check.name, "finding": finding}))
    });
    let verdict = if report.balanced {
        "The books balance.\n".to_owned()
    } else {
        table(&[text("check"), text("finding")], &findings.collect::<Vec<_>>())?
    };
    Ok([fields(&json!(report.totals)), table(COLUMNS, &report.checks)?, verdict].join("\n"))
}
