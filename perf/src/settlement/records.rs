//! Funded tenants, and records spread evenly over them, so that few of a batch share a balance.

use std::sync::Arc;

use rand::Rng;
use rand::seq::IndexedRandom;
use saltgate_control::db::{self, Target};
use saltgate_control::leadership::Candidate;
use saltgate_core::catalog::Endpoint;
use saltgate_core::ids::{KeyId, RequestId, RunId, TenantId};
use saltgate_core::money::{Money, Prices};
use saltgate_core::time::UnixMs;
use saltgate_core::usage::{Finish, Outcome, Record, Tokens};

/// One tenant in ten has a spend limit on its key.
const LIMITED_EVERY: u32 = 10;

pub async fn fund(url: &str, tenants: u32) -> anyhow::Result<()> {
    let term = Candidate::new(Target::parse(url)?).lead().await?;
    term.resign();
    term.released().await;
    let fill = format!(
        "INSERT INTO tenants (id) SELECT 'tenant-' || n FROM generate_series(0, {tenants} - 1) n;
         INSERT INTO key_spend SELECT 'tenant-' || n, 'key-' || n, 0
             FROM generate_series(0, {tenants} - 1, {LIMITED_EVERY}) n;
         INSERT INTO credits SELECT id, 'opening', 1000, NULL, 0, now() FROM tenants;
         UPDATE balances SET balance = 1000;
         ANALYZE"
    );
    Ok(db::connect(url).await?.batch_execute(&fill).await?)
}

pub struct Source {
    /// Each with whether its key has a limit.
    callers: Vec<(TenantId, KeyId, bool)>,
    prices: Prices,
    model: Arc<str>,
    tier: Arc<str>,
}

impl Source {
    pub fn new(tenants: u32) -> anyhow::Result<Self> {
        let caller =
            |n| Ok((format!("tenant-{n}").parse()?, format!("key-{n}").parse()?, n % LIMITED_EVERY == 0));
        Ok(Self {
            callers: (0..tenants).map(caller).collect::<anyhow::Result<_>>()?,
            prices: Prices::new("0.15".parse()?, "0.6".parse()?, "0.075".parse()?)?,
            model: "example-8b-instruct".into(),
            tier: "shared".into(),
        })
    }

    /// Requests that end `now`, having run for up to 10 s, and what they cost.
    pub fn batch(&self, records: usize, now: UnixMs) -> (Vec<Record>, Money) {
        let mut random = rand::rng();
        let record = |_| {
            let (tenant, key, key_limited) =
                self.callers.choose(&mut random).expect("there are tenants").clone();
            let (prompt, completion) = (random.random_range(10..4000), random.random_range(1..500));
            let duration_ms = random.random_range(100..10_000);
            let admitted_at = UnixMs(now.0 - i64::from(duration_ms));
            Record {
                request_id: RequestId::at(admitted_at),
                admitted_at,
                run: RunId(Default::default()),
                tenant,
                key,
                key_limited,
                model: self.model.clone(),
                tier: self.tier.clone(),
                endpoint: Endpoint::Chat,
                outcome: Outcome::Completed,
                tokens: Tokens { prompt, cached: random.random_range(0..prompt), completion },
                estimated: false,
                prices: self.prices,
                fanout: 1,
                max_tokens: 512,
                window_tokens: (prompt + completion).into(),
                degraded: false,
                ttft_ms: Some(80),
                streamed: Some(true),
                finish: Some(Finish::Stop),
                duration_ms,
            }
        };
        let records: Vec<_> = (0..records).map(record).collect();
        let cost = records.iter().map(Record::charge).sum();
        (records, cost)
    }
}
