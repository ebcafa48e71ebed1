//! Holds the tables of the reference pages to the policy.

use std::{fmt::Write, fs, path::Path};

use saltgate_core::catalog::Endpoint;

use super::{
    policy::{self, BOTH, CHAT_ONLY, COMPLETIONS_ONLY},
    schema::{Absent, Action, Field, Table},
};

#[derive(Default)]
struct Page {
    text: String,
    /// An object that two fields can hold is described under the first.
    described: Vec<&'static Table>,
}

impl Page {
    /// One object's table, then those of the objects inside it.
    fn section(&mut self, heading: &str, prefix: &str, fields: Vec<&Field>) {
        writeln!(self.text, "{heading}\n\n| Field | Action | Value | Notes |\n|---|---|---|---|").unwrap();
        for field in &fields {
            writeln!(self.text, "{}", row(field)).unwrap();
        }
        self.text.push('\n');
        for field in fields {
            let (tables, listed) = field.shape.tables();
            let path = format!("{prefix}{}{}", field.name, if listed { "[]" } else { "" });
            for &table in &tables {
                if !self.described.iter().any(|&other| std::ptr::eq(other, table)) {
                    self.described.push(table);
                    let kind = if tables.len() > 1 {
                        format!(": {}", table.kinds().join(", "))
                    } else {
                        String::new()
                    };
                    self.section(
                        &format!("### `{path}`{kind}"),
                        &format!("{path}."),
                        table.fields().collect(),
                    );
                }
            }
        }
    }
}

fn row(field: &Field) -> String {
    let (action, value) = match field.action {
        Action::Pass => ("pass", field.shape.to_string()),
        Action::Handle => ("handle", field.shape.to_string()),
        Action::Ignore => ("ignore", field.shape.to_string()),
        Action::Refuse => ("refuse", String::new()),
    };
    let absent = match field.absent {
        Absent::Allowed => String::new(),
        Absent::Refused => "Required. ".to_owned(),
        Absent::Becomes(json) => format!("Absent means `{json}`. "),
    };
    format!("| `{}` | {action} | {value} | {} |", field.name, (absent + field.note).trim_end())
}

/// A page is prose down to the first of these headings, and generated from there on.
fn check(name: &str, sections: Vec<(&str, Vec<&Field>)>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name);
    let (found, mut page) = (fs::read_to_string(&path).unwrap(), Page::default());
    page.text = found[..found.find(&format!("## {}\n", sections[0].0)).unwrap()].to_owned();
    for (heading, fields) in sections {
        page.section(&format!("## {heading}"), "", fields);
    }
    let expected = page.text.trim_end().to_owned() + "\n";
    if std::env::var_os("SALTGATE_UPDATE_DOCS").is_some() {
        fs::write(path, expected).unwrap();
    } else {
        assert!(found == expected, "docs/{name} is stale: run this test with SALTGATE_UPDATE_DOCS=1");
    }
}

#[test]
fn the_reference_pages_match_the_policy() {
    let of = |endpoint| Vec::from_iter(policy::body(endpoint).fields());
    let groups = [("Chat and completions", BOTH), ("Chat", CHAT_ONLY), ("Completions", COMPLETIONS_ONLY)];
    let groups = groups.map(|(heading, fields)| (heading, Vec::from_iter(fields)));
    check("fields.md", groups.into_iter().chain([("Embeddings", of(Endpoint::Embeddings))]).collect());
    check("responses.md", vec![("Fields", of(Endpoint::Responses))]);
    check("messages.md", vec![("Fields", of(Endpoint::Messages))]);
}
