//! The canary's table: which engines it is to try, and what it has found on each.

use jiff::Timestamp;
use saltgate_admin::{Canary, Timing};
use saltgate_core::{
    catalog::Endpoint,
    ids::PoolId,
    isolation::{TIMING_ALPHA, TIMING_WINDOW, Trial, Verdict, chance_of},
};
use tokio_postgres::{Row, types::Json};

use crate::{
    db::{Client, Sql},
    registry::{Result, read_word},
};

/// Of the engines `e`: those that could get a tenant's request, but for a leak, and that have a prefix cache.
const IN_USE: &str = "NOT e.draining AND EXISTS (
    SELECT FROM models m, pools p WHERE p.id = e.pool AND p.class = 'generation'
        AND (m.pool = p.id OR m.name = ANY(p.models)) AND m.state <> 'retired')";

/// Nothing is stored for an engine that has been removed meanwhile.
const STORE: &str = "
    INSERT INTO canaries AS c
    SELECT pool, url, $3, now(), $4, $5, $6, $7, ($5 = 'isolated')::int, ($5 = 'leak')::int, ($5 = 'blind')::int, $8
    FROM engines WHERE pool = $1 AND url = $2 FOR KEY SHARE
    ON CONFLICT (pool, url, endpoint) DO UPDATE SET
        at = now(), proxy = $4, verdict = $5, problem = $6, trial = $7, isolated = c.isolated + excluded.isolated,
        leaks = c.leaks + excluded.leaks, blind = c.blind + excluded.blind, faster = ($8 || c.faster)[:$9]";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub pool: PoolId,
    pub url: String,
}

pub async fn targets(db: &Client) -> Result<Vec<Target>> {
    let rows = db
        .query(&format!("SELECT pool, url FROM engines e WHERE leaked_at IS NULL AND {IN_USE}"), &[])
        .await?;
    rows.iter().map(|row| Ok(Target { pool: row.try_get::<_, Sql<_>>(0)?.0, url: row.try_get(1)? })).collect()
}

/// Those that the engine is known to serve. Every engine serves completions.
pub async fn endpoints(db: &Client, target: &Target) -> Result<Vec<Endpoint>> {
    let select = "SELECT endpoint FROM canaries WHERE pool = $1 AND url = $2 UNION SELECT 'completions'";
    db.query(select, &[&target.pool.as_str(), &target.url])
        .await?
        .iter()
        .map(|row| read_word(row, "endpoint"))
        .collect()
}

pub async fn store(
    db: &Client,
    Target { pool, url }: &Target,
    endpoint: Endpoint,
    proxy: Option<&str>,
    trial: &std::result::Result<Trial, String>,
) -> Result<Verdict> {
    let (verdict, problem, trial) =
        (trial.as_ref().map_or(Verdict::Blind, Trial::verdict), trial.as_ref().err(), trial.as_ref().ok());
    let faster = Vec::from_iter(trial.filter(|_| verdict == Verdict::Isolated).map(Trial::across_was_faster));
    let (pool, endpoint, window) = (pool.as_str(), endpoint.as_str(), TIMING_WINDOW as i32);
    db.execute(
        STORE,
        &[&pool, url, &endpoint, &proxy, &verdict.as_str(), &problem, &trial.map(Json), &faster, &window],
    )
    .await?;
    Ok(verdict)
}

/// A trial from before `fresh_since` vouches for nothing.
pub async fn read(db: &Client, fresh_since: Timestamp) -> Result<Vec<Canary>> {
    let select = format!(
        "SELECT * FROM engines e LEFT JOIN canaries USING (pool, url) WHERE leaked_at IS NOT NULL OR {IN_USE} ORDER BY pool, url, endpoint"
    );
    db.query(&select, &[]).await?.iter().map(|row| canary(row, fresh_since)).collect()
}

fn canary(row: &Row, fresh_since: Timestamp) -> Result<Canary> {
    let count = |column| row.try_get::<_, Option<i64>>(column).map(|count| count.unwrap_or(0).unsigned_abs());
    let (at, faster): (Option<Timestamp>, Option<Vec<bool>>) = (row.try_get("at")?, row.try_get("faster")?);
    let blind = |problem: &str| (Verdict::Blind, Some(problem.to_owned()));
    let (verdict, problem) = match at {
        _ if row.try_get::<_, Option<Timestamp>>("leaked_at")?.is_some() => (Verdict::Leak, None),
        None => blind("the canary has yet to reach it"),
        Some(at) if at < fresh_since => blind("its last trial is too old"),
        Some(_) => match read_word(row, "verdict")? {
            Verdict::Leak => blind("it was readmitted, and has had no trial since"),
            verdict => (verdict, row.try_get("problem")?),
        },
    };
    let faster = faster.unwrap_or_default();
    let chance = chance_of(&faster);
    Ok(Canary {
        pool: row.try_get("pool")?,
        engine: row.try_get("url")?,
        endpoint: row.try_get("endpoint")?,
        verdict,
        problem,
        at,
        proxy: row.try_get("proxy")?,
        trial: row.try_get::<_, Option<Json<_>>>("trial")?.map(|trial| trial.0),
        isolated: count("isolated")?,
        leaks: count("leaks")?,
        blind: count("blind")?,
        timing: Timing {
            trials: faster.len() as u32,
            faster: faster.iter().filter(|&&faster| faster).count() as u32,
            chance,
            suspect: chance < TIMING_ALPHA,
        },
    })
}
