//! An invoice as tables for people, and as one sheet of signed amounts.

use std::iter;

use saltgate_admin::Invoice;
use serde_json::{Value, json};

use super::{
    ledger,
    output::{self, Column, Output, fields, number, table, text},
};

const LINES: &[Column] = &[
    text("model"),
    number("requests"),
    number("prompt_tokens"),
    number("cached_tokens"),
    number("completion_tokens"),
    number("prices/input"),
    number("prices/output"),
    number("prices/cached"),
    number("cost"),
];

const SHEET: &[Column] = &[
    text("tenant"),
    text("kind"),
    text("at"),
    text("id"),
    text("model"),
    number("requests"),
    number("prompt_tokens"),
    number("cached_tokens"),
    number("completion_tokens"),
    number("price_input"),
    number("price_output"),
    number("price_cached"),
    number("amount"),
    text("reason"),
    text("request_id"),
    text("credit_id"),
];

pub fn print_one(output: Output, invoice: &Invoice) -> anyhow::Result<()> {
    match output {
        Output::Csv => output.list(SHEET, sheet(invoice)),
        _ => output.either(invoice, || describe(invoice)),
    }
}

pub fn print_all(
    output: Output,
    mut invoices: impl Iterator<Item = anyhow::Result<Invoice>>,
) -> anyhow::Result<()> {
    match output {
        Output::Json => output::json_array(invoices.map(|invoice| Ok(vec![invoice?]))),
        // The empty page gives the sheet its heading even if there is no invoice.
        Output::Csv => {
            output.pages(SHEET, iter::once(Ok(vec![])).chain(invoices.map(|invoice| Ok(sheet(&invoice?)))))
        }
        Output::Table => invoices.try_for_each(|invoice| output::print(describe(&invoice?)? + "\n")),
    }
}

fn describe(invoice: &Invoice) -> anyhow::Result<String> {
    let from = invoice.from.map_or("its start".into(), |from| from.to_string());
    let to = invoice.to.map_or("now".into(), |to| to.to_string());
    let mut parts = vec![format!(
        "Invoice of {}, from {from} until {to}. Prices are per million tokens.\n",
        invoice.tenant
    )];
    if !invoice.lines.is_empty() {
        parts.push(table(LINES, &invoice.lines)?);
    }
    if !invoice.entries.is_empty() {
        parts.push(table(ledger::COLUMNS, &invoice.entries)?);
    }
    parts.push(fields(&json!({
        "opening balance": invoice.opening_balance,
        "credits": invoice.credits,
        "corrections": invoice.corrections,
        "charges": -invoice.charges,
        "closing balance": invoice.closing_balance,
    })));
    if invoice.quarantined_requests > 0 {
        parts.push(format!(
            "Quarantined, and not charged until resolved: {}. See --quarantined.\n",
            invoice.quarantined_requests
        ));
    }
    Ok(parts.join("\n"))
}

/// The amounts of all rows but the last add up to the last.
fn sheet(invoice: &Invoice) -> Vec<Value> {
    let tenant = &invoice.tenant;
    let balance = |kind, at, amount| json!({"tenant": tenant, "kind": kind, "at": at, "amount": amount});
    let lines = invoice.lines.iter().map(|line| {
        let (prices, totals) = (line.prices, line.totals);
        json!({
            "tenant": tenant, "kind": "usage", "model": line.model, "amount": -totals.cost,
            "requests": totals.requests, "prompt_tokens": totals.prompt_tokens,
            "cached_tokens": totals.cached_tokens, "completion_tokens": totals.completion_tokens,
            "price_input": prices.input, "price_output": prices.output, "price_cached": prices.cached,
        })
    });
    let entries = invoice.entries.iter().map(|entry| {
        json!({
            "tenant": tenant, "kind": entry.kind, "at": entry.created_at, "id": entry.id, "amount": entry.amount,
            "reason": entry.reason, "request_id": entry.request_id, "credit_id": entry.credit_id,
        })
    });
    iter::once(balance("opening_balance", invoice.from, invoice.opening_balance))
        .chain(lines)
        .chain(entries)
        .chain([balance("closing_balance", invoice.to, invoice.closing_balance)])
        .collect()
}
