//! `saltgate log`.

use jiff::Timestamp;
use saltgate_admin::{AuditQuery, Client, MAX_PAGE_ROWS, file::instant};

use super::output::{Column, CsvFlag, Output, follow, text};

const COLUMNS: &[Column] = &[
    text("at"),
    text("actor"),
    text("approver"),
    text("action"),
    text("tenant"),
    text("subject"),
    text("detail"),
];

#[derive(clap::Args)]
pub struct Args {
    /// One tenant [default: all]
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    /// Only what this operator made or approved
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Such as model.price, or model for all of its kind
    #[arg(long)]
    action: Option<String>,
    /// The name or id of what changed
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// The period's first instant
    #[arg(long, value_name = "TIME", value_parser = instant)]
    from: Option<Timestamp>,
    /// The instant after its last
    #[arg(long, value_name = "TIME", value_parser = instant)]
    to: Option<Timestamp>,
    #[command(flatten)]
    csv: CsvFlag,
}

pub fn run(args: Args, client: &Client, output: Output) -> anyhow::Result<()> {
    let Args { tenant, actor, action, subject, from, to, csv } = args;
    let query =
        AuditQuery { tenant, actor, action, subject, from, to, limit: Some(MAX_PAGE_ROWS), after: None };
    output
        .or_csv(&csv)?
        .pages(COLUMNS, follow(|after| client.audit_log(&AuditQuery { after, ..query.clone() })))
}
