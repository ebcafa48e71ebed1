//! The steps that every credit and correction shares: check it, recognise a repeat, write it.

use saltgate_admin::{Entry, EntryKind, Receipt};
use saltgate_core::{ids::TenantId, money::Money, usage::Tokens};
use serde_json::json;
use uuid::Uuid;

use super::{
    Error, Moved,
    entries::{self, Counts},
    terms::{self, Account, Terms},
};
use crate::{
    db::Sql,
    leadership::Term,
    store::books::{Books, Cause, Posting},
};

const MAX_ID_BYTES: usize = 128;
const MAX_REASON_CHARS: usize = 1000;

const INSERT_CREDIT: &str =
    "INSERT INTO credits (tenant, id, amount, reason, batch, created_at) VALUES ($1, $2, $3, $4, $5, $6)";
const INSERT_CORRECTION: &str = "
    INSERT INTO corrections (tenant, id, amount, reason, batch, created_at, kind, credit_id, request_id, key,
                             admitted_at, prompt_tokens, cached_tokens, completion_tokens)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
const INSERT_AUDIT: &str =
    "INSERT INTO audit_log (actor, action, subject, tenant, detail) VALUES ($1, $2, $3, $4, $5)";

pub(super) struct Movement<'a> {
    pub actor: &'a str,
    pub tenant: &'a TenantId,
    pub id: &'a str,
    pub reason: Option<&'a str>,
    pub ask: Ask<'a>,
}

/// An amount of None is all that there is.
#[derive(Clone, Copy)]
pub(super) enum Ask<'a> {
    Credit(Money),
    Refund(Uuid),
    Reversal(&'a str),
    Payout(Option<Money>),
    WriteOff(Option<Money>),
    Resolution(Uuid, Tokens),
}

impl Movement<'_> {
    pub async fn make(&self, term: &Term) -> Result<Moved, Error> {
        self.check()?;
        let tx = term.write().await?;
        let books = Books::open(&tx).await?;
        let account = Account::read(&tx, self.tenant).await?;
        let position = account.map_or(Money::ZERO, |account| account.position);
        if let Some((entry, counts)) = entries::find(&tx, self.tenant, self.id).await? {
            if !self.ask.made(&entry, counts) {
                let (id, kind) = (self.id, entries::stored_name(entry.kind).replace('_', " "));
                return Err(Error::Conflict(format!(
                    "the id {id:?} is taken by a {kind} of {} with other contents; use a new id",
                    entry.amount.max(-entry.amount)
                )));
            }
            return Ok(Moved { receipt: receipt(entry, true, position), funds: Vec::new() });
        }
        let terms = terms::of(&tx, self.tenant, account, self.ask).await?;
        let entry = self.write(&books, &terms).await?;
        let cause = if entry.kind == EntryKind::Credit { Cause::Credit } else { Cause::Correction }(self.id);
        let spender = terms.request.as_ref().map(|(key, admitted_at)| (key, *admitted_at));
        let funds =
            books.post(&[Posting { tenant: self.tenant, amount: terms.amount, cause, spender }]).await?;
        tx.commit().await?;
        let receipt = receipt(entry, false, position + terms.amount);
        Ok(Moved { receipt, funds: funds.into_values().collect() })
    }

    fn check(&self) -> Result<(), Error> {
        let bad_id = |id: &str| !(1..=MAX_ID_BYTES).contains(&id.len()) || id.contains(char::is_control);
        let bad_reason = |text: &str| text.chars().count() > MAX_REASON_CHARS || text.contains('\0');
        let fault = match (self.ask, self.reason) {
            _ if bad_id(self.id) => format!("id takes 1 to {MAX_ID_BYTES} bytes, and no control characters"),
            (Ask::Reversal(id), _) if bad_id(id) => {
                format!("credit_id takes 1 to {MAX_ID_BYTES} bytes, and no control characters")
            }
            (_, Some(reason)) if bad_reason(reason) => {
                format!("reason takes at most {MAX_REASON_CHARS} characters, and no NUL")
            }
            (Ask::Credit(amount) | Ask::Payout(Some(amount)) | Ask::WriteOff(Some(amount)), _)
                if amount <= Money::ZERO =>
            {
                "amount must be above zero".into()
            }
            (Ask::Resolution(_, tokens), _) if tokens.cached > tokens.prompt => {
                "cached_tokens are a part of prompt_tokens, and cannot exceed them".into()
            }
            (Ask::Credit(_), _) => return Ok(()),
            (_, Some(reason)) if !reason.trim().is_empty() => return Ok(()),
            _ => "a correction needs a reason".into(),
        };
        Err(Error::Invalid(fault))
    }

    async fn write(&self, books: &Books<'_>, terms: &Terms) -> Result<Entry, Error> {
        let (kind, action) = self.ask.kind_and_action();
        let entry = Entry {
            id: self.id.to_owned(),
            kind,
            amount: terms.amount,
            reason: self.reason.map(str::to_owned),
            request_id: self.ask.request(),
            credit_id: if let Ask::Reversal(id) = self.ask { Some(id.to_owned()) } else { None },
            created_at: books.now.timestamp(),
        };
        let (tenant, amount, counts) = (self.tenant.as_str(), Sql(terms.amount), self.ask.counts());
        let (key, admitted_at) = terms.request.as_ref().map(|(key, at)| (key.as_str(), Sql(*at))).unzip();
        let values: [&(dyn tokio_postgres::types::ToSql + Sync); 14] = [
            &tenant,
            &self.id,
            &amount,
            &self.reason,
            &books.batch,
            &entry.created_at,
            &entries::stored_name(kind),
            &entry.credit_id,
            &entry.request_id,
            &key,
            &admitted_at,
            &counts[0],
            &counts[1],
            &counts[2],
        ];
        match kind {
            EntryKind::Credit => books.tx.execute(INSERT_CREDIT, &values[..6]).await?,
            _ => books.tx.execute(INSERT_CORRECTION, &values).await?,
        };
        let mut detail = json!({
            "amount": entry.amount, "reason": entry.reason, "request_id": entry.request_id,
            "credit_id": entry.credit_id,
            "prompt_tokens": counts[0], "cached_tokens": counts[1], "completion_tokens": counts[2],
        });
        if let Some(fields) = detail.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        books.tx.execute(INSERT_AUDIT, &[&self.actor, &action, &self.id, &tenant, &detail]).await?;
        Ok(entry)
    }
}

impl Ask<'_> {
    fn kind_and_action(self) -> (EntryKind, &'static str) {
        match self {
            Self::Credit(_) => (EntryKind::Credit, "credit.create"),
            Self::Refund(_) => (EntryKind::Refund, "request.refund"),
            Self::Reversal(_) => (EntryKind::Reversal, "credit.reverse"),
            Self::Payout(_) => (EntryKind::Payout, "balance.pay_out"),
            Self::WriteOff(_) => (EntryKind::WriteOff, "arrears.write_off"),
            Self::Resolution(..) => (EntryKind::Resolution, "request.resolve"),
        }
    }

    fn request(self) -> Option<Uuid> {
        match self {
            Self::Refund(id) | Self::Resolution(id, _) => Some(id),
            _ => None,
        }
    }

    fn counts(self) -> Counts {
        let Self::Resolution(_, tokens) = self else { return [None; 3] };
        [tokens.prompt, tokens.cached, tokens.completion].map(|count| Some(count.into()))
    }

    /// Whether asking this is what made the entry. A retry may word its reason differently.
    fn made(self, entry: &Entry, counts: Counts) -> bool {
        (entry.kind, entry.request_id, counts) == (self.kind_and_action().0, self.request(), self.counts())
            && match self {
                Self::Credit(amount) | Self::WriteOff(Some(amount)) => entry.amount == amount,
                Self::Payout(Some(amount)) => entry.amount == -amount,
                Self::Reversal(id) => entry.credit_id.as_deref() == Some(id),
                Self::Refund(_) | Self::Resolution(..) | Self::Payout(None) | Self::WriteOff(None) => true,
            }
    }
}

fn receipt(entry: Entry, repeated: bool, position: Money) -> Receipt {
    Receipt { entry, repeated, balance: position.at_least_zero(), arrears: (-position).at_least_zero() }
}
