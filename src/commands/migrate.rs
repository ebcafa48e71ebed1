//! `saltgate migrate`: the first step of an upgrade.

use saltgate_control::db;
use secrecy::ExposeSecret;

use crate::config::Sources;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The database. Other users can see a flag, so prefer SALTGATE_CONTROL__DATABASE_URL for a password
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.sources.load("control", &[("database_url", args.database_url)])?.control;
    let url = config.database()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match runtime.block_on(async { db::migrate(&mut db::connect(url.expose_secret()).await?).await })? {
        (before, after) if before == after => println!("the schema is at version {after} already"),
        (before, after) => println!("migrated the schema from version {before} to {after}"),
    }
    Ok(())
}
