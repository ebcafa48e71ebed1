//! Every rule of the policy, tried on every field of every object that its tables describe.

use saltgate_core::catalog::Endpoint;
use serde_json::{Value, json};

use super::{assert_refused, rebuild};
use crate::{
    refusal::Refusal,
    request::{
        policy,
        rebuild::Rebuilder,
        schema::{Absent, Action, Field, Shape, Slot, Table},
    },
};

/// One object inside a valid body.
#[derive(Clone)]
struct Site {
    endpoint: Endpoint,
    table: &'static Table,
    body: Value,
    pointer: String,
    /// What comes before a field's name in `param`.
    prefix: String,
    /// Its `type` is what picks its table.
    is_tagged: bool,
}

impl Site {
    fn object(&mut self) -> &mut Value {
        self.body.pointer_mut(&self.pointer).unwrap()
    }

    /// With `field` set to a valid value, and whatever must go with it.
    fn having(&self, field: &Field) -> Self {
        let mut site = self.with(&name(field), sample(field.shape));
        let object = site.object();
        match field.slot {
            Some(Slot::TopLogprobs) => object["logprobs"] = true.into(),
            Some(Slot::ToolChoice) => object["tools"] = json!([{"function": {"name": "a"}}]),
            Some(Slot::FormatSchema) => object["type"] = field.name.into(),
            Some(Slot::PartRefusal | Slot::PartImage) => {
                *object = json!({"type": field.name, field.name: sample(field.shape)});
            }
            _ => {}
        }
        site
    }

    fn with(&self, name: &str, value: Value) -> Self {
        let mut site = self.clone();
        site.object()[name] = value;
        site
    }

    fn without(&self, name: &str) -> Self {
        let mut site = self.clone();
        site.object().as_object_mut().unwrap().shift_remove(name);
        site
    }

    fn send(&self) -> Result<Value, Refusal> {
        self.check(&self.body.to_string())
    }

    /// What the engine gets; or for another dialect, what its translation does.
    fn check(&self, body: &str) -> Result<Value, Refusal> {
        if self.endpoint.upstream() == self.endpoint {
            return rebuild(self.endpoint, &body);
        }
        Rebuilder::run(policy::body(self.endpoint), body)
            .map(|(json, ..)| serde_json::from_str(&json).unwrap())
    }

    /// With one more member, whose name is written exactly as given.
    fn send_with_raw(&self, name: &str, value: Value) -> Result<Value, Refusal> {
        self.check(&self.with("PLACEHOLDER", value).body.to_string().replace("PLACEHOLDER", name))
    }

    fn param(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

fn name(field: &Field) -> String {
    field.name.replace('*', "other")
}

fn smallest(table: &Table) -> Value {
    let needed = |field: &&Field| {
        !matches!(field.absent, Absent::Allowed) || matches!(field.slot, Some(Slot::PartText))
    };
    table.fields().filter(needed).map(|field| (field.name, sample(field.shape))).collect()
}

fn sample(shape: Shape) -> Value {
    match shape {
        Shape::Bool => true.into(),
        Shape::False => false.into(),
        Shape::Integer(min, max) => 1.clamp(min, max).into(),
        Shape::Number(..) => 0.5.into(),
        Shape::Text | Shape::Short(_) | Shape::Prompt | Shape::Input | Shape::ImageData => "é \"a\"".into(),
        Shape::Arguments => r#"{"priority": 1}"#.into(),
        Shape::Choice(choices) => choices[0].into(),
        Shape::Object(table) | Shape::Tagged(&[table, ..]) => smallest(table),
        Shape::Tagged(&[]) => unreachable!(),
        Shape::List { of, .. } => json!([sample(*of)]),
        Shape::TextOr(_, other) => sample(*other),
        Shape::OwnObject | Shape::OwnValue | Shape::Parameters => json!({"cache_salt": 1, "a": null}),
        Shape::OwnList => json!([{"request_id": 1}]),
        Shape::DataUrl => "data:image/png;base64,AAAA".into(),
        Shape::LogitBias => json!({"17": -100}),
        Shape::TemplateVariables => json!({"enable_thinking": false}),
    }
}

/// Values of other types, and those just beyond the shape's bounds.
fn misfits(shape: Shape) -> Vec<Value> {
    let mut values = match shape {
        Shape::OwnValue => return Vec::new(),
        Shape::Bool => vec![json!("true"), json!(1)],
        Shape::False => vec![json!(true), json!(0)],
        Shape::Integer(min, max) => {
            let below = min.checked_sub(1).map(Value::from);
            [json!("1"), json!(1.0), json!(true), json!(max as u64 + 1)].into_iter().chain(below).collect()
        }
        Shape::Number(min, max) => vec![json!("0.5"), json!(true), json!(min - 0.01), json!(max + 0.01)],
        Shape::Short(max) => vec![json!(1), json!(""), json!("é".repeat(max / 2 + 1))],
        Shape::Choice(choices) => vec![json!(1), json!("other"), json!(choices[0].to_uppercase())],
        Shape::List { of, min, max } => {
            let short = (min > 0).then(|| json!([]));
            [json!("a"), json!(vec![sample(*of); max + 1])].into_iter().chain(short).collect()
        }
        Shape::DataUrl => vec![
            json!(1),
            json!("https://example.com/a.png"),
            json!("file:///a.png"),
            json!("data:,;base64,"),
        ],
        Shape::Text | Shape::Arguments | Shape::ImageData | Shape::TextOr(..) | Shape::Prompt => {
            vec![json!(1), json!(true)]
        }
        _ => vec![json!(1), json!("{}")],
    };
    values.extend(match sample(shape) {
        Value::Object(_) => Some(json!([{}])),
        _ => Some(json!({"a": 1})),
    });
    values
}

fn sites() -> Vec<Site> {
    let root = |endpoint| {
        let table = policy::body(endpoint);
        Site {
            endpoint,
            table,
            body: smallest(table),
            pointer: String::new(),
            prefix: String::new(),
            is_tagged: false,
        }
    };
    let (mut waiting, mut found) = (Vec::from(Endpoint::ALL.map(root)), Vec::new());
    while let Some(site) = waiting.pop() {
        for field in site.table.fields() {
            let (tables, listed) = field.shape.tables();
            let (step, index) = if listed { ("/0", "[0]") } else { ("", "") };
            let pointer = format!("{}/{}{step}", site.pointer, field.name);
            let prefix = format!("{}{}{index}.", site.prefix, field.name);
            for table in tables {
                let is_tagged = site.endpoint.upstream() != site.endpoint && !table.kinds().is_empty();
                let mut inner = Site {
                    table,
                    pointer: pointer.clone(),
                    prefix: prefix.clone(),
                    is_tagged,
                    ..site.having(field)
                };
                *inner.object() = smallest(table);
                waiting.push(inner);
            }
        }
        found.push(site);
    }
    found
}

fn fields(wanted: impl Fn(Action) -> bool) -> Vec<(Site, &'static Field)> {
    let of = |site: Site| {
        site.table.fields().skip(site.is_tagged.into()).map(move |field| (site.having(field), field))
    };
    let fields: Vec<_> = sites().into_iter().flat_map(of).filter(|(_, field)| wanted(field.action)).collect();
    assert!(!fields.is_empty());
    fields
}

#[test]
fn the_matrix_reaches_the_deepest_objects_and_each_table_fits_the_parser() {
    let sites = sites();
    for prefix in [
        "messages[0].content[0].image_url.",
        "messages[0].tool_calls[0].function.",
        "input[0].output[0].",
        "messages[0].content[0].content[0].source.",
    ] {
        assert!(sites.iter().any(|site| site.prefix == prefix), "{prefix}");
    }
    assert!(sites.iter().all(|site| site.table.fields().count() <= 64));
}

#[test]
fn a_field_that_passes_reaches_the_engine_unchanged() {
    for (site, field) in fields(|action| action == Action::Pass) {
        let sent = site.send().unwrap_or_else(|refusal| panic!("{refusal}"));
        let pointer = format!("{}/{}", site.pointer, field.name);
        assert_eq!(sent.pointer(&pointer), Some(&sample(field.shape)), "{pointer}");
    }
}

#[test]
fn whatever_a_dialect_allows_is_translated_or_refused_by_a_field_of_its_own() {
    for (site, field) in fields(|action| action != Action::Refuse) {
        if let Err(refusal) = rebuild(site.endpoint, &site.body) {
            let named = refusal.param().unwrap().split(['[', '.']).next().unwrap();
            assert!(site.body.get(named).is_some(), "{}: {refusal}", site.param(field.name));
        }
    }
}

#[test]
fn an_ignored_field_changes_nothing() {
    for (site, field) in fields(|action| action == Action::Ignore) {
        let sent = site.send().unwrap_or_else(|refusal| panic!("{refusal}"));
        assert_eq!(Ok(sent), site.without(&name(field)).send(), "{}", site.param(field.name));
    }
}

#[test]
fn a_refused_field_is_named_with_advice() {
    for (site, field) in fields(|action| action == Action::Refuse) {
        assert!(!field.note.is_empty());
        assert_refused(site.send(), &site.param(&name(field)), field.note);
    }
}

#[test]
fn null_equals_absent() {
    for (site, field) in fields(|_| true) {
        let name = name(field);
        assert_eq!(site.with(&name, Value::Null).send(), site.without(&name).send(), "{}", site.param(&name));
    }
    for site in sites() {
        for name in ["unheard_of", "cache_salt"] {
            assert_eq!(site.with(name, Value::Null).send(), Ok(site.send().unwrap()));
        }
    }
}

#[test]
fn an_absent_field_is_refused_or_filled_in_as_the_table_says() {
    for (site, field) in fields(|_| true) {
        let sent = site.without(field.name).send();
        match field.absent {
            Absent::Allowed => {}
            Absent::Refused => assert_refused(sent, &site.param(field.name), "is required"),
            Absent::Becomes(json) => {
                assert_eq!(sent.unwrap().pointer(&site.pointer).unwrap()[field.name].to_string(), json);
            }
        }
    }
}

#[test]
fn a_value_of_the_wrong_type_or_size_is_refused() {
    for (site, field) in fields(|action| action != Action::Refuse) {
        for value in misfits(field.shape) {
            assert_refused(site.with(&name(field), value).send(), &site.param(&name(field)), "must be");
        }
    }
}

#[test]
fn a_second_key_is_refused_however_it_is_escaped_and_even_if_one_is_null() {
    for (site, field) in fields(|_| true) {
        let name = name(field);
        let escaped = format!("\\u{:04x}{}", name.as_bytes()[0], &name[1..]);
        let first = if field.action == Action::Refuse { site.with(&name, Value::Null) } else { site };
        for (spelling, value) in [(&name, sample(field.shape)), (&escaped, Value::Null)] {
            assert_refused(first.send_with_raw(spelling, value), &first.param(&name), "appears twice");
        }
    }
}

#[test]
fn a_misspelt_field_is_refused_with_the_right_name() {
    for (site, field) in fields(|action| action != Action::Refuse) {
        if !field.name.starts_with("prompt_cache_") {
            let (typo, hint) = (field.name.to_uppercase(), format!("Did you mean `{}`?", field.name));
            assert_refused(site.with(&typo, 1.into()).send(), &site.param(&typo), &hint);
        }
    }
}

#[test]
fn reserved_names_are_refused_in_every_object_and_spelling() {
    let spellings = [
        ("cache_salt", "cache_salt"),
        ("Cache-Salt", "Cache-Salt"),
        ("cacheSalt", "cacheSalt"),
        ("cache\\u005fsalt", "cache_salt"),
        ("PRIORITY", "PRIORITY"),
        ("\\u0070riority", "priority"),
        ("request_id", "request_id"),
        ("requestId", "requestId"),
    ];
    for site in sites() {
        for (written, read) in spellings {
            assert_refused(site.send_with_raw(written, "a".into()), &site.param(read), "set by the gateway");
        }
    }
}

#[test]
fn the_engines_own_extensions_are_refused_in_every_object() {
    let extensions = [
        "kv_transfer_params",
        "return_token_ids",
        "prompt_logprobs",
        "prompt_embeds",
        "chat_template",
        "truncate_prompt_tokens",
        "use_beam_search",
        "vllm_xargs",
    ];
    for site in sites() {
        for name in extensions {
            assert_refused(site.with(name, true.into()).send(), &site.param(name), "not a known field");
        }
    }
}
