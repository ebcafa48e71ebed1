//! Bodies like a coding agent's: a long system prompt, many tools, and turns of calls and their results. Most
//! of the text is code, whose quotes and line breaks JSON must escape.

use bytes::Bytes;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

const TOOLS: usize = 20;
const WORDS: &str = "value index buffer result error path name count line file config request reply state \
    open close read write parse check build token limit queue item list table field range offset the of to";

/// Each is a little over `bytes` long, asks for one token, and differs from the others throughout.
pub fn bodies(model: &str, bytes: usize, count: u64) -> Vec<Bytes> {
    (0..count).map(|seed| body(model, bytes, &mut Writer(StdRng::seed_from_u64(seed)))).collect()
}

struct Writer(StdRng);

impl Writer {
    fn words(&mut self, count: usize, between: &str) -> String {
        let words: Vec<_> = WORDS.split(' ').collect();
        (0..count).filter_map(|_| words.choose(&mut self.0).copied()).collect::<Vec<_>>().join(between)
    }

    fn code(&mut self, lines: usize) -> String {
        let line = |_| {
            let (name, call, text) = (self.words(2, "_"), self.words(2, "."), self.words(3, " "));
            format!("    let {name} = {call}(\"{text}\", {});\n", self.0.random_range(0..1000))
        };
        (0..lines).map(line).collect()
    }

    fn tool(&mut self, index: usize) -> Value {
        let property = |index| {
            (format!("argument_{index}"), json!({"type": "string", "description": self.words(8, " ")}))
        };
        let properties: Value = (0..3).map(property).collect();
        let parameters = json!({"type": "object", "properties": properties, "required": ["argument_0"]});
        let function = json!({"name": format!("tool_{index}"), "description": self.words(30, " "), "parameters": parameters});
        json!({"type": "function", "function": function})
    }
}

fn body(model: &str, bytes: usize, writer: &mut Writer) -> Bytes {
    let tools: Value = (0..TOOLS).map(|index| writer.tool(index)).collect();
    let mut messages = vec![
        json!({"role": "system", "content": writer.words(700, " ")}),
        json!({"role": "user", "content": writer.words(40, " ")}),
    ];
    let mut length = tools.to_string().len() + json!(messages).to_string().len();
    while length < bytes {
        let (id, arguments) =
            (format!("call_{}", messages.len()), json!({"argument_0": writer.words(3, "/")}));
        let call = json!({"id": id, "type": "function", "function": {"name": "tool_0", "arguments": arguments.to_string()}});
        let turn = [
            json!({"role": "assistant", "content": writer.words(20, " "), "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": id, "content": writer.code(30)}),
        ];
        length += json!(turn).to_string().len();
        messages.extend(turn);
    }
    json!({"model": model, "messages": messages, "tools": tools, "max_tokens": 1}).to_string().into()
}
