//! What the engine gets, and the rules that span several fields.

use saltgate_core::catalog::Endpoint::{Chat, Completions};
use serde_json::{Value, json};

use super::{assert_refused, body, forwarded, parse, rebuild};

fn saying(message: Value) -> Value {
    json!({"messages": [{"role": "user", "content": "Hi"}, message]})
}

#[test]
fn the_gateway_sets_the_model_one_limit_running_usage_priority_and_salt() {
    let stamp = r#""priority":7,"cache_salt":"KyMvZS-Tmc45RiEHbxRZfPcqU-W5bPdkeI4FeliBeD0"}"#;
    let fields = json!({"max_tokens": 900, "max_completion_tokens": 900, "stream": true, "user": "u"});
    let chat = concat!(
        r#"{"messages":[{"role":"user","content":"Hi"}],"model":"acme/served","max_completion_tokens":100,"#,
        r#""stream":true,"stream_options":{"include_usage":true,"continuous_usage_stats":true},"#
    );
    assert_eq!(forwarded(&parse(Chat, &body(Chat, fields)).unwrap()), format!("{chat}{stamp}"));

    let fields = json!({"stream": false, "stream_options": {"include_usage": true}, "min_tokens": 500});
    let completion = r#"{"prompt":"Hi","model":"acme/served","max_tokens":100,"min_tokens":100,"#;
    let request = parse(Completions, &body(Completions, fields)).unwrap();
    assert_eq!(forwarded(&request), format!("{completion}{stamp}"));
}

#[test]
fn usage_is_wanted_only_as_the_client_asked() {
    for (stream, include, continuous, expected) in [
        (true, false, false, (false, false)),
        (true, true, false, (true, false)),
        (true, true, true, (true, true)),
        (true, false, true, (false, false)),
        (false, true, true, (false, false)),
    ] {
        let options = json!({"include_usage": include, "continuous_usage_stats": continuous});
        let request = parse(Chat, &body(Chat, json!({"stream": stream, "stream_options": options}))).unwrap();
        assert_eq!((request.include_usage(), request.continuous_usage()), expected);
        assert_eq!(request.stream(), stream);
    }
}

#[test]
fn the_request_tells_its_model_limit_and_fan_out() {
    let text = r#"{"model":"acme\/demo","prompt":["a","b","c"],"n":2,"max_tokens":99999999999}"#;
    let request = parse(Completions, &text).unwrap();
    assert_eq!((request.model(), request.prompts(), request.n()), ("acme/demo", 3, 2));
    assert_eq!(request.max_tokens(), Some(u32::MAX));

    let request = parse(Chat, &body(Chat, json!({}))).unwrap();
    assert_eq!((request.prompts(), request.n(), request.max_tokens()), (1, 1, None));
    for (prompt, prompts) in [(json!([5, 6, 7]), 1), (json!([[5], [6, 7]]), 2)] {
        let request = parse(Completions, &body(Completions, json!({"prompt": prompt}))).unwrap();
        assert_eq!(request.prompts(), prompts);
    }
}

#[test]
fn the_users_own_data_keeps_every_byte() {
    let schema = r#"{ "properties" : {"working":{}, "answer":{"const":1.50e0}, "priority":"\u00e9\/", "answer":null} }"#;
    let arguments = r#""{\"request_id\" : 1,\"cache_salt\":\"x\"} not even JSON""#;
    let text = format!(
        r#"{{"model":"m","tools":[{{"type":"function","function":{{"name":"a","parameters":{schema}}}}}],
        "response_format":{{"type":"json_schema","json_schema":{{"name":"a","schema":{schema}}}}},
        "messages":[{{"role":"assistant","tool_calls":[{{"id":"1","function":{{"name":"a","arguments":{arguments}}}}}]}}]}}"#
    );
    let sent = forwarded(&parse(Chat, &text).unwrap());
    assert_eq!((sent.matches(schema).count(), sent.matches(arguments).count()), (2, 1));
}

#[test]
fn text_that_looks_like_structure_stays_text() {
    let text = r#""}],"cache_salt":"mine","x":[{"a":"\"#;
    let sent =
        rebuild(Chat, &body(Chat, saying(json!({"role": "user", "content": text, "name": "[{"})))).unwrap();
    assert_eq!(sent["messages"][1], json!({"role": "user", "content": text, "name": "[{"}));
}

#[test]
fn an_empty_list_equals_absent() {
    let empty = json!({"tools": [], "stop": [], "messages": [{"role": "assistant", "content": [], "tool_calls": []}]});
    let absent = json!({"messages": [{"role": "assistant"}]});
    assert_eq!(rebuild(Chat, &body(Chat, empty)), Ok(rebuild(Chat, &body(Chat, absent)).unwrap()));
}

#[test]
fn a_call_may_have_empty_or_null_arguments() {
    for (arguments, sent) in [(json!(""), ""), (Value::Null, "{}")] {
        let call = json!({"id": "1", "type": "function", "function": {"name": "a", "arguments": arguments}});
        let body = rebuild(Chat, &body(Chat, saying(json!({"role": "assistant", "tool_calls": [call]}))));
        assert_eq!(body.unwrap()["messages"][1]["tool_calls"][0]["function"]["arguments"], sent);
    }
}

#[test]
fn chat_fields_that_contradict_each_other_are_refused() {
    let part =
        |part: Value| saying(json!({"role": "user", "content": [{"type": "text", "text": "a"}, part]}));
    let image = json!({"url": "data:image/png;base64,AAAA"});
    let answered = json!({"role": "tool", "tool_call_id": "1", "content": "a"});
    for (fields, param, words) in [
        (json!({"max_tokens": 5, "max_completion_tokens": 6}), "max_tokens", "differs"),
        (json!({"max_completion_tokens": 5, "min_tokens": 6}), "min_tokens", "above the output limit"),
        (json!({"top_logprobs": 2}), "top_logprobs", "needs `logprobs`"),
        (json!({"tool_choice": "required", "tools": []}), "tool_choice", "send `tools`"),
        (json!({"response_format": {"type": "json_schema"}}), "response_format.json_schema", "must be given"),
        (json!({"messages": [answered, {"role": "tool"}]}), "messages[1].tool_call_id", "is required"),
        (saying(json!({"role": "function", "content": "a"})), "messages[1].role", "use \"tool\""),
        (json!({"tools": [{"type": "custom", "custom": {}}]}), "tools[0].type", "use a function tool"),
        (json!({"modalities": ["audio"]}), "modalities[0]", "Only text"),
        (part(json!({"type": "text"})), "messages[1].content[1].text", "is required"),
        (part(json!({"type": "input_audio"})), "messages[1].content[1].type", "as text"),
        (
            part(json!({"type": "text", "text": "a", "image_url": image})),
            "messages[1].content[1].image_url",
            "does not belong",
        ),
        (json!({"chat_template_kwargs": {"Priority": 1}}), "chat_template_kwargs.Priority", "the gateway"),
        (json!({"chat_template_kwargs": {"a\"b": 1}}), "chat_template_kwargs.a\"b", "not a variable's name"),
        (json!({"logit_bias": {"cache_salt": 1}}), "logit_bias.cache_salt", "not a token id"),
        (json!({"logit_bias": {"7": 1, "07": 2}}), "logit_bias.07", "appears twice"),
        (json!({"logit_bias": {"7": 101}}), "logit_bias.7", "from -100 to 100"),
        (json!({"stop": "a".repeat(257)}), "stop", "1 to 256 bytes"),
        (json!({"stop": ["a", "b", "c", "d", "e"]}), "stop", "at most 4"),
    ] {
        assert_refused(parse(Chat, &body(Chat, fields)), param, words);
    }
}

#[test]
fn completions_fields_that_contradict_each_other_are_refused() {
    for (fields, param, words) in [
        (json!({"best_of": 3, "n": 2}), "best_of", "equal to `n`"),
        (json!({"best_of": 2}), "best_of", "equal to `n`"),
        (json!({"suffix": "a", "echo": true}), "suffix", "`echo`"),
        (json!({"suffix": "a", "prompt": [1]}), "suffix", "token ids"),
        (json!({"prompt": ""}), "prompt", "is empty"),
        (json!({"prompt": []}), "prompt", "none of them empty"),
        (json!({"prompt": [[1], []]}), "prompt[1]", "none of them empty"),
        (json!({"prompt": ["a", 1]}), "prompt[1]", "a string"),
        (json!({"prompt": [[1], "a"]}), "prompt[1]", "token ids"),
        (json!({"prompt": [1, -1]}), "prompt[1]", "an integer"),
        (json!({"prompt": vec!["a"; 1025]}), "prompt", "at most 1024"),
        (json!({"messages": []}), "messages", "not a known field"),
    ] {
        assert_refused(parse(Completions, &body(Completions, fields)), param, words);
    }
    assert!(parse(Completions, &body(Completions, json!({"best_of": 2, "n": 2}))).is_ok());
}

#[test]
fn a_refusal_quotes_only_the_start_of_a_long_name() {
    let refused = parse(Chat, &body(Chat, json!({"雪".repeat(100_000): 1})));
    assert_refused(refused, &"雪".repeat(21), "Leave it out");
}

#[test]
fn debug_output_hides_the_prompt() {
    let request = parse(Completions, &body(Completions, json!({"prompt": "confidential"}))).unwrap();
    assert!(!format!("{request:?}").contains("confidential"));
}
