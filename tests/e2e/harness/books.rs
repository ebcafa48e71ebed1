//! A stack's tenants, money and database.

use std::process::Command;

use saltgate_admin::{MAX_PAGE_ROWS, NewCredit, NewTenant, Usage, UsageQuery};
use saltgate_core::money::Money;
use serde_json::{Value, json};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::{Output, Stack, run, saltgate, wait_for};

/// A tenant, and one key of it.
#[derive(Clone, Default)]
pub struct Tenant {
    pub id: String,
    pub key: String,
    pub key_id: String,
    pub trust_group: String,
}

#[track_caller]
pub fn money(amount: &str) -> Money {
    amount.parse().unwrap()
}

impl Stack {
    /// A new tenant with this balance, which may be "0". No test meets a limit that `limits` leaves out.
    #[track_caller]
    pub fn tenant(&self, limits: Value, balance: &str) -> Tenant {
        let mut all =
            json!({"rpm": 1_000_000, "tpm": 1_000_000_000, "streams": 10_000, "monthly_budget": "1000000"});
        all.as_object_mut().unwrap().extend(limits.as_object().unwrap().clone());
        let id = format!("tenant-{:08x}", rand::random::<u32>());
        let new = NewTenant {
            id: id.clone(),
            limits: serde_json::from_value(all).unwrap(),
            ..NewTenant::default()
        };
        self.admin().create_tenant(&new).unwrap();
        let tenant = Tenant { id, ..Tenant::default() };
        if money(balance) != Money::ZERO {
            self.credit(&tenant, balance);
        }
        self.key(&tenant, json!({}))
    }

    /// The same tenant with another key. `fields` is the body of `POST /tenants/{id}/keys`.
    #[track_caller]
    pub fn key(&self, tenant: &Tenant, fields: Value) -> Tenant {
        let issued =
            self.admin().create_key(&tenant.id, &serde_json::from_value(fields).unwrap()).unwrap().value;
        Tenant {
            id: tenant.id.clone(),
            key: issued.key.0,
            key_id: issued.info.id,
            trust_group: issued.info.trust_group,
        }
    }

    #[track_caller]
    pub fn credit(&self, tenant: &Tenant, amount: &str) {
        let id = format!("credit-{:08x}", rand::random::<u32>());
        self.admin().credit(&tenant.id, &NewCredit { id, amount: money(amount), reason: None }).unwrap();
    }

    /// Less any arrears.
    #[track_caller]
    pub fn balance(&self, tenant: &Tenant) -> Money {
        let tenant = self.admin().tenant(&tenant.id).unwrap();
        tenant.balance - tenant.arrears
    }

    /// All that is in the journal for the tenant now.
    #[track_caller]
    pub fn usage(&self, tenant: &Tenant) -> Vec<Usage> {
        let mut query = UsageQuery {
            tenant: Some(tenant.id.clone()),
            limit: Some(MAX_PAGE_ROWS),
            ..UsageQuery::default()
        };
        let mut rows = Vec::new();
        loop {
            let page = self.admin().usage(&query).unwrap();
            rows.extend(page.data);
            query.after = page.next;
            if query.after.is_none() {
                return rows;
            }
        }
    }

    /// Waits until the tenant has at least this many rows.
    #[track_caller]
    pub fn bills(&self, tenant: &Tenant, rows: usize) -> Vec<Usage> {
        wait_for(&format!("{rows} usage rows"), || {
            Some(self.usage(tenant)).filter(|usage| usage.len() >= rows)
        })
    }

    /// Waits for the row of one request.
    #[track_caller]
    pub fn bill(&self, request_id: &str) -> Usage {
        let query = UsageQuery { request_id: Some(request_id.parse().unwrap()), ..UsageQuery::default() };
        wait_for(&format!("the bill of {request_id}"), || self.admin().usage(&query).ok()?.data.pop())
    }

    pub fn database_url(&self) -> String {
        self.cluster.url()
    }

    /// Runs statements as the database's superuser. Each value comes as text, and null as "".
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<Vec<String>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let messages = runtime.block_on(async {
            let (client, connection) = tokio_postgres::connect(&self.database_url(), NoTls).await?;
            tokio::spawn(connection);
            client.simple_query(statements).await
        });
        let texts = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect())
            }
            _ => None,
        };
        messages.unwrap().into_iter().filter_map(texts).collect()
    }

    /// The whole database, as `pg_dump` writes it.
    pub fn dump(&self) -> String {
        let mut command = Command::new(self.cluster.programs().join("pg_dump"));
        command.arg(self.database_url());
        run(command).ok()
    }

    /// Runs `saltgate audit`. Its `.ok()` asserts that the books balance.
    pub fn audit(&self) -> Output {
        run(saltgate(&["audit", "--database-url", &self.database_url()]))
    }
}
