//! A model's state, its sunset and its kill switch.

use jiff::Timestamp;
use saltgate_admin::{LifecycleChange, Model};
use saltgate_core::catalog::State;

use super::{Edit, Error, Result, aliases, models};

pub async fn change(edit: &mut Edit, name: &str, change: &LifecycleChange) -> Result<Model> {
    let mut model = models::get(&edit.db, name).await?;
    advance(&mut model, change, edit.timestamp())?;
    edit.audit("model.lifecycle", model.owner.as_deref(), name, change).await?;
    models::write(edit, model, None).await?;
    if let Some(alias) = &change.alias {
        aliases::give(edit, alias, name).await?;
    }
    models::announce(edit, name).await
}

pub(super) fn advance(model: &mut Model, change: &LifecycleChange, now: Timestamp) -> Result<()> {
    (model.state, model.killed) =
        (change.state.unwrap_or(model.state), change.killed.unwrap_or(model.killed));
    let is_leaving = matches!(model.state, State::Deprecated | State::Retired);
    if let Some(Some(sunset)) = change.sunset_at {
        if !is_leaving {
            return Err(Error::Invalid("only a deprecated model has a sunset".into()));
        } else if sunset <= now && model.sunset_at != Some(sunset) {
            return Err(Error::Invalid(format!("the sunset {sunset} has passed; retire the model instead")));
        }
    }
    model.sunset_at = change.sunset_at.unwrap_or(model.sunset_at).filter(|_| is_leaving);
    model.deprecated_at = is_leaving.then(|| model.deprecated_at.unwrap_or(now));
    Ok(())
}
