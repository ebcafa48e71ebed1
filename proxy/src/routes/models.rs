//! `GET /v1/models` and `/v1/models/{id}`, with the fields that the clients of OpenAI, vLLM, OpenRouter and
//! Anthropic each look for.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pingora_http::RequestHeader;
use saltgate_core::{
    catalog::{Class, Model},
    money::Prices,
};
use serde_json::{Value, json};

use crate::{
    admission::{Caller, Gate},
    catalog::Served,
    refusal::Refusal,
    request,
};

/// It has one page, which OpenRouter's SDK asks to go past by `offset`.
pub fn list(gate: &Gate, caller: &Caller, head: &RequestHeader) -> Value {
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let offset = query.filter(|(name, _)| name == "offset").find_map(|(_, value)| value.parse().ok());
    let models = gate.models(caller);
    let cards =
        Vec::from_iter(models.iter().skip(offset.unwrap_or(0)).map(|(served, prices)| card(served, *prices)));
    let [first_id, last_id] = [cards.first(), cards.last()].map(|card| card.map(|card| &card["id"]));
    json!({
        "object": "list", "data": cards, "total_count": models.len(), "links": {"next": null},
        "has_more": false, "first_id": first_id, "last_id": last_id,
    })
}

/// `id` is the rest of the path: a name or an alias, whose slashes the SDKs send as `%2F` and curl as they are.
pub fn retrieve(gate: &Gate, caller: &Caller, id: &str) -> Result<Value, Refusal> {
    let name = percent_decode_str(id).decode_utf8().map_err(|_| Refusal::UnknownModel)?;
    gate.model(caller, &name).map(|(served, prices)| card(&served, prices))
}

fn card(Served { model, tokenizer, .. }: &Served, prices: Prices) -> Value {
    let writes = model.class == Class::Generation;
    let capabilities = [
        ("tools", model.tools && writes),
        ("reasoning", model.reasoning),
        ("vision", model.vision),
        ("suffix", model.suffix),
        ("embeddings", !writes),
    ];
    let [prompt, completion, cached] =
        [prices.input, prices.output, prices.cached].map(|price| price.times(1));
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

        "name": model.name,
        "canonical_slug": model.name,
        "context_length": model.context_tokens,
        "pricing": {"prompt": prompt, "completion": completion, "input_cache_read": cached},
        "supported_parameters": request::parameters(model),
        "architecture": architecture(model),
        "top_provider": {
            "context_length": model.context_tokens,
            "max_completion_tokens": writes.then_some(model.max_output_tokens),
            "is_moderated": false,
        },
        "links": {"details": format!("/v1/models/{}", utf8_percent_encode(&model.name, NON_ALPHANUMERIC))},
        "default_parameters": null,
        "per_request_limits": null,
        "supported_voices": null,

        "type": "model",
        "display_name": model.name,
        "created_at": model.created_at.timestamp().to_string(),
    });
    // As the simulator says itself, so that nothing measured through the gateway passes for real.
    if tokenizer.is_simulated() {
        card["root"] = saltgate_tokens::SIMULATED.into();
    }
    card
}

fn architecture(model: &Model) -> Value {
    let input: &[_] = if model.vision { &["text", "image"] } else { &["text"] };
    let output = if model.class == Class::Generation { "text" } else { "embeddings" };
    json!({"modality": format!("{}->{output}", input.join("+")), "input_modalities": input, "output_modalities": [output]})
}
