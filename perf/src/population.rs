//! Funded tenants and their keys, written straight to the database. The admin API would commit each
//! on its own, and take longer than all the rest of the benchmark.

use saltgate_control::db;
use saltgate_core::key::{API_KEY_PREFIX, KeyHash, generate_secret};
use secrecy::ExposeSecret;

use crate::client::runtime;

const TENANTS: &str = "INSERT INTO tenants (id) SELECT DISTINCT unnest($1::text[])";
const TRUST_GROUPS: &str =
    "INSERT INTO trust_groups (id, tenant) SELECT * FROM unnest($1::text[], $2::text[])";
const KEYS: &str = "
    INSERT INTO keys (id, trust_group, tenant, hash)
    SELECT id, id, tenant, hash FROM unnest($1::text[], $2::text[], $3::bytea[]) AS new (id, tenant, hash)";
const CREDITS: &str = "
    WITH batch AS (UPDATE ledger SET batch = batch + 1 RETURNING batch),
    funded AS (
        UPDATE balances SET balance = 100, version = batch FROM batch
        WHERE tenant LIKE 'tenant-%' RETURNING tenant, balance, version)
    INSERT INTO credits (tenant, id, amount, batch, created_at)
    SELECT tenant, 'opening', balance, version, now() FROM funded";

/// One key of each tenant.
pub struct Population {
    pub active_keys: Vec<String>,
    pub cold_keys: Vec<String>,
}

impl Population {
    pub fn insert(database_url: &str, active: usize, keys_each: usize, cold: usize) -> anyhow::Result<Self> {
        let (mut ids, mut tenants, mut hashes, mut kept) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for tenant in 0..active + cold {
            let keys = if tenant < active { keys_each } else { 1 };
            for key in 0..keys {
                let secret = generate_secret(API_KEY_PREFIX);
                ids.push(format!("key-{tenant}-{key}"));
                tenants.push(format!("tenant-{tenant}"));
                hashes.push(KeyHash::of(secret.expose_secret()).0.to_vec());
                if key == 0 {
                    kept.push(secret.expose_secret().to_owned());
                }
            }
        }
        runtime()?.block_on(async {
            let mut client = db::connect(database_url).await?;
            let transaction = client.transaction().await?;
            transaction.execute(TENANTS, &[&tenants]).await?;
            transaction.execute(TRUST_GROUPS, &[&ids, &tenants]).await?;
            transaction.execute(KEYS, &[&ids, &tenants, &hashes]).await?;
            transaction.execute(CREDITS, &[]).await?;
            transaction.commit().await?;
            anyhow::Ok(client.batch_execute("ANALYZE").await?)
        })?;
        Ok(Self { cold_keys: kept.split_off(active), active_keys: kept })
    }
}
