//! What differs between two views of the registry, field by field.

use std::collections::{BTreeMap, BTreeSet};

use saltgate_admin::Difference;
use serde_json::{Map, Value, json};

use super::View;

/// By kind, name and field.
type Fields = BTreeMap<(&'static str, String, String), Value>;

pub fn between(before: &View, after: &View) -> Vec<Difference> {
    let opened = Vec::from_iter(after.opened_since(before).flat_map(|model| terms(after, &model.name)));
    let (before, mut after) = (fields(before), fields(after));
    after.extend(opened);
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let differences =
        keys.into_iter().filter(|key| before.get(key) != after.get(key)).map(|key| Difference {
            kind: key.0.to_owned(),
            name: key.1.clone(),
            field: key.2.clone(),
            from: before.get(key).cloned().unwrap_or_default(),
            to: after.get(key).cloned().unwrap_or_default(),
        });
    differences.collect()
}

/// One operator can change a model in staging, so an approval to open it must be of all that it then is.
fn terms(view: &View, name: &str) -> Fields {
    let mut entry = json!(view.catalog.models[name]);
    let launches = view.launches.iter().filter(|launch| launch.model == name);
    let gated = Vec::from_iter(launches.map(|launch| launch.fingerprint.short()));
    entry["gate"] = if gated.is_empty() { "none, since it has no revision".into() } else { gated.into() };
    let mut terms = Fields::new();
    flatten(&entry, "opensAs", &mut |field, value| {
        drop(terms.insert(("model", name.to_owned(), field.to_owned()), value.clone()))
    });
    terms
}

fn fields(view: &View) -> Fields {
    let mut catalog = json!(view.catalog);
    for model in view.models.iter().filter(|model| model.revision.is_none()) {
        catalog["models"][&model.name]["tokenizerDigest"] = model.tokenizer_digest.as_str().into();
    }
    for operator in &view.operators {
        let tokens = Vec::from_iter(
            operator.tokens.iter().filter(|token| token.revoked_at.is_none()).map(|token| &token.id),
        );
        catalog["operators"][&operator.name] = json!({"role": operator.role, "tokens": tokens});
    }
    let mut fields = Fields::new();
    for kind in ["pool", "model", "adapter", "operator"] {
        for (name, thing) in catalog[format!("{kind}s")].as_object().unwrap_or(&Map::new()) {
            flatten(thing, "", &mut |field, value| {
                drop(fields.insert((kind, name.clone(), field.to_owned()), value.clone()))
            });
        }
    }
    fields
}

fn flatten(value: &Value, path: &str, leaf: &mut impl FnMut(&str, &Value)) {
    match value {
        Value::Object(object) => {
            object.iter().for_each(|(name, value)| {
                flatten(value, format!("{path}.{name}").trim_start_matches('.'), leaf)
            });
        }
        Value::Array(items) if items.is_empty() => {}
        Value::Bool(false) => {}
        _ => leaf(path, value),
    }
}
