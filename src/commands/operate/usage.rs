//! `saltgate usage`.

use anyhow::ensure;
use jiff::{
    Timestamp,
    civil::{Date, Time},
    tz::TimeZone,
};
use saltgate_admin::{Client, DailyUsageQuery, Invoice, MAX_PAGE_ROWS, Period, UsageQuery, UsageState};
use saltgate_core::money::Money;
use uuid::Uuid;

use super::{
    invoice,
    output::{Column, CsvFlag, Output, follow, number, text},
    values::{instant, month},
};

const DAYS: &[Column] = &[
    text("tenant"),
    text("day"),
    text("key"),
    text("model"),
    number("requests"),
    number("prompt_tokens"),
    number("cached_tokens"),
    number("completion_tokens"),
    number("cost"),
];

const REQUESTS: &[Column] = &[
    text("admitted_at"),
    text("request_id"),
    text("tenant"),
    text("model"),
    text("state"),
    text("outcome"),
    number("prompt_tokens"),
    number("cached_tokens"),
    number("completion_tokens"),
    number("cost"),
];

/// What a terminal has no room for.
const REQUEST_DETAILS: &[Column] = &[
    number("refunded"),
    number("prices/input"),
    number("prices/output"),
    number("prices/cached"),
    text("key"),
    text("endpoint"),
    text("estimated"),
    text("degraded"),
    number("ttft_ms"),
    number("duration_ms"),
    text("quarantine_reason"),
];

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("listing").args(["daily", "requests"])))]
pub struct Args {
    /// One tenant [default: all]
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    /// A calendar month, in UTC
    #[arg(long, value_name = "YYYY-MM", value_parser = month, conflicts_with_all = ["from", "to"])]
    month: Option<(Timestamp, Timestamp)>,
    /// The period's first instant: a date in UTC, or a time with its offset
    #[arg(long, value_name = "TIME", value_parser = instant)]
    from: Option<Timestamp>,
    /// The instant after its last
    #[arg(long, value_name = "TIME", value_parser = instant)]
    to: Option<Timestamp>,
    /// In place of invoices, list totals by day, key and model
    #[arg(long)]
    daily: bool,
    /// In place of invoices, list each request
    #[arg(long)]
    requests: bool,
    /// List only this key's usage
    #[arg(long, value_name = "ID", requires = "listing")]
    key: Option<String>,
    /// List only this model's usage
    #[arg(long, value_name = "NAME", requires = "listing")]
    model: Option<String>,
    /// List only the request with this x-request-id
    #[arg(long, value_name = "ID", conflicts_with = "daily")]
    request_id: Option<Uuid>,
    /// List only the requests that await a resolution
    #[arg(long, conflicts_with = "daily")]
    quarantined: bool,
    #[command(flatten)]
    csv: CsvFlag,
}

pub fn run(args: Args, client: &Client, output: Output) -> anyhow::Result<()> {
    let Args { tenant, key, model, request_id, .. } = args;
    let (output, limit) = (output.or_csv(&args.csv)?, Some(MAX_PAGE_ROWS));
    let (from, to) = args.month.map_or((args.from, args.to), |(from, to)| (Some(from), Some(to)));
    if args.daily {
        let query =
            DailyUsageQuery { tenant, key, model, from: day(from)?, to: day(to)?, limit, after: None };
        output.pages(DAYS, follow(|after| client.daily_usage(&DailyUsageQuery { after, ..query.clone() })))
    } else if args.requests || args.quarantined || request_id.is_some() {
        let state = args.quarantined.then_some(UsageState::Quarantined);
        let query = UsageQuery { tenant, key, model, request_id, state, from, to, limit, after: None };
        let details: &[Column] = match output {
            Output::Csv => REQUEST_DETAILS,
            _ if args.quarantined => &[text("quarantine_reason")],
            _ => &[],
        };
        let pages = follow(|after| client.usage(&UsageQuery { after, ..query.clone() }));
        output.pages(&[REQUESTS, details].concat(), pages)
    } else if let Some(tenant) = tenant {
        invoice::print_one(output, &client.invoice(&tenant, &Period { from, to })?)
    } else {
        let tenants = client.tenants()?.into_iter();
        let invoices = tenants.map(|tenant| Ok(client.invoice(&tenant.id, &Period { from, to })?));
        invoice::print_all(output, invoices.filter(|invoice| !invoice.as_ref().is_ok_and(is_blank)))
    }
}

fn is_blank(invoice: &Invoice) -> bool {
    invoice.lines.is_empty()
        && invoice.entries.is_empty()
        && invoice.quarantined_requests == 0
        && invoice.closing_balance == Money::ZERO
}

fn day(bound: Option<Timestamp>) -> anyhow::Result<Option<Date>> {
    let bound = bound.map(|bound| TimeZone::UTC.to_datetime(bound));
    ensure!(bound.is_none_or(|bound| bound.time() == Time::midnight()), "--daily takes whole days, in UTC");
    Ok(bound.map(|bound| bound.date()))
}
