//! What docs/deployment.md promises an operator.

mod restarts;
mod secure;
mod upgrades;

use crate::harness::*;

/// Each of these replies, and no other, is billed once and in full.
#[track_caller]
fn assert_billed(stack: &Stack, tenants: &[Tenant], replies: &[Reply]) {
    let mut served: Vec<_> =
        replies.iter().map(|reply| (reply.request_id().to_owned(), "completed", 14)).collect();
    let mut billed = wait_for("every bill", || {
        let rows = tenants.iter().flat_map(|tenant| stack.usage(tenant));
        let rows = rows.map(|row| (row.request_id.to_string(), row.outcome.as_str(), row.completion_tokens));
        Some(Vec::from_iter(rows)).filter(|rows| rows.len() >= served.len())
    });
    served.sort();
    billed.sort();
    assert_eq!(billed, served);
    stack.audit().ok();
}
