//! The usual requests to a stack's model.

use serde_json::{Value, json};

use super::super::{COMPLETIONS, Client, Connection};
use super::Stack;

impl Stack {
    /// A stream that the simulators hold after two tokens, until they are released. Nothing is read yet.
    #[track_caller]
    pub fn hold(&self, client: &Client) -> Connection {
        self.holding.call_once(|| {
            let fault = json!({"kind": "silence", "after_frames": 2, "marker": "held"});
            self.sims.iter().for_each(|sim| sim.fault(fault.clone()));
        });
        client.open(COMPLETIONS, &self.completion(json!({"prompt": "held", "stream": true})))
    }

    /// The same on the first proxy, once its first event has come.
    #[track_caller]
    pub fn begin_held(&self) -> Connection {
        let mut stream = self.hold(&self.client());
        stream.next_event().unwrap();
        stream
    }

    /// A chat request for the stack's model, with `fields` added or replaced.
    pub fn chat(&self, fields: Value) -> Value {
        self.request(json!({"messages": [{"role": "user", "content": "Say hello."}]}), fields)
    }

    /// The same for `/v1/completions`.
    pub fn completion(&self, fields: Value) -> Value {
        self.request(json!({"prompt": "Say hello."}), fields)
    }

    fn request(&self, mut body: Value, fields: Value) -> Value {
        body["model"] = json!(self.model);
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        body
    }
}
