//! A conversation in another dialect reaches the engine as the same conversation in chat does.

use saltgate_core::{
    catalog::Endpoint::{self, Chat, Embeddings, Messages, Responses},
    salt::Salt,
};
use serde_json::{Value, json};

use super::{assert_refused, body, forwarded, parse, rebuild};

const PNG: &str = "data:image/png;base64,AAAA";

#[track_caller]
fn assert_means(endpoint: Endpoint, fields: Value, chat: Value) {
    assert_eq!(
        rebuild(endpoint, &body(endpoint, fields)).unwrap(),
        rebuild(Chat, &body(Chat, chat)).unwrap()
    );
}

#[test]
fn a_tool_round_trip_with_reasoning_and_an_image_is_the_same_in_every_dialect() {
    let (schema, arguments) = (json!({"properties": {"z": {}, "priority": {}}}), r#"{"z":"é\n"}"#);
    let call = |id| json!({"id": id, "function": {"name": "look", "arguments": arguments}});
    let chat = json!({
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Look."},
            {"role": "assistant", "content": "Looking.", "reasoning": "Hm.", "tool_calls": [call("a"), call("b")]},
            {"role": "tool", "content": "Seen.", "tool_call_id": "a"},
            {"role": "tool", "content": "Dark.", "tool_call_id": "b"},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PNG}}]},
            {"role": "user", "content": "And?"},
        ],
        "tools": [{"function": {"name": "look", "description": "Looks.", "parameters": schema}}],
        "tool_choice": {"function": {"name": "look"}},
        "parallel_tool_calls": false,
        "response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}},
        "reasoning_effort": "high", "temperature": 0.5, "top_k": 3, "stream": true,
    });

    let call = |id| json!({"call_id": id, "name": "look", "arguments": arguments, "type": "function_call"});
    let seen = json!([{"type": "input_text", "text": "Seen."}, {"type": "input_image", "image_url": PNG}]);
    let responses = json!({
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Look."}]},
            {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
            call("a"), call("b"),
            {"type": "function_call_output", "call_id": "a", "output": seen},
            {"type": "function_call_output", "call_id": "b", "output": "Dark."},
            {"role": "user", "content": "And?"},
        ],
        "tools": [{"type": "function", "name": "look", "description": "Looks.", "parameters": schema}],
        "tool_choice": {"type": "function", "name": "look"},
        "parallel_tool_calls": false,
        "text": {"format": {"type": "json_schema", "name": "output", "schema": schema}},
        "reasoning": {"effort": "high"}, "temperature": 0.5, "top_k": 3, "stream": true,
    });
    assert_means(Responses, responses, chat.clone());

    let call = |id| json!({"type": "tool_use", "id": id, "name": "look", "input": {"z": "é\n"}});
    let image =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    let messages = json!({
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {}}],
        "messages": [
            {"role": "user", "content": "Look."},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": ""}, {"type": "text", "text": "Looking."}, call("a"), call("b"),
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "Seen."}, image]},
                {"type": "tool_result", "tool_use_id": "b", "content": "Dark."},
                {"type": "text", "text": "And?"},
            ]},
        ],
        "tools": [{"name": "look", "description": "Looks.", "input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "look", "disable_parallel_tool_use": true},
        "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": schema}},
        "thinking": {"type": "adaptive"}, "temperature": 0.5, "top_k": 3, "stream": true,
    });
    assert_means(Messages, messages, chat);
}

#[test]
fn thinking_that_is_off_says_so_and_stop_sequences_pass() {
    let fields = json!({"thinking": {"type": "disabled"}, "stop_sequences": ["a"]});
    assert_means(Messages, fields, json!({"reasoning_effort": "none", "stop": ["a"]}));
}

#[test]
fn only_a_reference_that_a_round_trip_can_do_without_is_left_out() {
    let (hi, reference) =
        (json!({"role": "user", "content": "Hi"}), |id| json!({"type": "item_reference", "id": id}));
    let input = json!([hi, reference("rs_1"), reference("msg_1"), {"type": "function_call", "call_id": "a", "name": "f"}]);
    let turn = json!({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f"}}]});
    assert_means(Responses, json!({"input": input}), json!({"messages": [hi, turn]}));
    let lost = json!({"input": [hi, reference("msg_1"), hi]});
    assert_refused(parse(Responses, &body(Responses, lost)), "input[1]", "store: false");
}

#[test]
fn what_cannot_be_served_is_refused_by_its_own_name_with_what_to_do() {
    let said = |role, block| json!({"messages": [{"role": role, "content": [block]}]});
    let remote = json!({"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}});
    let calls = vec![json!({"type": "function_call", "call_id": "a", "name": "f"}); 513];
    for (endpoint, fields, param, advice) in [
        (Responses, json!({"input": calls}), "input", "at most 512"),
        (
            Responses,
            json!({"previous_response_id": "resp_1"}),
            "previous_response_id",
            "send the whole conversation",
        ),
        (Responses, json!({"store": true}), "store", "send the whole conversation"),
        (Responses, json!({"background": true}), "background", "set `stream`"),
        (Responses, json!({"tools": [{"type": "web_search"}]}), "tools[0]", "run it yourself"),
        (Responses, json!({"input": [{"type": "web_search_call"}]}), "input[0]", "run it yourself"),
        (Responses, json!({"input": [{"type": "item_reference", "id": "rs_1"}]}), "input", "no message"),
        (
            Messages,
            json!({"tools": [{"type": "bash_20250124", "name": "bash"}]}),
            "tools[0]",
            "run it yourself",
        ),
        (
            Messages,
            said("assistant", json!({"type": "text", "text": "{"})),
            "messages",
            "End with the user's",
        ),
        (
            Messages,
            said("user", json!({"type": "thinking", "thinking": ""})),
            "messages[0].content[0]",
            "cannot have",
        ),
        (Messages, said("user", remote), "messages[0].content[0].source", "in base64"),
        (Embeddings, json!({"input": [[1, 2]]}), "input[0]", "check_embedding_ctx_length"),
        (Embeddings, json!({"input": ["a", ""]}), "input[1]", "is empty"),
    ] {
        assert_refused(parse(endpoint, &body(endpoint, fields)), param, advice);
    }
}

#[test]
fn an_image_is_named_by_its_bytes_and_its_salt() {
    let names = |salt: &Salt| {
        let parts = [PNG, "data:image/png;base64,BBBB", PNG]
            .map(|url| json!({"type": "input_image", "image_url": url}));
        let request =
            parse(Responses, &body(Responses, json!({"input": [{"role": "user", "content": parts}]})));
        let sent: Value =
            serde_json::from_str(&forwarded(&request.unwrap().with_salted_images(salt))).unwrap();
        [0, 1, 2].map(|index| sent["messages"][0]["content"][index]["uuid"].as_str().unwrap().to_owned())
    };
    let (salt, other) = (Salt::random(), Salt::random());
    let [first, second, again] = names(&salt);
    assert!(first == again && first != second && first == names(&salt)[0] && !names(&other).contains(&first));
}
