//! Changes that wait for a second operator.

use saltgate_admin::{Page, Proposal, ProposalQuery, ProposalState, ROOT_OPERATOR, Role, file::Plan, word};
use serde_json::json;
use tokio_postgres::{Row, types::Json};

use super::{Operation, Prepared};
use crate::{
    config::Policy,
    db::Client,
    registry::{Edit, Error, Paging, Result, operators, read_word},
};

const MAX_PENDING: i64 = 100;
/// With each one's state as it now is.
const CURRENT: &str = "
    (SELECT id, proposer, proposed_at, operation, changes, overrides, decider, decided_at,
            CASE WHEN state = 'pending' AND proposed_at < now() - interval '7 days' THEN 'expired' ELSE state END AS state
     FROM proposals) AS proposals";

fn read(row: &Row) -> Result<Proposal> {
    Ok(Proposal {
        id: row.try_get("id")?,
        state: read_word(row, "state")?,
        proposer: row.try_get("proposer")?,
        proposed_at: row.try_get("proposed_at")?,
        changes: row.try_get::<_, Json<_>>("changes")?.0,
        overrides: row.try_get("overrides")?,
        decider: row.try_get("decider")?,
        decided_at: row.try_get("decided_at")?,
    })
}

async fn row(db: &Client, id: i64) -> Result<Row> {
    let row = db.query_opt(&format!("SELECT * FROM {CURRENT} WHERE id = $1"), &[&id]).await?;
    row.ok_or_else(|| Error::NotFound("proposal", id.to_string()))
}

pub async fn get(db: &Client, id: i64) -> Result<Proposal> {
    read(&row(db, id).await?)
}

pub async fn operation(db: &Client, id: i64) -> Result<Operation> {
    Ok(row(db, id).await?.try_get::<_, Json<_>>("operation")?.0)
}

pub async fn list(db: &Client, query: ProposalQuery) -> Result<Page<Proposal>> {
    let (paging, state) = (Paging::new(query.limit, query.after)?, query.state.as_ref().map(word));
    let select = format!(
        "SELECT * FROM {CURRENT} WHERE ($1::text IS NULL OR state = $1) AND id > $2 ORDER BY id LIMIT $3"
    );
    let rows =
        db.query(&select, &[&state, &paging.after::<i64>()?.unwrap_or_default(), &paging.fetch()]).await?;
    Ok(paging
        .page(rows.iter().map(read).collect::<Result<_>>()?, |proposal: &Proposal| proposal.id.to_string()))
}

/// Anyone may hold the admin token beside a token of their own, so it takes neither side of an approval.
fn check_named(name: &str) -> Result<()> {
    let rule = "this change needs two named operators, and the admin token is nobody's: use an \
                operator's own token (see docs/approvals.md), or set control.single_operator";
    (name != ROOT_OPERATOR).then_some(()).ok_or_else(|| Error::Forbidden(rule.into()))
}

/// Returns its id. A repeat gets the id of the first.
pub async fn file(edit: &Edit, operation: &Operation, plan: &Plan) -> Result<i64> {
    check_named(&edit.actor)?;
    let own = format!(
        "SELECT count(*), min(id) FILTER (WHERE operation = $2 AND changes = $3) FROM {CURRENT} WHERE state = 'pending' AND proposer = $1"
    );
    let (operation, changes) = (Json(operation), Json(&plan.changes));
    let own = edit.db.query_one(&own, &[&edit.actor, &operation, &changes]).await?;
    if let Some(id) = own.try_get(1)? {
        return Ok(id);
    } else if own.try_get::<_, i64>(0)? >= MAX_PENDING {
        return Err(Error::TooOften(format!("an operator has at most {MAX_PENDING} pending proposals")));
    }
    let insert = "INSERT INTO proposals (proposer, operation, changes, overrides) VALUES ($1, $2, $3, $4) RETURNING id";
    let id: i64 =
        edit.db.query_one(insert, &[&edit.actor, &operation, &changes, &plan.overrides]).await?.try_get(0)?;
    edit.audit("proposal.create", None, &id.to_string(), &json!({"changes": plan.changes})).await?;
    Ok(id)
}

/// Makes the change in the proposer's name, if it is still the very change that was proposed.
pub async fn approve(
    edit: &mut Edit,
    (id, role): (i64, Role),
    operation: &Operation,
    prepared: &Prepared,
    policy: Policy,
) -> Result<Proposal> {
    let (proposal, approver) = (pending(&edit.db, id).await?, edit.actor.clone());
    check_named(&approver)?;
    if approver == proposal.proposer {
        return Err(Error::Forbidden(format!("proposal {id} is your own; another operator must approve it")));
    } else if role < Role::Approver && !(operation.is_about_operators() && is_alone(edit, &proposal).await?) {
        return Err(Error::Forbidden(format!(
            "this needs the role approver, and {approver:?} has {}",
            word(&role)
        )));
    } else if operators::get_active(&edit.db, &proposal.proposer).await?.role < operation.role() {
        return Err(Error::Conflict(format!(
            "{:?} no longer has the role for this change",
            proposal.proposer
        )));
    }
    decide(edit, id, ProposalState::Approved, "proposal.approve").await?;
    (edit.actor, edit.approver) = (proposal.proposer, Some(approver));
    let plan = operation.perform(edit, prepared, policy).await?;
    if (plan.changes, plan.overrides) != (proposal.changes, proposal.overrides) {
        return Err(Error::Conflict(format!(
            "the registry has changed since proposal {id}, which would now do something else; reject it, and propose again"
        )));
    }
    get(&edit.db, id).await
}

/// Whether its proposer is the only approver, who could then never get a second.
async fn is_alone(edit: &Edit, proposal: &Proposal) -> Result<bool> {
    let others =
        operators::select(&edit.db, "WHERE removed_at IS NULL AND name <> $1", &[&proposal.proposer]).await?;
    Ok(others.iter().all(|other| other.role < Role::Approver))
}

pub async fn reject(edit: &Edit, id: i64, role: Role) -> Result<Proposal> {
    if pending(&edit.db, id).await?.proposer != edit.actor && role < Role::Approver {
        return Err(Error::Forbidden("only its proposer or an approver may reject a proposal".into()));
    }
    decide(edit, id, ProposalState::Rejected, "proposal.reject").await?;
    get(&edit.db, id).await
}

async fn pending(db: &Client, id: i64) -> Result<Proposal> {
    match get(db, id).await? {
        proposal if proposal.state == ProposalState::Pending => Ok(proposal),
        proposal => Err(Error::Conflict(format!("proposal {id} is {}", word(&proposal.state)))),
    }
}

async fn decide(edit: &Edit, id: i64, state: ProposalState, action: &str) -> Result<()> {
    let update = "UPDATE proposals SET state = $2, decider = $3, decided_at = now() WHERE id = $1";
    edit.db.execute(update, &[&id, &word(&state), &edit.actor]).await?;
    edit.audit(action, None, &id.to_string(), &json!({})).await
}
