//! Errors in vLLM's shape.

use std::fmt::Display;

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct EngineError {
    pub code: u16,
    kind: &'static str,
    param: Option<String>,
    message: String,
}

impl EngineError {
    /// A request that is well formed but cannot be served.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self { code: 400, kind: "BadRequestError", param: None, message: message.into() }
    }

    /// The same, blamed on one field.
    pub fn bad_param(param: &str, message: impl Display) -> Self {
        Self { param: Some(param.to_owned()), ..Self::bad_request(format!("{message} (parameter={param})")) }
    }

    /// A body that does not fit the endpoint's schema. Like vLLM's, the message repeats the input.
    pub fn invalid(field: impl Display, problem: impl Display, input: impl Display) -> Self {
        Self {
            code: 400,
            kind: "Bad Request",
            param: Some(format!("body.{field}")),
            message: format!(
                "1 validation error:\n  {{'loc': 'body.{field}', 'msg': '{problem}', 'input': '{input}'}}"
            ),
        }
    }

    pub fn unknown_model(asked: &str, served: &str) -> Self {
        Self {
            code: 404,
            kind: "NotFoundError",
            param: Some("model".to_owned()),
            message: format!("The model `{asked}` does not exist. Valid aliases: {served}."),
        }
    }

    /// The error that a fault asks for, optionally repeating the request.
    pub fn injected(code: u16, quote: Option<&[u8]>) -> Self {
        let (kind, message) = match code {
            404 => ("NotFoundError", "The model does not exist."),
            503 => (
                "Service Unavailable",
                "The engine is currently busy and cannot accept new requests. \
                 Please try again later or on a different instance.",
            ),
            500.. => ("InternalServerError", "The server had an error while processing your request."),
            _ => ("BadRequestError", "The simulated engine was told to refuse this request."),
        };
        let message = match quote {
            Some(body) => format!("{message} Request: {}", String::from_utf8_lossy(body)),
            None => message.to_owned(),
        };
        Self { code, kind, param: None, message }
    }

    pub fn to_json(&self) -> Value {
        json!({"error": {"message": self.message, "type": self.kind, "param": self.param, "code": self.code}})
    }

    /// With the spaces of Python's `json.dumps`, as the completions endpoint writes its error events.
    pub fn to_spaced_json(&self) -> String {
        format!(
            r#"{{"error": {{"message": {}, "type": "{}", "param": {}, "code": {}}}}}"#,
            json!(self.message),
            self.kind,
            json!(self.param),
            self.code
        )
    }
}
