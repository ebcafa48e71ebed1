//! The estimate is never below the count. A vocabulary of single bytes is the hardest case for it.

use std::{fs, path::Path, sync::LazyLock};

use proptest::{collection::vec, option, prelude::*, sample::select};
use saltgate_core::catalog::Endpoint::{self, Chat, Completions};
use saltgate_tokens::Tokenizer;
use serde_json::{Value, json};

use super::{body, parse};

/// A tokenizer that makes one token of each byte.
pub fn bytewise(template: Option<&str>, normalizer: Value) -> Tokenizer {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tokens/tests/bytewise");
    let mut vocabulary: Value =
        serde_json::from_slice(&fs::read(files.join("tokenizer.json")).unwrap()).unwrap();
    vocabulary["normalizer"] = normalizer;
    let folder = tempfile::tempdir().unwrap();
    let config = json!({"chat_template": template, "bos_token": "<s>", "eos_token": "</s>"});
    fs::write(folder.path().join("tokenizer.json"), vocabulary.to_string()).unwrap();
    fs::write(folder.path().join("tokenizer_config.json"), config.to_string()).unwrap();
    Tokenizer::from_bundle(&saltgate_tokens::fetch(folder.path().to_str().unwrap()).unwrap()).unwrap()
}

/// One for each template in `tokens/tests/templates`, or in the folder that `SALTGATE_TEST_TEMPLATES` names.
static TOKENIZERS: LazyLock<Vec<(String, Tokenizer)>> = LazyLock::new(|| {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tokens/tests/templates");
    let folder = std::env::var_os("SALTGATE_TEST_TEMPLATES").map_or(own, Into::into);
    let mut tokenizers = vec![
        ("simulated".to_owned(), Tokenizer::simulated()),
        ("normalizing".to_owned(), bytewise(Some("{{ messages | tojson }}"), json!({"type": "NFC"}))),
    ];
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let template = fs::read_to_string(&path).unwrap();
        tokenizers.push((path.display().to_string(), bytewise(Some(&template), Value::Null)));
    }
    tokenizers
});

fn text() -> impl Strategy<Value = String> {
    let pieces = &[
        "a",
        " ",
        "\n",
        "\"",
        "'",
        "\\",
        "<",
        "\u{1}",
        "\u{7f}",
        "\u{85}",
        "\u{200d}",
        "é",
        "雪",
        "🙂",
        "\u{1d160}",
    ];
    let run = (select(&pieces[..]), prop_oneof![4 => 0..3usize, 1 => 0..600usize]);
    vec(run, 0..3).prop_map(|runs| runs.iter().map(|(piece, n)| piece.repeat(*n)).collect())
}

fn data() -> impl Strategy<Value = Value> {
    let scalars = vec![json!(0), json!(1e15), json!(null), json!(true), json!([]), json!({})];
    let nested = |(depth, len)| (0..depth).fold(json!(vec![0; len]), |inner, _| json!([inner]));
    let leaf =
        prop_oneof![select(scalars), text().prop_map(Value::from), (0..40, 0..80usize).prop_map(nested)];
    leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((text(), inner), 0..4).prop_map(Value::from_iter)
        ]
    })
}

fn tool() -> impl Strategy<Value = Value> {
    let property = (select(&["string", "array", "object"][..]), text(), data())
        .prop_map(|(kind, about, default)| json!({"type": kind, "description": about, "default": default}));
    (option::of(text()), option::of(vec((text(), property), 0..4))).prop_map(|(about, properties)| {
        let schema = properties.map(|all| json!({"type": "object", "properties": Value::from_iter(all)}));
        json!({"function": {"name": "f", "description": about, "parameters": schema}})
    })
}

fn content() -> impl Strategy<Value = Value> {
    let part = text().prop_map(|text| json!({"type": "text", "text": text}));
    prop_oneof![3 => text().prop_map(Value::from), 1 => vec(part, 0..4).prop_map(Value::from)]
}

/// A user's message and the assistant's answer, which may go through tools.
fn turn() -> impl Strategy<Value = Vec<Value>> {
    let calls = vec((vec((text(), data()), 0..3), text()), 0..3);
    (content(), calls, option::of(text()), content()).prop_map(|(question, calls, reasoning, answer)| {
        let mut messages = vec![json!({"role": "user", "content": question})];
        for (arguments, result) in calls {
            let function = json!({"name": result, "arguments": Value::from_iter(arguments).to_string()});
            messages.push(
                json!({"role": "assistant", "tool_calls": [{"id": "abcdefghi", "function": function}]}),
            );
            messages.push(json!({"role": "tool", "tool_call_id": "abcdefghi", "content": result}));
        }
        messages.push(json!({"role": "assistant", "content": answer, "reasoning": reasoning}));
        messages
    })
}

fn chat() -> impl Strategy<Value = Value> {
    let system = option::of((select(&["system", "developer"][..]), content()));
    let effort = option::of(select(&["none", "minimal", "high"][..]));
    (system, vec(turn(), 0..3), content(), vec(tool(), 0..3), effort, option::of(data())).prop_map(
        |(system, turns, question, tools, effort, style)| {
            let system = system.map(|(role, content)| json!({"role": role, "content": content}));
            let last = json!({"role": "user", "content": question});
            let messages: Value = system.into_iter().chain(turns.concat()).chain([last]).collect();
            json!({"messages": messages, "tools": tools, "reasoning_effort": effort,
                "chat_template_kwargs": {"style": style}})
        },
    )
}

fn assert_bounded(endpoint: Endpoint, fields: Value) {
    let request = parse(endpoint, &body(endpoint, fields)).unwrap();
    for (name, tokenizer) in TOKENIZERS.iter() {
        let count = match request.count(tokenizer) {
            // Our own templates take every chat here. Those of real models may refuse some.
            Err(_) if std::env::var_os("SALTGATE_TEST_TEMPLATES").is_some() => continue,
            counted => counted.unwrap(),
        };
        let estimate = request.estimate(tokenizer);
        let bounded = estimate.total >= count.total && estimate.longest >= count.longest;
        assert!(bounded && estimate.prompts == count.prompts, "{name}: {estimate:?} is below {count:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_chats_estimate_is_never_below_its_count(chat in chat()) {
        assert_bounded(Chat, chat);
    }

    #[test]
    fn a_completions_estimate_is_never_below_its_count(prompts in vec(text(), 1..4), suffix in option::of(text())) {
        let prompts: Vec<_> = prompts.iter().map(|prompt| format!("a{prompt}")).collect();
        assert_bounded(Completions, json!({"prompt": prompts, "suffix": suffix}));
    }
}

#[test]
fn markers_and_repeats_that_a_template_adds_are_estimated() {
    let exchange = [json!({"role": "user"}), json!({"role": "assistant"})];
    let call = json!({"id": "", "function": {"name": ""}});
    let numbers = format!("{{\"a\":[{}0]}}", "1e15,".repeat(2000));
    let growing = json!({"id": "", "function": {"name": "", "arguments": numbers}});
    for fields in [
        json!({"messages": vec![exchange; 2000].concat()}),
        json!({"messages": [{"role": "user", "content": vec![json!({"type": "text", "text": ""}); 2000]}]}),
        json!({"messages": [{"role": "user"}, {"role": "assistant", "tool_calls": vec![call; 512]}]}),
        json!({"messages": [{"role": "user"}, {"role": "assistant", "tool_calls": [growing]}]}),
        json!({"messages": [{"role": "user"}, {"role": "assistant", "reasoning": "a".repeat(5000)}]}),
        json!({"tools": vec![json!({"function": {"name": "f"}}); 512]}),
    ] {
        assert_bounded(Chat, fields);
    }
}

#[test]
fn the_estimate_of_plain_text_stays_near_its_bytes() {
    let fields = json!({"messages": [{"role": "user", "content": "word ".repeat(2000)}]});
    let estimate = parse(Chat, &body(Chat, fields)).unwrap().estimate(&Tokenizer::simulated());
    assert!((10_000..10_200).contains(&estimate.total), "{estimate:?}");
}
