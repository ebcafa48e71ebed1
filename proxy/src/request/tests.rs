mod estimate;
mod matrix;
pub(crate) mod models;
mod syntax;
mod translation;
mod upstream;

use saltgate_core::{catalog::Endpoint, salt::MasterSecret};
use serde_json::{Value, json};

use super::{Request, Stamp};
use crate::refusal::Refusal;

fn parse(endpoint: Endpoint, body: &impl ToString) -> Result<Request, Refusal> {
    Request::parse(endpoint, body.to_string().into())
}

/// What the engine gets, under an output limit of 100 and priority 7.
fn forwarded(request: &Request) -> String {
    let master = MasterSecret::from_text("AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8").unwrap();
    let salt = master.salt(&"key-7f3a".parse().unwrap(), 1);
    let mut out = Vec::new();
    request
        .write_upstream(&Stamp { model: "acme/served", max_tokens: 100, salt: &salt, priority: 7 }, &mut out);
    String::from_utf8(out).unwrap()
}

fn rebuild(endpoint: Endpoint, body: &impl ToString) -> Result<Value, Refusal> {
    parse(endpoint, body).map(|request| serde_json::from_str(&forwarded(&request)).unwrap())
}

/// The smallest valid body, with `fields` over it.
fn body(endpoint: Endpoint, fields: Value) -> Value {
    let mut body = match endpoint {
        Endpoint::Chat => json!({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}),
        Endpoint::Completions => json!({"model": "m", "prompt": "Hi"}),
        Endpoint::Responses | Endpoint::Embeddings => json!({"model": "m", "input": "Hi"}),
        Endpoint::Messages => {
            json!({"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "Hi"}]})
        }
    };
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Refusal>, param: &str, words: &str) {
    let Err(refusal) = result else { panic!("`{param}` was accepted") };
    assert_eq!((refusal.status(), refusal.param()), (400, Some(param)), "{refusal}");
    assert!(refusal.to_string().contains(words), "`{words}` is not in: {refusal}");
}
