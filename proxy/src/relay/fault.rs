//! Every way in which an admitted request fails: what the client is told, and how it is recorded.

use std::fmt;

use saltgate_core::{salt::Salt, usage::Outcome};
use serde::Deserialize;
use serde_json::Value;

use super::Failure;
use crate::admission::Cutoff;
use crate::refusal::{Refusal, error_body};

/// How much of an engine's message reaches the client.
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_PARAM_BYTES: usize = 128;
/// A text that shares this many consecutive characters with the salt is taken to quote it.
const SALT_WINDOW_BYTES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    ClientLeft,
    NoEngine,
    Unreachable,
    /// The proxy has no descriptor for a connection to an engine.
    Shortage,
    /// The connection ended before the reply did.
    BrokeOff,
    /// The reply is not what an engine sends.
    Garbled,
    Engine(Complaint),
    EventTooLarge,
    ReplyTooLarge,
    TimedOut,
    Revoked,
    Killed,
    Stopping,
    /// A panic.
    Internal,
}

/// An engine's error. Its words may quote the request, so `Debug` shows the status alone.
#[derive(Clone, PartialEq, Eq)]
pub struct Complaint {
    status: u16,
    message: Option<String>,
    param: Option<String>,
}

impl Complaint {
    /// `status` is that of the reply. An error event has none, and carries it as its code.
    pub fn read(status: Option<u16>, body: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Body {
            error: Value,
        }
        let Body { error } = serde_json::from_slice(body).unwrap_or_default();
        let code = || error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        let text = |name: &str, limit| {
            error[name].as_str().map(|text| text[..text.floor_char_boundary(limit)].to_owned())
        };
        Self {
            status: status.or_else(code).unwrap_or(500),
            message: text("message", MAX_MESSAGE_BYTES),
            param: text("param", MAX_PARAM_BYTES),
        }
    }

    /// Whether the request is at fault, so that another engine would say the same.
    fn blames_request(&self) -> bool {
        matches!(self.status, 400 | 413 | 422)
    }
}

impl fmt::Debug for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)
    }
}

impl From<Cutoff> for Fault {
    fn from(cutoff: Cutoff) -> Self {
        match cutoff {
            Cutoff::KeyRevoked => Self::Revoked,
            Cutoff::ModelKilled => Self::Killed,
        }
    }
}

impl Fault {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::ClientLeft => Outcome::ClientLeft,
            Self::Engine(complaint) if complaint.blames_request() => Outcome::EngineRefused,
            Self::TimedOut => Outcome::TimedOut,
            Self::Revoked => Outcome::Revoked,
            Self::Killed | Self::Stopping | Self::Internal => Outcome::Interrupted,
            _ => Outcome::EngineFailed,
        }
    }

    /// What the router should hold against the engine.
    pub fn failure(&self) -> Option<Failure> {
        match self {
            Self::Unreachable => Some(Failure::Unreachable),
            Self::BrokeOff | Self::Garbled => Some(Failure::Broken),
            Self::Engine(complaint) if !complaint.blames_request() => Some(Failure::Status(complaint.status)),
            Self::TimedOut => Some(Failure::TimedOut),
            _ => None,
        }
    }

    pub fn status(&self) -> u16 {
        self.describe().0
    }

    /// None for a client that has left, and is told nothing.
    pub fn code(&self) -> Option<&'static str> {
        (*self != Self::ClientLeft).then(|| self.describe().1)
    }

    pub fn retry_after_ms(&self) -> Option<u32> {
        Refusal::NoEngine.retry_after_ms().filter(|_| self.status() == 503)
    }

    fn describe(&self) -> (u16, &'static str, &'static str) {
        match self {
            Self::ClientLeft => (499, "client_left", "The client closed the connection."),
            Self::NoEngine => (503, "no_engine", "No engine is ready to serve this model. Retry shortly."),
            Self::Unreachable => (502, "engine_unreachable", "The engine could not be reached."),
            Self::Shortage => {
                (503, "too_many_connections", "The gateway has too many connections open. Retry shortly.")
            }
            Self::BrokeOff => (502, "engine_failed", "The engine broke off before its reply was complete."),
            Self::Garbled => (502, "engine_failed", "The engine's reply could not be read."),
            Self::Engine(complaint) => match complaint.status {
                _ if complaint.blames_request() => (400, "engine_refused", "The engine refused the request."),
                429 | 503 => {
                    (503, "engine_busy", "The engine is too busy to take the request. Retry shortly.")
                }
                _ => (502, "engine_failed", "The engine failed while serving the request."),
            },
            // Asking again would get the same reply, so these have a status that SDKs do not retry.
            Self::EventTooLarge => (
                400,
                "event_too_large",
                "One event of the reply is larger than this gateway relays. Ask for fewer log probabilities, \
                 or leave out `echo`.",
            ),
            Self::ReplyTooLarge => (
                400,
                "reply_too_large",
                "The reply is larger than this gateway holds. Ask for less at once, or stream it as a chat completion.",
            ),
            Self::TimedOut => (504, "engine_timeout", "The engine did not answer in time."),
            Self::Revoked => (401, "key_revoked", "The API key was revoked while the request was open."),
            Self::Killed => (503, "model_disabled", "The model was switched off while the request was open."),
            Self::Stopping => (503, "shutting_down", "This gateway instance is shutting down. Retry."),
            Self::Internal => (500, "internal_error", "The gateway failed while relaying this reply."),
        }
    }

    /// The OpenAI-shaped error. The engine's own words are passed on only when they describe the request,
    /// and `salt` is there to show that they do not quote it.
    pub fn body(&self, salt: Option<&Salt>) -> Vec<u8> {
        let (status, mut code, mut message) = self.describe();
        let mut param = None;
        if let (Self::Engine(complaint), Some(salt), 400) = (self, salt, status) {
            let harmless = |text: &&str| !quotes(text, salt);
            message = complaint.message.as_deref().filter(harmless).unwrap_or(message);
            param = complaint.param.as_deref().filter(harmless).map(|path| path.trim_start_matches("body."));
            if message.starts_with("This model's maximum context length") {
                code = "context_length_exceeded";
            }
        }
        let kind = match status {
            401 => "authentication_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        error_body(message, kind, param, code)
    }
}

/// Validation errors abbreviate what they quote, so a part of the salt counts.
fn quotes(text: &str, salt: &Salt) -> bool {
    let mut windows = salt.expose().as_bytes().windows(SALT_WINDOW_BYTES);
    text.contains("cache_salt")
        || windows.any(|window| memchr::memmem::find(text.as_bytes(), window).is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn engine(status: u16, message: &str) -> Fault {
        let body = json!({"error": {"message": message, "param": "body.seed", "code": status}});
        Fault::Engine(Complaint::read(None, body.to_string().as_bytes()))
    }

    fn told(fault: &Fault, salt: &Salt) -> Value {
        serde_json::from_slice::<Value>(&fault.body(Some(salt))).unwrap()["error"].take()
    }

    #[test]
    fn only_a_complaint_about_the_request_is_passed_on() {
        let salt = Salt::random();
        let error = json!({"message": "bad seed", "type": "invalid_request_error", "param": "seed",
            "code": "engine_refused"});
        assert_eq!(told(&engine(400, "bad seed"), &salt), error);
        for (status, ours) in [(401, 502), (404, 502), (429, 503), (500, 502), (503, 503)] {
            let fault = engine(status, "Valid aliases: private-model");
            assert_eq!(fault.status(), ours);
            assert!(!told(&fault, &salt).to_string().contains("private-model"));
            assert!(!format!("{fault:?}").contains("private-model"));
        }
    }

    #[test]
    fn no_part_of_the_salt_is_passed_on() {
        let salt = Salt::random();
        let text = salt.expose();
        for quote in [text, &text[..10], &text[30..], "'cache_salt': 'ab..."] {
            let error = told(&engine(400, &format!("input was {quote}")), &salt);
            assert_eq!(error["message"], "The engine refused the request.");
        }
    }

    #[test]
    fn a_long_message_is_cut_between_characters_and_nonsense_is_a_failure() {
        let error = told(&engine(400, &"雪".repeat(9_000)), &Salt::random());
        assert_eq!(error["message"], "雪".repeat(341));
        for body in ["", "<html>", r#"{"error":"Unauthorized"}"#, r#"{"error":{"code":"x"}}"#] {
            assert_eq!(Fault::Engine(Complaint::read(None, body.as_bytes())).status(), 502, "{body}");
        }
    }

    #[test]
    fn the_manual_lists_every_code_with_its_status() {
        use Fault::*;
        let manual = include_str!("../../../docs/relay.md");
        let own = [
            NoEngine,
            Unreachable,
            BrokeOff,
            Garbled,
            EventTooLarge,
            ReplyTooLarge,
            TimedOut,
            Revoked,
            Killed,
            Stopping,
            Shortage,
            Internal,
        ];
        for fault in own.into_iter().chain([400, 500, 503].map(|status| engine(status, ""))) {
            let (status, code, _) = fault.describe();
            let row = format!("| {status} | `{code}` |");
            assert!(manual.contains(&row), "docs/relay.md lacks {row}");
        }
    }
}
