use std::{fs, path::Path};

use saltgate_tokens::Tokenizer;
use serde_json::{Value, json};

use super::{builder, engine};
use crate::harness::*;

const TEXTS: [&str; 4] = [
    "It's 9:45, and the ferry hasn't left. \"Why not?\" she asked -- twice.",
    "fn main() {\n\tlet xs = vec![1_000, 0x2F];\r\n    println!(\"{:?}\\n\", &xs[..]);  // ok\n    42\n}\n\n",
    "今天北京的天气怎么样？请用中文回答，并给出2026年的数据。",
    "e\u{301} é 🙂👩‍👩‍👧 \u{0}\u{85}\u{a0} ١٢٣ <|im_end|><|im_start|>   ",
];

/// Chats about `text`, without tools and with them.
fn chats(text: &str) -> Vec<Value> {
    let say = |role| json!({"role": role, "content": text});
    let properties = json!({"working": {"type": "string", "description": text},
        "answer": {"type": "number", "default": [1.5, 1e-7, null, true, {}]}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["answer"]});
    let tools = json!([
        {"type": "function", "function": {"name": "solve", "description": text, "parameters": parameters}},
        {"type": "function", "function": {"strict": false, "name": "rest"}},
    ]);
    let call = |id, name, arguments: String| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    let solve = call("call00001", "solve", json!({"working": text, "answer": 2.0}).to_string());
    let calling = |call| json!({"role": "assistant", "reasoning": text, "tool_calls": [call]});
    let result = |id| json!({"role": "tool", "tool_call_id": id, "content": text});
    let part = json!({"type": "text", "text": text});
    vec![
        json!({"messages": [say("user")]}),
        json!({"messages": [say("system"), say("user"), say("assistant"), say("user")], "reasoning_effort": "none"}),
        json!({"messages": [say("developer"), {"role": "user", "content": [part, part], "name": "ann"}]}),
        json!({"messages": [say("system"), say("user"), {"role": "assistant", "refusal": text}, say("user")]}),
        json!({"messages": [say("user")], "tools": tools, "chat_template_kwargs": {"enable_thinking": false}}),
        json!({"messages": [say("user"), calling(solve), result("call00001")], "tools": tools}),
        json!({"messages": [say("user"), calling(call("call00002", "rest", String::new())), result("call00002")],
            "tools": tools}),
    ]
}

#[test]
#[ignore = "needs vLLM"]
fn the_proxys_count_equals_the_engines() {
    let stack = builder().start();
    // No prompt fits this tenant's context, so each refusal tells the proxy's count.
    let client = stack.client().with_key(&stack.tenant(json!({"max_context_tokens": 2}), "1").key);
    for text in TEXTS {
        let chats = chats(text).into_iter().map(|chat| (CHAT, stack.chat(chat)));
        for (path, body) in chats.chain([(COMPLETIONS, stack.completion(json!({"prompt": text})))]) {
            let count = engine().post("/tokenize", &body).expect(200).json()["count"].take();
            let message = client.post(path, &body).expect(400).error()["message"].to_string();
            assert!(
                message.contains(&format!("The prompt has at least {count},")),
                "{count} in {body}, but: {message}"
            );
        }
    }
}

/// The served model's template prints no tools, so the engine is handed templates that do: those in
/// `tokens/tests/templates`, or in the folder that `SALTGATE_TEST_TEMPLATES` names.
#[test]
#[ignore = "needs vLLM"]
fn templates_that_print_tools_give_the_engines_tokens() {
    let model = engine().get("/v1/models").json()["data"][0]["id"].take();
    let mut bundle: Value =
        serde_json::from_str(&saltgate_tokens::fetch(model.as_str().unwrap()).unwrap()).unwrap();
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tokens/tests/templates");
    let folder = std::env::var_os("SALTGATE_TEST_TEMPLATES").map_or(own, Into::into);
    let (mut compared, mut differences) = (0, Vec::new());
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        bundle["chat_template"] = fs::read_to_string(&path).unwrap().into();
        let tokenizer = Tokenizer::from_bundle(&bundle.to_string()).unwrap();
        for mut body in TEXTS.into_iter().flat_map(chats) {
            let chat = serde_json::from_value(body.clone()).unwrap();
            body["chat_template"] = bundle["chat_template"].clone();
            let theirs = engine().post("/tokenize", &body).json()["tokens"].take();
            // Null on both sides is a chat that the template refuses.
            if theirs != json!(tokenizer.encode_chat(&chat).ok()) {
                let their_text =
                    engine().post("/detokenize", &json!({"tokens": theirs})).json()["prompt"].take();
                let our_text = tokenizer.render_chat(&chat).unwrap_or_else(|error| error.to_string());
                differences.push(format!(
                    "{}\nengine: {their_text}\nours:   {}",
                    path.display(),
                    json!(our_text)
                ));
            }
            compared += usize::from(theirs.is_array());
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    println!("{compared} prompts compared");
    assert!(compared >= 84, "the engine must run with --trust-request-chat-template");
}
