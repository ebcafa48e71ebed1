//! What depends on the model: its abilities, and its count of a prompt.

use saltgate_core::{
    admit::PromptSize,
    catalog::{
        Endpoint::{self, Chat, Completions},
        Model,
    },
};
use saltgate_tokens::Tokenizer;
use serde_json::{Value, json};

use super::{assert_refused, body, estimate::bytewise, parse};
use crate::refusal::Refusal;

pub(crate) fn plain_model() -> Model {
    let model = json!({"name": "m", "aliases": [], "pool": "p", "tokenizer": "", "context_tokens": 100,
        "max_output_tokens": 10, "default_output_tokens": 10, "max_n": 1, "vision": false, "suffix": false,
        "template_kwargs": ["enable_thinking"], "prices": [], "created_at": 0});
    serde_json::from_value(model).unwrap()
}

fn check(endpoint: Endpoint, fields: &Value, model: &Model, tokenizer: &Tokenizer) -> Result<(), Refusal> {
    parse(endpoint, &body(endpoint, fields.clone())).unwrap().check_against(model, tokenizer)
}

#[test]
fn images_suffixes_and_template_variables_need_a_model_that_has_them() {
    let able = Model { vision: true, suffix: true, template_kwargs: vec!["style".into()], ..plain_model() };
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let tokenizer = Tokenizer::simulated();
    for (endpoint, fields, param) in [
        (
            Chat,
            json!({"messages": [{"role": "user", "content": [image]}]}),
            "messages[0].content[0].image_url.url",
        ),
        (Chat, json!({"chat_template_kwargs": {"style": "terse"}}), "chat_template_kwargs.style"),
        (Completions, json!({"suffix": "end"}), "suffix"),
    ] {
        assert_refused(check(endpoint, &fields, &plain_model(), &tokenizer), param, "This model");
        assert_eq!(check(endpoint, &fields, &able, &tokenizer), Ok(()));
    }
}

#[test]
fn token_ids_must_be_the_models_own() {
    let (model, tokenizer) = (plain_model(), bytewise(None, Value::Null));
    assert_eq!(check(Completions, &json!({"prompt": [0, 255]}), &model, &tokenizer), Ok(()));
    for (fields, param) in
        [(json!({"prompt": [[1], [256, 2]]}), "prompt"), (json!({"logit_bias": {"256": 1}}), "logit_bias")]
    {
        assert_refused(check(Completions, &fields, &model, &tokenizer), param, "vocabulary of 256");
    }
}

#[test]
fn a_model_without_a_template_serves_no_chat() {
    let refused = check(Chat, &json!({}), &plain_model(), &bytewise(None, Value::Null));
    assert_refused(refused, "messages", "use /v1/completions");
}

#[test]
fn a_templates_complaint_reaches_the_client() {
    let tokenizer = bytewise(Some("{{ raise_exception('Roles must alternate') }}"), Value::Null);
    let counted = parse(Chat, &body(Chat, json!({}))).unwrap().count(&tokenizer);
    assert_refused(counted, "messages", "Roles must alternate");
}

#[test]
fn each_prompt_of_a_list_is_counted() {
    for prompt in [json!(["one two", "one\ntwo three"]), json!([[1, 2], [1, 2, 3]])] {
        let request = parse(Completions, &body(Completions, json!({"prompt": prompt}))).unwrap();
        assert_eq!(
            request.count(&Tokenizer::simulated()),
            Ok(PromptSize { total: 5, longest: 3, prompts: 2 })
        );
    }
}

#[test]
fn counting_stops_soon_after_the_context_is_full() {
    let long = "a".repeat(4 << 20);
    for (endpoint, fields) in [
        (Chat, json!({"messages": [{"role": "user", "content": long}]})),
        (Completions, json!({"prompt": ["a", long, long]})),
    ] {
        let request = parse(endpoint, &body(endpoint, fields)).unwrap();
        let size = request.count_within(&Tokenizer::simulated(), 1_000).unwrap();
        assert!(size.longest >= 1_000 && size.total < 3_000, "{size:?}");
        let whole = request.count(&Tokenizer::simulated()).unwrap();
        assert_eq!(request.count_within(&Tokenizer::simulated(), whole.longest + 1).unwrap(), whole);
    }
}

#[test]
fn the_other_endpoints_input_is_pointed_to_this_ones() {
    assert_refused(parse(Chat, &body(Chat, json!({"prompt": "a"}))), "prompt", "Did you mean `messages`?");
    assert_refused(
        parse(Completions, &body(Completions, json!({"messages": []}))),
        "messages",
        "Did you mean `prompt`?",
    );
}
