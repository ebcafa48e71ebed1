//! `make test-vllm` compares whole templates with the engine. These tests need no engine.

use serde_json::{Value, json};

use crate::{BYTEWISE, load, render};

const TRANSCRIPT: &str = "{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}";

fn run(template: &str, chat: Value) -> String {
    render(&load(&[("tokenizer.json", BYTEWISE), ("chat_template.jinja", template)]).unwrap(), &chat)
}

#[test]
fn values_print_as_in_python() {
    let value = json!({"b": [1, 2.0, 1e-7, 1e16, true, null], "a": {"é<": "it's\n"}, "c": []});
    for (expression, expected) in [
        ("v", r#"{'b': [1, 2.0, 1e-07, 1e+16, True, None], 'a': {'é<': "it's\n"}, 'c': []}"#),
        ("v | tojson", r#"{"b": [1, 2.0, 1e-07, 1e+16, true, null], "a": {"é<": "it's\n"}, "c": []}"#),
        ("v.a | tojson(ensure_ascii=True, separators=(',', ':'))", r#"{"\u00e9<":"it's\n"}"#),
        ("{'z': v.c, 'y': [1]} | tojson(indent=1, sort_keys=True)", "{\n \"y\": [\n  1\n ],\n \"z\": []\n}"),
        ("v.b[4] | string", "True"),
        ("['e\u{301}雪\u{7f}\u{a0}\u{200d}\u{e0001}']", "['e\u{301}雪\\x7f\\xa0\\u200d\\U000e0001']"),
        ("v.missing", ""),
    ] {
        let chat = json!({"messages": [], "chat_template_kwargs": {"v": value}});
        assert_eq!(run(&format!("{{{{ {expression} }}}}"), chat), expected);
    }
}

#[test]
fn parts_are_joined_unless_the_template_reads_them() {
    let parts = json!([{"type": "text", "text": "a"}, {"type": "refusal", "refusal": "b"}]);
    let chat = json!({"messages": [{"role": "user", "content": parts}, {"role": "user", "content": "c"}]});
    assert_eq!(run(TRANSCRIPT, chat.clone()), "user=a\nb;user=c;");
    let looping =
        "{% for m in messages %}{% for part in m.content %}({{ part.text }}){% endfor %}{% endfor %}";
    assert_eq!(run(looping, chat), "(a)(b)(c)");
}

#[test]
fn developer_messages_join_the_system_message_unless_the_template_knows_them() {
    let say = |role, content| json!({"role": role, "content": content});
    let chat = json!({"messages": [say("system", "a"), say("user", "b"), say("developer", "c")]});
    assert_eq!(run(TRANSCRIPT, chat.clone()), "system=a\n\nc;user=b;");
    assert_eq!(run(&format!("{{# 'developer' #}}{TRANSCRIPT}"), chat), "system=a;user=b;developer=c;");
}

#[test]
fn arguments_reach_the_template_as_an_object_and_none_escape_the_count() {
    let template = "{{ messages[0].tool_calls[0].function.arguments | tojson }}";
    for (arguments, expected) in [
        (r#"{"b":1,"a":2}"#, r#"{"b": 1, "a": 2}"#),
        ("", "{}"),
        (r#"{"long":NaN}"#, r#"{"": "{\"long\":NaN}"}"#),
    ] {
        let call = json!({"id": "1", "function": {"name": "f", "arguments": arguments}});
        assert_eq!(
            run(template, json!({"messages": [{"role": "assistant", "tool_calls": [call]}]})),
            expected
        );
    }
}

#[test]
fn reasoning_effort_switches_thinking_unless_the_request_does() {
    for (effort, thinking, expected) in [
        (None, None, ""),
        (Some("none"), None, "False"),
        (Some("low"), None, "True"),
        (Some("low"), Some(false), "False"),
    ] {
        let chat = json!({"messages": [], "reasoning_effort": effort, "chat_template_kwargs": {"enable_thinking": thinking}});
        assert_eq!(run("{{ enable_thinking }}", chat), expected);
    }
}

#[test]
fn a_templates_complaint_is_shown_to_its_author_and_hidden_from_logs() {
    let template = "{{ raise_exception('No: ' + messages[0].content) }}";
    let tokenizer = load(&[("tokenizer.json", BYTEWISE), ("chat_template.jinja", template)]).unwrap();
    let chat =
        serde_json::from_value(json!({"messages": [{"role": "user", "content": "confidential"}]})).unwrap();
    let error = tokenizer.encode_chat(&chat).unwrap_err();
    assert!(error.to_string().ends_with("No: confidential"));
    assert!(!format!("{error:?}").contains("confidential"));
}
