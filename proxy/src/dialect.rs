//! Turns an engine's chat reply into one of the Responses API or of Anthropic's Messages API.
//!
//! Like the frame processor that feeds it, it has no socket and reads no clock.

mod messages;
mod responses;
#[cfg(test)]
mod tests;
mod transcript;

use saltgate_core::{
    catalog::Endpoint,
    ids::RequestId,
    money::Money,
    usage::{Progress, Tokens},
};
use serde_json::Value;

use self::{
    messages::Messages,
    responses::Responses,
    transcript::{Step, Transcript},
};
pub use self::{messages::anthropic_error, transcript::Chunk};
use crate::request::Request;

/// Takes each event's name and JSON.
pub type Emit<'a> = &'a mut dyn FnMut(&'static str, String);

/// What a request came to.
#[derive(Clone, Copy)]
pub struct Bill {
    pub tokens: Tokens,
    /// None if the engine gave no counts, so that the ledger will go by the gateway's own.
    pub cost: Option<Money>,
}

impl Bill {
    /// With every digit, which a float would not keep.
    pub fn cost_json(&self) -> String {
        self.cost.map_or("null".to_owned(), |cost| cost.to_string())
    }
}

trait Dialect: Send + Sync {
    /// The events that open a stream. `tokens` has the prompt's counts.
    fn begin(&mut self, tokens: Tokens, emit: Emit<'_>);
    fn step(&mut self, transcript: &Transcript, step: Step<'_>, emit: Emit<'_>);
    fn end(&mut self, transcript: &Transcript, bill: Bill, emit: Emit<'_>);
    /// `error` is in chat's shape.
    fn fail(&mut self, status: u16, error: &[u8], emit: Emit<'_>);
    fn whole(&self, transcript: &Transcript, bill: Bill) -> String;

    /// The body that goes with a status.
    fn error(&self, _status: u16, error: Vec<u8>) -> Vec<u8> {
        error
    }
}

pub struct Translator {
    dialect: Box<dyn Dialect>,
    transcript: Transcript,
    has_begun: bool,
}

impl Translator {
    /// None if the client reads the engine's own dialect.
    pub fn of(request: &Request, id: RequestId, model: &str) -> Option<Self> {
        let model = || Value::from(model).to_string();
        let dialect: Box<dyn Dialect> = match request.endpoint() {
            Endpoint::Responses => Box::new(Responses::new(id, model(), request.echo()?.clone())),
            Endpoint::Messages => Box::new(Messages { id, model: model() }),
            Endpoint::Chat | Endpoint::Completions | Endpoint::Embeddings => return None,
        };
        Some(Self { dialect, transcript: Transcript::new(id), has_begun: false })
    }

    pub fn chunk(&mut self, chunk: Chunk, progress: Progress, emit: Emit<'_>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.dialect.begin(progress.tokens(), emit);
        }
        self.transcript.absorb(chunk, &mut |transcript, step| self.dialect.step(transcript, step, emit));
    }

    pub fn end(&mut self, bill: Bill, emit: Emit<'_>) {
        if !self.has_begun {
            self.dialect.begin(bill.tokens, emit);
        }
        self.transcript.finish(&mut |transcript, step| self.dialect.step(transcript, step, emit));
        self.dialect.end(&self.transcript, bill, emit);
    }

    pub fn fail(&mut self, status: u16, error: &[u8], emit: Emit<'_>) {
        self.dialect.fail(status, error, emit);
    }

    pub fn error(&self, status: u16, error: Vec<u8>) -> Vec<u8> {
        self.dialect.error(status, error)
    }

    pub fn whole(mut self, reply: Chunk, bill: Bill) -> String {
        self.transcript.absorb(reply, &mut |_, _| {});
        self.transcript.finish(&mut |_, _| {});
        self.dialect.whole(&self.transcript, bill)
    }

    /// The output so far, which a dialect's last events may repeat.
    pub fn held_bytes(&self) -> usize {
        self.transcript.bytes
    }
}

/// As a JSON string.
fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("it is only text")
}
