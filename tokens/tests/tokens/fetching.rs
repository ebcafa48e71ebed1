use saltgate_tokens::{SIMULATED, Tokenizer, fetch};
use serde_json::{Value, json};

use crate::{BYTEWISE, load, render};

fn greeting(tools: Value) -> Value {
    json!({"messages": [{"role": "user", "content": "Hi"}], "tools": tools})
}

#[test]
fn a_folder_gives_its_vocabulary_and_special_tokens() {
    let config = json!({
        "chat_template": "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}",
        "bos_token": {"content": "<s>"},
        "added_tokens_decoder": {"256": {"content": "<s>", "special": true, "single_word": false,
            "lstrip": false, "rstrip": false, "normalized": false}},
    });
    let tokenizer = load(&[
        ("tokenizer.json", BYTEWISE),
        ("tokenizer_config.json", &config.to_string()),
        ("special_tokens_map.json", r#"{"bos_token": "overruled", "eos_token": "."}"#),
    ])
    .unwrap();
    let chat = serde_json::from_value(greeting(Value::Null)).unwrap();
    assert_eq!(tokenizer.encode_chat(&chat).unwrap(), [256, 72, 105, 46]);
    assert_eq!(tokenizer.encode("é").unwrap(), [0xc3, 0xa9]);
    assert_eq!(tokenizer.vocab_size(), 257);
}

#[test]
fn a_template_file_overrules_the_configuration_and_tools_have_their_own() {
    let named = json!({"chat_template": [
        {"name": "tool_use", "template": "configured tools"}, {"name": "default", "template": "configured"}]});
    let config = named.to_string();
    let mut files = vec![("tokenizer.json", BYTEWISE), ("tokenizer_config.json", &config)];
    let chats = [greeting(json!([])), greeting(json!([{"function": {"name": "f"}}]))];
    let rendered = |files: &[_]| chats.each_ref().map(|chat| render(&load(files).unwrap(), chat));
    assert_eq!(rendered(&files), ["configured", "configured tools"]);
    files.extend([
        ("chat_template.jinja", "file"),
        ("additional_chat_templates/tool_use.jinja", "file tools"),
    ]);
    assert_eq!(rendered(&files), ["file", "file tools"]);
}

#[test]
fn a_tokenizers_own_truncation_does_not_shorten_a_count() {
    let mut vocabulary: Value = serde_json::from_str(BYTEWISE).unwrap();
    vocabulary["truncation"] =
        json!({"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0});
    let tokenizer = load(&[("tokenizer.json", &vocabulary.to_string())]).unwrap();
    assert_eq!(tokenizer.encode("abcdef").unwrap().len(), 6);
}

#[test]
fn a_declared_gpt2_class_overrules_the_files_splitting_where_it_does_at_the_engine() {
    let mut vocabulary: Value = serde_json::from_str(BYTEWISE).unwrap();
    let steps = json!([{"type": "Digits", "individual_digits": true}, vocabulary["pre_tokenizer"]]);
    vocabulary["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
    vocabulary["model"]["vocab"]["ĠĠ"] = 256.into();
    vocabulary["model"]["merges"] = json!(["Ġ Ġ"]);
    for (class, kind, expected) in [
        ("GPT2Tokenizer", "llama", &[97, 32, 32, 49][..]),
        ("GPT2Tokenizer", "granite", &[97, 256, 49]),
        ("PreTrainedTokenizerFast", "llama", &[97, 256, 49]),
    ] {
        let tokenizer = load(&[
            ("tokenizer.json", &vocabulary.to_string()),
            ("tokenizer_config.json", &json!({"tokenizer_class": class}).to_string()),
            ("config.json", &json!({"model_type": kind}).to_string()),
        ]);
        assert_eq!(tokenizer.unwrap().encode("a  1").unwrap(), expected, "{class} in {kind}");
    }
}

#[test]
fn files_that_cannot_be_used_are_named() {
    for (files, cause) in [
        (vec![], "tokenizer.json is missing"),
        (vec![("tokenizer.json", "{")], "tokenizer.json is malformed"),
        (vec![("tokenizer.json", r#"{"model": {"type": "Other"}}"#)], "not supported"),
        (
            vec![("tokenizer.json", BYTEWISE), ("tokenizer_config.json", "[]")],
            "tokenizer_config.json is malformed",
        ),
        (vec![("tokenizer.json", BYTEWISE), ("chat_template.jinja", "{% if %}")], "does not compile"),
    ] {
        let error = load(&files).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_source_that_is_no_folder_and_no_hub_name_is_refused() {
    for source in ["", "/no/such/folder", "./missing", "a/b/c", "a/../b", "a/b?c", "a/b@"] {
        assert!(
            fetch(source).unwrap_err().to_string().contains("neither a folder nor a hub name"),
            "{source}"
        );
    }
}

#[test]
fn a_bundle_of_a_later_format_is_refused() {
    let bundle = fetch(SIMULATED).unwrap();
    assert!(Tokenizer::from_bundle(&bundle).is_ok());
    let error = Tokenizer::from_bundle(&bundle.replace("\"format\":1", "\"format\":2")).err().unwrap();
    assert!(error.to_string().contains("has format 2"));
}
