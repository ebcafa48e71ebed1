//! `saltgate log`.

use saltgate_admin::{AuditQuery, Client, MAX_PAGE_ROWS};

use super::output::{Column, CsvFlag, Output, follow, text};

const COLUMNS: &[Column] = &[text("at"), text("action"), text("tenant"), text("subject"), text("detail")];

#[derive(clap::Args)]
pub struct Args {
    /// One tenant [default: all]
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    #[command(flatten)]
    csv: CsvFlag,
}

pub fn run(args: Args, client: &Client, output: Output) -> anyhow::Result<()> {
    let page = |after| {
        client.audit_log(&AuditQuery { tenant: args.tenant.clone(), limit: Some(MAX_PAGE_ROWS), after })
    };
    output.or_csv(&args.csv)?.pages(COLUMNS, follow(page))
}
