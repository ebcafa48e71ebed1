//! A chat template, run as `transformers` runs it.

use std::collections::BTreeMap;

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value};
use serde_json::json;

use crate::bundle::LoadError;
use crate::chat::{Chat, Dialect};
use crate::python;

const NAME: &str = "chat_template";

pub(crate) struct Template {
    environment: Environment<'static>,
    dialect: Dialect,
}

impl Template {
    pub fn compile(source: &str, special_tokens: &BTreeMap<String, String>) -> Result<Self, LoadError> {
        let mut environment = environment();
        for (name, token) in special_tokens {
            environment.add_global(name.clone(), token.as_str());
        }
        environment
            .add_template_owned(NAME, without_generation_tags(source))
            .map_err(|error| LoadError::Template(error.to_string()))?;
        let developer_role = source.contains("\"developer\"") || source.contains("'developer'");
        let mut template = Self { environment, dialect: Dialect { parts: false, developer_role } };
        template.dialect.parts = template.reads_parts();
        Ok(template)
    }

    /// The error is the template's own complaint, which may quote the chat.
    pub fn render(&self, chat: &Chat) -> Result<String, String> {
        self.run(&chat.variables(self.dialect).into())
            .map_err(|error| error.detail().map_or_else(|| error.kind().to_string(), str::to_owned))
    }

    fn run(&self, variables: &serde_json::Value) -> Result<String, Error> {
        self.environment.get_template(NAME)?.render(variables)
    }

    /// vLLM looks in the syntax tree for a loop over a message's content. minijinja does not offer its
    /// tree, so we try one: such a template prints a part's text, and not the whole part.
    fn reads_parts(&self) -> bool {
        let content = json!([{"type": "text", "text": "probe-text", "other": "probe-other"}]);
        let variables = json!({"messages": [{"role": "user", "content": content}], "tools": null});
        self.run(&variables).is_ok_and(|text| text.contains("probe-text") && !text.contains("probe-other"))
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    // Debug information would copy the chat into every error.
    environment.set_debug(false);
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|out, _, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(out.write_str(&python::string(value))?),
    });
    environment.add_filter("string", python::string);
    environment.add_filter("tojson", python::tojson);
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map | ValueKind::String)
    });
    environment.add_function("raise_exception", |message: String| -> Result<Value, Error> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now())
            .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    environment
}

/// `{% generation %}` marks text for training and prints its body. A block that is always taken does
/// the same, and trims whitespace alike.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |after_opener: &str| {
        let Some((tag, rest)) = after_opener.split_once("%}") else { return after_opener.to_owned() };
        let (old, new) = match tag.trim_matches(|c: char| c.is_whitespace() || c == '-' || c == '+') {
            "generation" => ("generation", "if true"),
            "endgeneration" => ("endgeneration", "endif"),
            _ => return after_opener.to_owned(),
        };
        format!("{}%}}{rest}", tag.replace(old, new))
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}
