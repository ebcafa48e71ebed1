//! `GET /v1/models` and `/v1/models/{id}`.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::{
    admission::{Caller, Gate},
    catalog::Served,
    refusal::Refusal,
};

pub fn list(gate: &Gate, caller: &Caller) -> Value {
    let cards: Vec<_> = gate.models(caller).iter().map(|served| card(served)).collect();
    json!({"object": "list", "data": cards})
}

/// `id` is the rest of the path: a name or an alias, whose slashes the SDKs send as `%2F` and curl as they are.
pub fn retrieve(gate: &Gate, caller: &Caller, id: &str) -> Result<Value, Refusal> {
    let name = percent_decode_str(id).decode_utf8().map_err(|_| Refusal::UnknownModel)?;
    gate.model(caller, &name).map(|served| card(&served))
}

fn card(Served { model, tokenizer, .. }: &Served) -> Value {
    let capabilities = [
        ("tools", model.tools),
        ("reasoning", model.reasoning),
        ("vision", model.vision),
        ("suffix", model.suffix),
    ];
    let mut card = json!({
        "id": model.name,
        "object": "model",
        "created": model.created_at.0 / 1_000,
        "owned_by": model.owner.as_ref().map_or("saltgate", |owner| owner.as_str()),
        "max_model_len": model.context_tokens,
        "aliases": model.aliases,
        "state": model.state,
        "sunset": model.sunset_at.map(|at| at.0 / 1_000),
        "capabilities": Vec::from_iter(capabilities.into_iter().filter_map(|(name, has)| has.then_some(name))),
        "revision": model.revision,
        "parent": model.adapter.as_ref().map(|adapter| &adapter.base),
    });
    // As the simulator says itself, so that nothing measured through the gateway passes for real.
    if tokenizer.is_simulated() {
        card["root"] = saltgate_tokens::SIMULATED.into();
    }
    card
}
