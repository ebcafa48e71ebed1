//! Moves an alias from one model to another, and back. Proxies get both models in one change.

use std::collections::HashSet;

use saltgate_admin::Model;
use serde_json::json;

use super::{Edit, Error, Result, models};

pub(super) async fn give(edit: &mut Edit, alias: &str, name: &str) -> Result<()> {
    let take = "UPDATE models SET aliases = array_remove(aliases, $1) WHERE $1 = ANY(aliases) AND name <> $2 RETURNING name";
    if let Some(holder) = edit.db.query_opt(take, &[&alias, &name]).await? {
        models::announce(edit, holder.try_get(0)?).await?;
    }
    let mut model = models::get(&edit.db, name).await?;
    if !model.aliases.iter().any(|own| own == alias) {
        model.aliases.push(alias.to_owned());
    }
    models::write(edit, model, None).await
}

/// For a move that has just been made. It may not leave the alias's clients without an engine.
pub async fn accept_move(
    edit: &Edit,
    alias: &str,
    [from, to]: [&Model; 2],
    ready_pools: &HashSet<String>,
) -> Result<()> {
    check_move(edit, alias, [from, to], ready_pools)?;
    let upsert = "INSERT INTO alias_moves SELECT $1, name, $3, $4 FROM models WHERE name = $2
                  ON CONFLICT (alias) DO UPDATE SET from_model = $2, to_model = $3, at = $4";
    edit.db.execute(upsert, &[&alias, &from.name, &to.name, &edit.timestamp()]).await?;
    Ok(())
}

/// Undoes the alias's last move, once. Returns the model that has it again.
pub async fn roll_back(edit: &mut Edit, alias: &str, ready_pools: &HashSet<String>) -> Result<Model> {
    let forget =
        "DELETE FROM alias_moves USING models WHERE alias = $1 AND name = to_model AND $1 = ANY(aliases)
                  RETURNING from_model, to_model, at";
    let last = edit.db.query_opt(forget, &[&alias]).await?;
    let last = last.ok_or_else(|| Error::Conflict(format!("the alias {alias:?} has no move to undo")))?;
    let (back, current): (&str, &str) = (last.try_get(0)?, last.try_get(1)?);
    let model = models::get(&edit.db, back).await?;
    if !takes_traffic(&model, edit) {
        return Err(Error::Conflict(format!("{alias:?} came from {back:?}, which is no longer served")));
    }
    let (holder, moved_at) = (models::get(&edit.db, current).await?, last.try_get(2)?);
    if [&holder, &model].iter().any(|own| own.prices_at(moved_at) != own.prices_at(edit.timestamp())) {
        return Err(Error::Conflict(format!(
            "a price has changed since {alias:?} moved, so going back is a new change: `saltgate model promote {back} --alias {alias}`"
        )));
    }
    check_move(edit, alias, [&holder, &model], ready_pools)?;
    give(edit, alias, back).await?;
    edit.audit("alias.rollback", None, alias, &json!({"from": current, "to": back})).await?;
    models::announce(edit, back).await
}

fn check_move(
    edit: &Edit,
    alias: &str,
    [from, to]: [&Model; 2],
    ready_pools: &HashSet<String>,
) -> Result<()> {
    let would_serve = |model: &Model| takes_traffic(model, edit) && ready_pools.contains(&model.pool);
    if would_serve(from) && !would_serve(to) {
        return Err(Error::Conflict(format!(
            "{alias:?} would move to {:?}, which is not live or has no engine ready",
            to.name
        )));
    }
    Ok(())
}

fn takes_traffic(model: &Model, edit: &Edit) -> bool {
    model.state.is_public() && !model.killed && !model.is_retired_at(edit.timestamp())
}
