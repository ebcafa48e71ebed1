//! `saltgate tenant`.

use anyhow::ensure;
use jiff::Timestamp;
use saltgate_admin::{
    Client, CloseTenant, LimitsChange, MAX_PAGE_ROWS, NewTenant, PressureQuery, TenantChange, TenantStatus,
};
use saltgate_core::money::Money;

use super::{
    invoice,
    output::{Column, CsvFlag, Output, follow, number, text, warn_unconfirmed},
    values::{Setting, change, instant, or_tier},
};

const COLUMNS: &[Column] = &[
    text("id"),
    text("status"),
    text("tier"),
    number("balance"),
    number("arrears"),
    number("month_spent"),
    number("limits/monthly_budget"),
    number("limits/rpm"),
    number("limits/tpm"),
    number("limits/streams"),
];

const PRESSURE: &[Column] = &[
    text("tenant"),
    number("requests"),
    number("shed"),
    number("shed_rate"),
    number("left_queue"),
    number("aborted"),
    number("abort_rate"),
    number("aborted_engine_ms"),
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a tenant, with no money and no key
    Create {
        id: String,
        /// Gives the limits that the tenant does not set itself [default: shared]
        #[arg(long)]
        tier: Option<String>,
        /// Pad every reply against traffic analysis
        #[arg(long)]
        padding: bool,
        /// Let it use models that are in staging
        #[arg(long)]
        tester: bool,
        #[command(flatten)]
        limits: Limits,
    },
    /// List tenants with their balances and limits
    List(CsvFlag),
    /// Show one tenant
    Show { id: String },
    /// Change a tenant's tier, padding or limits. A limit of `tier` returns to the tier's
    #[command(alias = "update")]
    Set {
        id: String,
        /// Gives the limits that the tenant does not set itself
        #[arg(long)]
        tier: Option<String>,
        /// Pad every reply against traffic analysis
        #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
        padding: Option<bool>,
        /// Let it use models that are in staging
        #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
        tester: Option<bool>,
        #[command(flatten)]
        limits: Limits,
    },
    /// List each tenant's shed and aborted requests
    Pressure {
        /// One tenant [default: all that sent any]
        id: Option<String>,
        /// The period's first instant [default: an hour before its end]
        #[arg(long, value_name = "TIME", value_parser = instant)]
        from: Option<Timestamp>,
        /// The instant after its last [default: now]
        #[arg(long, value_name = "TIME", value_parser = instant)]
        to: Option<Timestamp>,
        #[command(flatten)]
        csv: CsvFlag,
    },
    /// Refuse the tenant's new requests
    Suspend { id: String },
    /// End a suspension
    Resume { id: String },
    /// Revoke the keys, end the streams, settle, print a statement and retire the id. It cannot be undone
    Close {
        id: String,
        /// For the audit log
        #[arg(long)]
        reason: String,
        #[command(flatten)]
        csv: CsvFlag,
    },
}

#[derive(clap::Args)]
pub struct Limits {
    /// Requests a minute
    #[arg(long, value_name = "N", value_parser = or_tier::<u64>)]
    rpm: Option<Setting<u64>>,
    /// Prompt and output tokens a minute
    #[arg(long, value_name = "N", value_parser = or_tier::<u64>)]
    tpm: Option<Setting<u64>>,
    /// Requests open at once
    #[arg(long, value_name = "N", value_parser = or_tier::<u64>)]
    streams: Option<Setting<u64>>,
    /// The most spent in a calendar month
    #[arg(long, value_name = "AMOUNT", value_parser = or_tier::<Money>)]
    monthly_budget: Option<Setting<Money>>,
    /// The longest prompt and reply together
    #[arg(long, value_name = "N", value_parser = or_tier::<u32>)]
    max_context_tokens: Option<Setting<u32>>,
    /// The most choices in one request
    #[arg(long, value_name = "N", value_parser = or_tier::<u32>)]
    max_n: Option<Setting<u32>>,
}

impl From<Limits> for LimitsChange {
    fn from(limits: Limits) -> Self {
        Self {
            rpm: change(limits.rpm),
            tpm: change(limits.tpm),
            streams: change(limits.streams),
            monthly_budget: change(limits.monthly_budget),
            max_context_tokens: change(limits.max_context_tokens),
            max_n: change(limits.max_n),
        }
    }
}

pub fn run(action: Action, client: &Client, output: Output) -> anyhow::Result<()> {
    let set = |id: &str, change| output.changed(&client.change_tenant(id, &change)?);
    let status = |status| TenantChange { status: Some(status), ..TenantChange::default() };
    match action {
        Action::Create { id, tier, padding, tester, limits } => {
            output.changed(&client.create_tenant(&NewTenant {
                id,
                tier,
                padding,
                tester,
                limits: limits.into(),
            })?)
        }
        Action::List(csv) => output.or_csv(&csv)?.list(COLUMNS, client.tenants()?),
        Action::Show { id } => output.one(&client.tenant(&id)?),
        Action::Set { id, tier, padding, tester, limits } => {
            set(&id, TenantChange { tier, padding, tester, limits: limits.into(), ..TenantChange::default() })
        }
        Action::Pressure { id, from, to, csv } => {
            let query = PressureQuery { tenant: id, from, to, limit: Some(MAX_PAGE_ROWS), after: None };
            let pages = follow(|after| client.pressure(&PressureQuery { after, ..query.clone() }));
            output.or_csv(&csv)?.pages(PRESSURE, pages)
        }
        Action::Suspend { id } => set(&id, status(TenantStatus::Suspended)),
        Action::Resume { id } => set(&id, status(TenantStatus::Active)),
        Action::Close { id, reason, csv } => close(client, output.or_csv(&csv)?, &id, reason),
    }
}

fn close(client: &Client, output: Output, id: &str, reason: String) -> anyhow::Result<()> {
    let closure = client.close_tenant(id, &CloseTenant { reason })?;
    warn_unconfirmed(&closure);
    ensure!(
        closure.status == TenantStatus::Closed,
        "the keys of {id} are revoked, but a proxy may still hold usage of it; \
         run this again once `saltgate proxies list` shows every proxy connected"
    );
    match output {
        Output::Json => output.one(&closure)?,
        _ => invoice::print_one(output, &closure.statement)?,
    }
    eprintln!("{id} is closed.");
    Ok(())
}
