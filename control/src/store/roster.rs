//! The runs of proxies that a new leader must hear from, and each one's last checkpoint.

use saltgate_core::{
    ids::{ProxyId, RunId},
    time::UnixMs,
    usage::Record,
};
use serde::{Deserialize, Serialize};

use super::books::Books;
pub use crate::grants::Member;
use crate::{
    db::{Error, Sql},
    grants::Funds,
    journal::{self, Origin},
    leadership::Term,
};

/// A checkpoint as stored. The tag is the format's version.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Checkpoint<T> {
    V1(T),
}

/// In the order of joining.
pub async fn list(term: &Term) -> Result<Vec<Member>, Error> {
    let all = "SELECT run, proxy, name, master_fingerprint, lapsed_at FROM roster ORDER BY joined_at, run";
    let rows = term.read().await?.query(all, &[]).await?;
    let members = rows.iter().map(|row| {
        Ok(Member {
            run: RunId(row.try_get(0)?),
            proxy: ProxyId(row.try_get(1)?),
            name: row.try_get(2)?,
            master_fingerprint: row.try_get(3)?,
            lapsed_at: row.try_get::<_, Option<Sql<UnixMs>>>(4)?.map(|at| at.0),
        })
    });
    members.collect()
}

/// Adds the run, or marks it as no longer lapsed.
pub async fn join(term: &Term, member: &Member) -> Result<(), Error> {
    let upsert = "INSERT INTO roster (run, proxy, name, master_fingerprint) VALUES ($1, $2, $3, $4)
                  ON CONFLICT (run) DO UPDATE SET name = $3, master_fingerprint = $4, lapsed_at = NULL";
    // Postgres takes no NUL in text, and no proxy's greeting may end the term.
    let [name, fingerprint] = [&member.name, &member.master_fingerprint].map(|text| text.replace('\0', ""));
    let tx = term.write().await?;
    tx.execute(upsert, &[&member.run.0, &member.proxy.0, &name, &fingerprint]).await?;
    tx.commit().await
}

/// Replaces what the run's open requests will be charged if it dies.
pub async fn save_checkpoint(term: &Term, run: RunId, open: &[Record]) -> Result<(), Error> {
    let json = serde_json::to_string(&Checkpoint::V1(open)).expect("records have only string keys");
    let tx = term.write().await?;
    let save = tx.prepare_cached("UPDATE roster SET checkpoint = $2 WHERE run = $1").await?;
    tx.execute(&save, &[&run.0, &json]).await?;
    tx.commit().await
}

/// Settles and clears the run's checkpoint, and marks the run as lapsed.
pub async fn sweep(term: &Term, run: RunId) -> Result<Vec<Funds>, Error> {
    let tx = term.write().await?;
    let books = Books::open(&tx).await?;
    let row = tx.query_opt("SELECT checkpoint FROM roster WHERE run = $1 FOR UPDATE", &[&run.0]).await?;
    let json: Option<&str> = row.as_ref().map(|row| row.try_get(0)).transpose()?.flatten();
    let open: Vec<Record> = match json.map(serde_json::from_str) {
        None => Vec::new(),
        Some(Ok(Checkpoint::V1(open))) => open,
        // Failing would fail in every term, and stop all settlement for the sake of one checkpoint.
        Some(Err(error)) => {
            tracing::error!(%run, %error, "a checkpoint cannot be read, so its open requests go uncharged");
            Vec::new()
        }
    };
    let settled = journal::enter(&books, &open, Origin::Sweep).await?;
    let lapse = "UPDATE roster SET checkpoint = NULL, lapsed_at = coalesce(lapsed_at, $2) WHERE run = $1";
    tx.execute(lapse, &[&run.0, &Sql(books.now)]).await?;
    tx.commit().await?;
    Ok(settled.report(term))
}

/// Forgets the run, and its checkpoint with it.
pub async fn remove(term: &Term, run: RunId) -> Result<(), Error> {
    let tx = term.write().await?;
    tx.execute("DELETE FROM roster WHERE run = $1", &[&run.0]).await?;
    tx.commit().await
}
