//! `saltgate credit` and `saltgate correction`.

use saltgate_admin::{
    Changed, Client, Error, NewCredit, NewPayout, NewRefund, NewResolution, NewReversal, NewWriteOff, Receipt,
};
use saltgate_core::money::Money;
use uuid::Uuid;

use super::output::{Column, CsvFlag, Output, number, text};

pub const COLUMNS: &[Column] = &[
    text("created_at"),
    text("kind"),
    text("id"),
    number("amount"),
    text("reason"),
    text("request_id"),
    text("credit_id"),
];

#[derive(clap::Subcommand)]
pub enum Credit {
    /// Add money. It pays off arrears first
    #[command(alias = "create")]
    Add {
        tenant: String,
        #[arg(allow_negative_numbers = true)]
        amount: Money,
        /// Such as a payment's reference. A second credit with this id changes nothing [default: made up]
        #[arg(long)]
        id: Option<String>,
        /// For the invoice and the audit log
        #[arg(long)]
        reason: Option<String>,
    },
    /// List a tenant's credits and corrections
    List {
        tenant: String,
        #[command(flatten)]
        csv: CsvFlag,
    },
}

#[derive(clap::Subcommand)]
pub enum Correction {
    /// Give back all that a request cost
    Refund {
        #[command(flatten)]
        about: About,
        /// The response's x-request-id
        request_id: Uuid,
    },
    /// Take back a whole credit. What the balance does not cover becomes arrears
    Reverse {
        #[command(flatten)]
        about: About,
        credit_id: String,
    },
    /// Record money paid back to the tenant out of its balance
    Payout {
        #[command(flatten)]
        about: About,
        /// The whole balance by default
        #[arg(allow_negative_numbers = true)]
        amount: Option<Money>,
    },
    /// Forgive arrears
    WriteOff {
        #[command(flatten)]
        about: About,
        /// All of them by default
        #[arg(allow_negative_numbers = true)]
        amount: Option<Money>,
    },
    /// Charge a quarantined request for these counts, at its stamped prices. Zeros waive it
    Resolve {
        #[command(flatten)]
        about: About,
        request_id: Uuid,
        /// The whole prompt
        #[arg(long, value_name = "N")]
        prompt_tokens: u32,
        /// The part of the prompt that was cached
        #[arg(long, value_name = "N", default_value_t = 0)]
        cached_tokens: u32,
        /// The output, summed over choices
        #[arg(long, value_name = "N")]
        completion_tokens: u32,
    },
}

#[derive(clap::Args)]
pub struct About {
    tenant: String,
    /// For the invoice and the audit log
    #[arg(long)]
    reason: String,
    /// A second correction with this id changes nothing [default: after the request or credit, or made up]
    #[arg(long)]
    id: Option<String>,
}

pub fn credit(action: Credit, client: &Client, output: Output) -> anyhow::Result<()> {
    match action {
        Credit::Add { tenant, amount, id, reason } => {
            enter(output, id.unwrap_or_else(|| made_up("credit")), |id| {
                client.credit(&tenant, &NewCredit { id, amount, reason })
            })
        }
        Credit::List { tenant, csv } => output.or_csv(&csv)?.list(COLUMNS, client.ledger(&tenant)?),
    }
}

pub fn correct(action: Correction, client: &Client, output: Output) -> anyhow::Result<()> {
    match action {
        Correction::Refund { about: About { tenant, reason, id }, request_id } => {
            enter(output, id.unwrap_or_else(|| format!("refund-{request_id}")), |id| {
                client.refund(&tenant, &NewRefund { id, request_id, reason })
            })
        }
        Correction::Reverse { about: About { tenant, reason, id }, credit_id } => {
            enter(output, id.unwrap_or_else(|| format!("reversal-{credit_id}")), |id| {
                client.reverse_credit(&tenant, &NewReversal { id, credit_id, reason })
            })
        }
        Correction::Payout { about: About { tenant, reason, id }, amount } => {
            enter(output, id.unwrap_or_else(|| made_up("payout")), |id| {
                client.pay_out(&tenant, &NewPayout { id, amount, reason })
            })
        }
        Correction::WriteOff { about: About { tenant, reason, id }, amount } => {
            enter(output, id.unwrap_or_else(|| made_up("write-off")), |id| {
                client.write_off(&tenant, &NewWriteOff { id, amount, reason })
            })
        }
        Correction::Resolve {
            about: About { tenant, reason, id },
            request_id,
            prompt_tokens,
            cached_tokens,
            completion_tokens,
        } => enter(output, id.unwrap_or_else(|| format!("resolution-{request_id}")), |id| {
            let new =
                NewResolution { id, request_id, prompt_tokens, cached_tokens, completion_tokens, reason };
            client.resolve(&tenant, &new)
        }),
    }
}

fn made_up(kind: &str) -> String {
    format!("{kind}-{:016x}", rand::random::<u64>())
}

fn enter(
    output: Output,
    id: String,
    send: impl FnOnce(String) -> Result<Changed<Receipt>, Error>,
) -> anyhow::Result<()> {
    match send(id.clone()) {
        Ok(receipt) => output.changed(&receipt),
        Err(error @ (Error::Transport(_) | Error::Refused { status: 500.., .. })) => {
            Err(anyhow::Error::new(error)
                .context(format!("it may have been stored, so repeat it with --id {id:?}")))
        }
        Err(error) => Err(error.into()),
    }
}
