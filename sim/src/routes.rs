//! Which path does what.

use std::io;

use serde_json::{Value, json};

use crate::engine::Engine;
use crate::error::EngineError;
use crate::http::{self, Request};
use crate::request::{Endpoint, Fields};
use crate::socket::Socket;
use crate::{inference, prompt};

/// What becomes of the connection after a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    KeepOpen,
    Close,
    Reset,
}

pub async fn serve(engine: &Engine, socket: &Socket, request: &Request, reused: bool) -> io::Result<Next> {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let endpoint = match (request.method.as_str(), path) {
        ("POST", "/v1/embeddings") if engine.config.embeds => Endpoint::Embeddings,
        ("POST", "/v1/chat/completions") if !engine.config.embeds => Endpoint::Chat,
        ("POST", "/v1/completions") if !engine.config.embeds => Endpoint::Completions,
        (method, _) => {
            let (status, content_type, body) = answer(engine, method, path, query, &request.body);
            let response = http::response(engine.config.frontend, status, content_type, body.as_bytes());
            socket.send(&response).await?;
            return Ok(Next::KeepOpen);
        }
    };
    inference::serve(engine, socket, request, endpoint, reused).await
}

type Answer = (u16, &'static str, String);

fn answer(engine: &Engine, method: &str, path: &str, query: &str, body: &[u8]) -> Answer {
    let config = &engine.config;
    match (method, path) {
        ("GET", "/health" | "/ping") => {
            empty(if engine.faults.borrow_mut().meet_health_check() { 503 } else { 200 })
        }
        ("GET", "/version") => json(200, json!({"version": "0.35.0"})),
        ("GET", "/load") => json(200, json!({"server_load": engine.open.get()})),
        ("GET", "/v1/models") => json(200, models(engine)),
        ("GET", "/metrics") => match engine.render_metrics() {
            Some(text) => (200, "text/plain; version=0.0.4; charset=utf-8", text),
            None => (503, "text/plain", String::new()),
        },
        ("POST", "/tokenize") => match tokenize(engine, body) {
            Ok(tokens) => json(200, tokens),
            Err(error) => json(error.code, error.to_json()),
        },
        ("POST", "/v1/load_lora_adapter" | "/v1/unload_lora_adapter")
            if let Some(dir) = &config.adapter_dir =>
        {
            let mut adapters = engine.adapters.borrow_mut();
            let obey = |fields| {
                if path.contains("unload") { adapters.unload(&fields) } else { adapters.load(dir, &fields) }
            };
            match Fields::parse(body).and_then(obey) {
                Ok(text) => (200, "text/plain", text),
                Err(error) => json(error.code, error.to_json()),
            }
        }
        ("POST", "/sim/faults") => {
            let fault = serde_json::from_slice(body).map_err(anyhow::Error::from);
            match fault.and_then(|fault| engine.faults.borrow_mut().add(fault)) {
                Ok(()) => empty(204),
                Err(error) => detail(400, &error.to_string()),
            }
        }
        ("DELETE", "/sim/faults") => done(|| engine.faults.borrow_mut().clear()),
        ("POST", "/sim/pause") => done(|| engine.gate.pause()),
        ("POST", "/sim/release") => done(|| engine.gate.release()),
        ("GET", "/sim/profile") => json(200, json!(config.timing)),
        ("GET", "/sim/state") => json(200, json!({"open": engine.open.get(), "held": engine.gate.held()})),
        (_, "/sim/requests") if !config.log_requests => detail(404, "Start with --log-requests"),
        ("GET", "/sim/requests") => json(200, engine.log.borrow().to_json()),
        ("DELETE", "/sim/requests") => done(|| drop(engine.log.take())),
        (_, "/sim/tally") if !config.tally => detail(404, "Start with --tally"),
        ("GET", "/sim/tally") => {
            let id = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "id");
            let requests = engine.tally.borrow().to_json(id.as_ref().map(|(_, id)| &**id));
            (200, http::JSON, format!(r#"{{"open":{},"requests":{requests}}}"#, engine.open.get()))
        }
        (_, "/v1/embeddings") if !config.embeds => detail(404, "Not Found"),
        (_, "/v1/chat/completions" | "/v1/completions") if config.embeds => detail(404, "Not Found"),
        (_, "/v1/chat/completions" | "/v1/completions" | "/v1/embeddings" | "/tokenize") => {
            detail(405, "Method Not Allowed")
        }
        _ => detail(404, "Not Found"),
    }
}

fn json(status: u16, body: Value) -> Answer {
    (status, http::JSON, body.to_string())
}

fn detail(status: u16, detail: &str) -> Answer {
    json(status, json!({"detail": detail}))
}

fn empty(status: u16) -> Answer {
    (status, "", String::new())
}

fn done(action: impl FnOnce()) -> Answer {
    action();
    empty(204)
}

fn models(engine: &Engine) -> Value {
    let created = crate::engine::unix_ms() / 1000;
    let card = |id: &str, root: &str, parent: Option<&str>| {
        json!({
            "id": id, "object": "model", "created": created, "owned_by": "vllm", "root": root, "parent": parent,
            "max_model_len": parent.is_none().then_some(engine.config.context_tokens),
            "permission": [{
                "id": format!("modelperm-{:016x}", rand::random::<u64>()), "object": "model_permission",
                "created": created, "allow_create_engine": false, "allow_sampling": true, "allow_logprobs": true,
                "allow_search_indices": false, "allow_view": true, "allow_fine_tuning": false,
                "organization": "*", "group": null, "is_blocking": false,
            }],
        })
    };
    let (model, adapters) = (&engine.config.model, engine.adapters.borrow());
    let adapters = adapters.0.iter().map(|(name, path)| card(name, path, Some(model)));
    let cards = Vec::from_iter([card(model, saltgate_tokens::SIMULATED, None)].into_iter().chain(adapters));
    json!({"object": "list", "data": cards})
}

fn tokenize(engine: &Engine, body: &[u8]) -> Result<Value, EngineError> {
    let fields = Fields::parse(body)?;
    fields.check_model(&engine.config.model)?;
    let tokens = match fields.text("prompt")? {
        Some(text) => prompt::from_text(&engine.tokenizer, text)?.tokens,
        None => prompt::from_chat(&engine.tokenizer, &fields, &engine.config)?.tokens,
    };
    let context_tokens = engine.config.context_tokens;
    Ok(json!({"count": tokens.len(), "max_model_len": context_tokens, "tokens": tokens, "token_strs": null}))
}
