//! Checks the books from their rows alone.
//!
//! It shares no logic with settlement: each check is one SQL query, in `audit/`, that does its own
//! arithmetic and returns a sentence for each row that is wrong.

use serde::Serialize;

use crate::db::{self, Client};

/// Of each check's faults, this many are described.
const MAX_FINDINGS: usize = 20;
/// The views that every check may read.
const VIEWS: &str = include_str!("audit/views.sql");

macro_rules! check {
    ($name:literal, $claim:literal) => {
        ($name, $claim, include_str!(concat!("audit/", $name, ".sql")))
    };
}

const CHECKS: [(&str, &str, &str); 8] = [
    check!("balances", "each balance equals its credits and corrections, less its charges"),
    check!("charges", "each charge equals its tokens at its stamped prices"),
    check!("requests", "no request is charged twice"),
    check!("arrears", "arrears add up, and each change has its cause"),
    check!("rollups", "rollups equal the journal's sums"),
    check!("corrections", "each correction equals what it corrects"),
    check!("spend", "monthly and per-key spend equal the charges"),
    check!("log", "each credit and correction is in the audit log"),
];

#[derive(Debug, Serialize)]
pub struct Report {
    pub balanced: bool,
    pub totals: Totals,
    pub checks: Vec<Check>,
}

/// Amounts are text as Postgres prints it, since a corrupt one need not be an amount.
#[derive(Debug, Serialize)]
pub struct Totals {
    pub tenants: i64,
    pub requests: i64,
    /// They await a resolution, which is no fault of the books.
    pub quarantined_requests: i64,
    pub credits: String,
    pub corrections: String,
    pub charges: String,
    pub balances: String,
    pub arrears: String,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub claim: &'static str,
    pub faults: i64,
    /// The first few of the faults.
    pub findings: Vec<String>,
}

/// Reads one instant of the database and writes nothing, so it may run under traffic.
pub async fn run(db: &Client) -> Result<Report, db::Error> {
    db::check_schema(db).await?;
    // The lock keeps retention from dropping a month, which would vanish from the snapshot too.
    db.batch_execute(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE journal IN ACCESS SHARE MODE;
         SET LOCAL TimeZone = 'UTC'; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'",
    )
    .await?;
    let totals = totals(db).await?;
    db.batch_execute("SAVEPOINT checks").await?;
    let mut checks = Vec::new();
    for (name, claim, query) in CHECKS {
        let (faults, findings) = faults(db, query).await?;
        checks.push(Check { name, claim, faults, findings });
    }
    db.batch_execute("ROLLBACK").await?;
    Ok(Report { balanced: checks.iter().all(|check| check.faults == 0), totals, checks })
}

async fn totals(db: &Client) -> Result<Totals, db::Error> {
    let row = db.query_one(&format!("{VIEWS} {}", include_str!("audit/totals.sql")), &[]).await?;
    Ok(Totals {
        tenants: row.try_get("tenants")?,
        requests: row.try_get("requests")?,
        quarantined_requests: row.try_get("quarantined_requests")?,
        credits: row.try_get("credits")?,
        corrections: row.try_get("corrections")?,
        charges: row.try_get("charges")?,
        balances: row.try_get("balances")?,
        arrears: row.try_get("arrears")?,
    })
}

async fn faults(db: &Client, query: &str) -> Result<(i64, Vec<String>), db::Error> {
    let select = format!(
        "{VIEWS} SELECT finding, count(*) OVER () FROM ({query}) AS faults (finding) ORDER BY 1 LIMIT {MAX_FINDINGS}"
    );
    match db.query(&select, &[]).await.map_err(db::Error::from) {
        Ok(rows) => {
            let count = rows.first().map(|row| row.try_get(1)).transpose()?.unwrap_or(0);
            Ok((count, rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?))
        }
        Err(error) if error.is_about_a_value() => {
            db.batch_execute("ROLLBACK TO checks").await?;
            Ok((1, vec![format!("a row cannot be read ({error})")]))
        }
        Err(error) => Err(error),
    }
}
