//! Holds the journal to what the benchmark's clients saw.

use anyhow::ensure;
use saltgate_admin::{Client, MAX_PAGE_ROWS, Usage, UsageQuery, UsageState};
use saltgate_core::money::Money;
use saltgate_core::usage::Outcome;
use saltgate_loadgen::Tokens;

use super::Gateway;
use crate::client::runtime;
use crate::traffic::Served;

/// Input, output and cached, per million tokens. `cost` has the same, per token.
pub const PRICES: &str = "1,2,0.5";

fn cost(Tokens { prompt, cached, completion }: Tokens) -> Money {
    Money::from_picos(((prompt - cached) * 1_000_000 + completion * 2_000_000 + cached * 500_000).into())
}

impl Gateway {
    pub fn journal_rows(&self) -> anyhow::Result<i64> {
        runtime()?.block_on(async {
            let client = saltgate_control::db::connect(self.database_url()).await?;
            Ok(client.query_one("SELECT count(*) FROM journal", &[]).await?.try_get(0)?)
        })
    }

    /// Waits for settlement, then checks that it charged for exactly what was served.
    pub fn check_billed(&mut self, served: Served) -> anyhow::Result<()> {
        let admin = &self.admin;
        let rows = self.up.wait_for("every request to be billed", || {
            Ok(Some(journal(admin)?).filter(|rows| rows.len() as u64 >= served.requests))
        })?;
        let (mut billed, mut charged) = (Served::default(), Money::ZERO);
        for row in rows {
            let is_settled = row.state == UsageState::Settled && row.outcome == Outcome::Completed;
            ensure!(
                is_settled && !row.estimated && !row.degraded,
                "a request was not billed as usual: {row:?}"
            );
            let (prompt, cached, completion) = (row.prompt_tokens, row.cached_tokens, row.completion_tokens);
            billed.add(1, Tokens { prompt, cached, completion });
            charged += row.cost;
        }
        ensure!(billed == served, "the clients saw {served:?}, but the journal holds {billed:?}");
        let due = cost(served.tokens);
        ensure!(charged == due, "the requests should have cost {due}, but were charged {charged}");
        Ok(())
    }
}

fn journal(admin: &Client) -> anyhow::Result<Vec<Usage>> {
    let (mut rows, mut query) =
        (Vec::new(), UsageQuery { limit: Some(MAX_PAGE_ROWS), ..UsageQuery::default() });
    loop {
        let page = admin.usage(&query)?;
        rows.extend(page.data);
        query.after = page.next;
        if query.after.is_none() {
            return Ok(rows);
        }
    }
}
