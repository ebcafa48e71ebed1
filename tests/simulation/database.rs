//! A model of what control keeps in Postgres. The real journal has tests of its own.

use std::collections::BTreeMap;

use saltgate_control::grants::{Funds, KeySpend, Member};
use saltgate_core::{
    catalog::{Item, Key, Limits, Tenant},
    ids::{KeyId, RequestId, RunId, TenantId},
    key::KeyHash,
    money::Money,
    time::{Minute, UnixMs},
    usage::{Outcome, Record},
};

pub const TENANTS: [&str; 2] = ["north", "south"];

pub fn tenant_id(tenant: usize) -> TenantId {
    TENANTS[tenant].parse().unwrap()
}

pub fn key_id(tenant: usize, limited: bool) -> KeyId {
    format!("{}-{}", TENANTS[tenant], if limited { "limited" } else { "open" }).parse().unwrap()
}

/// All that the operator sets for a tenant.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub rpm: u64,
    pub tpm: u64,
    pub streams: u64,
    pub budget: Money,
    pub key_limit: Money,
    /// Less what has been paid out.
    pub credits: Money,
}

impl Terms {
    pub fn limits(&self) -> Limits {
        let Self { rpm, tpm, streams, budget, .. } = *self;
        Limits { rpm, tpm, streams, monthly_budget: budget, max_context_tokens: u32::MAX, max_n: u32::MAX }
    }
}

#[derive(Default)]
pub struct Database {
    pub epoch: u64,
    pub terms: Vec<Terms>,
    pub journal: BTreeMap<RequestId, Record>,
    pub roster: BTreeMap<RunId, (Member, Vec<Record>)>,
    version: u64,
}

impl Database {
    pub fn items(&self, tenant: usize) -> Vec<Item> {
        let (id, terms, key) = (tenant_id(tenant), &self.terms[tenant], key_id(tenant, true));
        let key = Key {
            more_scopes: Vec::new(),
            hash: KeyHash([tenant as u8; 32]),
            tenant: id.clone(),
            trust_group: key.as_str().parse().unwrap(),
            id: key,
            generation: 1,
            scopes: Vec::new(),
            expires_at: None,
            spend_limit: Some(terms.key_limit),
        };
        vec![Item::Tenant(Tenant::new(id, terms.limits())), Item::Key(key)]
    }

    fn rows(&self, tenant: usize) -> impl Iterator<Item = &Record> + Clone {
        self.journal.values().filter(move |row| row.tenant.as_str() == TENANTS[tenant])
    }

    pub fn funds(&mut self, tenant: usize) -> Funds {
        self.version += 1;
        let month = self.rows(tenant).map(|row| row.admitted_at).max().unwrap_or(UnixMs(0)).month();
        let month_start = month.0.to_zoned(jiff::tz::TimeZone::UTC).unwrap().timestamp().into();
        let [mut spent, mut month_spent, mut key_spent] = [Money::ZERO; 3];
        for row in self.rows(tenant) {
            let charge = row.charge();
            spent += charge;
            month_spent += if row.admitted_at >= month_start { charge } else { Money::ZERO };
            key_spent += if row.key_limited { charge } else { Money::ZERO };
        }
        let (balance, keys) = (
            self.terms[tenant].credits - spent,
            vec![(key_id(tenant, true), KeySpend { spent: key_spent, until: None })],
        );
        Funds { tenant: tenant_id(tenant), version: self.version, balance, month, month_spent, keys }
    }

    /// Returns which situation this was, if it was no ordinary one.
    pub fn settle(&mut self, record: &Record) -> Option<&'static str> {
        let died = record.outcome == Outcome::ProxyDied;
        let situation = match self.journal.get(&record.request_id) {
            None => died.then_some("charged from a checkpoint"),
            Some(row) if row.outcome == Outcome::ProxyDied && (!died || record.charge() > row.charge()) => {
                Some("checkpoint corrected")
            }
            Some(row) => {
                assert!(died || row == record, "two final records of one request: {row:?} and {record:?}");
                return Some("record repeated");
            }
        };
        self.journal.insert(record.request_id, record.clone());
        situation
    }

    pub fn minute(&self, minute: Minute, but: &[RunId]) -> Vec<(TenantId, RunId, u64, u64)> {
        let mut used = BTreeMap::<_, (u64, u64)>::new();
        for row in
            self.journal.values().filter(|row| row.admitted_at.minute() == minute && !but.contains(&row.run))
        {
            let (requests, tokens) = used.entry((row.tenant.clone(), row.run)).or_default();
            (*requests, *tokens) = (*requests + 1, *tokens + row.window_tokens);
        }
        used.into_iter().map(|((tenant, run), (requests, tokens))| (tenant, run, requests, tokens)).collect()
    }
}
