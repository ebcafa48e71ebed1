//! Change control. A change is made within a transaction, and judged by what it did to the registry: so no route,
//! and no field of a catalog, can get round a rule.

mod bounds;
mod differences;
pub mod proposals;

use std::collections::{BTreeMap, HashMap, HashSet};

use saltgate_admin::{
    Difference, Launch, LifecycleChange, Model, ModelChange, NewModel, NewOperator, NewPrices, Operator,
    PoolChange, Role,
    file::{Apply, Catalog, Plan},
};
use saltgate_core::{catalog::State, key::KeyHash};
use serde::{Deserialize, Serialize};

use crate::{
    config::Policy,
    leadership::Term,
    registry::{
        Edit, Error, Result, aliases, catalog, gate_runs, launches, lifecycle, models, operators, pools,
        prices,
        tokenizers::{self, Loaded},
    },
};

/// Even in staging, these need a second operator.
const GUARDED_FIELDS: [&str; 5] = ["price", "scheduledPrices", "state", "sunsetAt", "killed"];

/// Proposals store these, so a variant is never renamed.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Apply(Apply),
    CreateModel(NewModel),
    ChangeModel(String, ModelChange),
    DeleteModel(String),
    SetPrices(String, NewPrices),
    ChangeLifecycle(String, LifecycleChange),
    ChangePool(String, PoolChange),
    CreateOperator(NewOperator),
    SetRole(String, Role),
    AddToken(String, KeyHash),
}

/// What an operation needs from outside the database, gathered before its edit begins.
pub struct Prepared {
    tokenizers: HashMap<String, Loaded>,
    /// Those with an engine that some proxy would route to.
    ready_pools: HashSet<String>,
}

/// The registry at one point of an edit.
struct View {
    catalog: Catalog,
    models: Vec<Model>,
    launches: Vec<Launch>,
    operators: Vec<Operator>,
}

impl Operation {
    pub async fn prepare(&self, term: &Term, ready_pools: HashSet<String>) -> Result<Prepared> {
        let sources = match self {
            Self::CreateModel(new) => [new.tokenizer.as_str()].into(),
            Self::ChangeModel(_, change) => change.tokenizer.as_deref().into_iter().collect(),
            Self::Apply(apply) => {
                let current = catalog::export(&*term.read().await?, term.now().timestamp()).await?;
                catalog::tokenizers_to_load(&apply.catalog, &current)
            }
            _ => Default::default(),
        };
        let mut tokenizers = HashMap::new();
        for source in sources {
            tokenizers.insert(source.to_owned(), tokenizers::load(source).await?);
        }
        Ok(Prepared { tokenizers, ready_pools })
    }

    /// The least that a proposer needs.
    pub fn role(&self) -> Role {
        match self {
            Self::CreateOperator(_) | Self::SetRole(..) | Self::AddToken(..) => Role::Admin,
            _ => Role::Operator,
        }
    }

    pub fn is_about_operators(&self) -> bool {
        self.role() == Role::Admin
    }

    /// Leaves the change in the edit, for the caller to commit or drop.
    pub async fn perform(&self, edit: &mut Edit, prepared: &Prepared, policy: Policy) -> Result<Plan> {
        let before = View::read(edit).await?;
        let override_bounds = self.run(edit, &prepared.tokenizers).await?;
        let after = View::read(edit).await?;

        check_going_live(edit, &before, &after).await?;
        follow_aliases(edit, &before, &after, &prepared.ready_pools).await?;
        let overrides =
            bounds::breaches(&before.names(), &after.names(), edit.timestamp(), policy.max_price_ratio);
        if !overrides.is_empty() && !override_bounds {
            return Err(Error::Invalid(format!(
                "{}; if that is meant, override the bounds (--override-bounds)",
                overrides.join("; ")
            )));
        }
        let changes = differences::between(&before, &after);
        if matches!(self, Self::Apply(_)) {
            for own in changes.chunk_by(|a, b| (&a.kind, &a.name) == (&b.kind, &b.name)) {
                edit.audit(&format!("{}.apply", own[0].kind), None, &own[0].name, &own).await?;
            }
        }
        if !overrides.is_empty() {
            edit.audit("model.override", None, "prices", &overrides).await?;
        }
        let needs_approval = !policy.single_operator && changes.iter().any(|change| before.guards(change));
        Ok(Plan { changes, overrides, needs_approval })
    }

    /// Returns whether the operation overrides the bounds on prices.
    async fn run(&self, edit: &mut Edit, tokenizers: &HashMap<String, Loaded>) -> Result<bool> {
        match self {
            Self::Apply(apply) => {
                catalog::apply(edit, apply, tokenizers).await.map(|()| apply.override_bounds)
            }
            Self::CreateModel(new) => models::create(edit, new, &tokenizers[&new.tokenizer])
                .await
                .map(|_| new.prices.override_bounds),
            Self::ChangeModel(name, change) => {
                models::change(edit, name, change, tokenizers.values().next()).await.map(|_| false)
            }
            Self::DeleteModel(name) => models::delete(edit, name).await.map(|_| false),
            Self::SetPrices(name, new) => prices::set(edit, name, new).await.map(|_| new.override_bounds),
            Self::ChangeLifecycle(name, change) => {
                lifecycle::change(edit, name, change).await.map(|_| change.override_bounds)
            }
            Self::ChangePool(id, change) => pools::change(edit, id, change).await.map(|_| false),
            Self::CreateOperator(new) => operators::create(edit, new).await.map(|()| false),
            Self::SetRole(name, role) => operators::set_role(edit, name, *role).await.map(|()| false),
            Self::AddToken(name, hash) => operators::add_token(edit, name, *hash).await.map(|()| false),
        }
    }
}

impl View {
    async fn read(edit: &Edit) -> Result<Self> {
        Ok(Self {
            catalog: catalog::export(&edit.db, edit.timestamp()).await?,
            models: models::select(&edit.db, "", &[]).await?,
            launches: launches::all(&edit.db, edit.timestamp()).await?,
            operators: operators::select(&edit.db, "", &[]).await?,
        })
    }

    /// What each name and alias leads to.
    fn names(&self) -> BTreeMap<&str, &Model> {
        let names = self.models.iter().flat_map(|model| {
            model.aliases.iter().chain([&model.name]).map(move |name| (name.as_str(), model))
        });
        names.collect()
    }

    /// The models that ordinary tenants can now use, and could not in `before`, where they were already.
    fn opened_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = &'a Model> {
        let was_closed = |name| before.models.iter().any(|old| old.name == name && !old.state.is_public());
        self.models.iter().filter(move |model| model.state.is_public() && was_closed(model.name.as_str()))
    }

    /// Whether a change from this view needs a second operator.
    fn guards(&self, change: &Difference) -> bool {
        match change.kind.as_str() {
            "model" => {
                let is_staging = self
                    .catalog
                    .models
                    .get(&change.name)
                    .is_some_and(|model| model.state == Some(State::Staging));
                !is_staging
                    || GUARDED_FIELDS.iter().any(|field| change.field.split('.').next() == Some(field))
            }
            // Otherwise one person could make a second. Removed ones count, or removing them would do as well.
            "operator" => {
                let count = |least| self.operators.iter().filter(|operator| operator.role >= least).count();
                count(Role::Operator) >= 2 && count(Role::Approver) >= 1
            }
            _ => false,
        }
    }
}

/// Only what is new to ordinary tenants is looked at, so a failed rerun of the gate never blocks a kill switch.
async fn check_going_live(edit: &Edit, before: &View, after: &View) -> Result<()> {
    let public = before.launches.iter().filter(|launch| launch.is_public);
    let public: HashSet<_> = public.map(|launch| (&launch.model, &launch.fingerprint)).collect();
    for launch in &after.launches {
        if launch.is_public && !public.contains(&(&launch.model, &launch.fingerprint)) {
            let is_serving = public.iter().any(|(model, _)| **model == launch.model);
            gate_runs::check_passed(&edit.db, launch, is_serving).await?;
        }
    }
    let mut opened = after.opened_since(before).filter(|model| model.prices_at(edit.timestamp()).is_none());
    let unpriced = after.models.iter().find(|model| model.state.is_public() && model.prices.is_empty());
    unpriced.or(opened.next()).map_or(Ok(()), |model| {
        Err(Error::Conflict(format!("{:?} cannot be live without a price in force", model.name)))
    })
}

async fn follow_aliases(
    edit: &Edit,
    before: &View,
    after: &View,
    ready_pools: &HashSet<String>,
) -> Result<()> {
    let earlier = before.names();
    for (alias, to) in after.names() {
        if let Some(&from) = earlier.get(alias).filter(|from| from.name != to.name) {
            aliases::accept_move(edit, alias, [from, to], ready_pools).await?;
        }
    }
    Ok(())
}
