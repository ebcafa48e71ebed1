//! Holds the tables of `docs/fields.md` to the policy.

use std::{fmt::Write, fs, path::Path};

use super::{
    policy::{BOTH, CHAT_ONLY, COMPLETIONS_ONLY},
    schema::{Absent, Action, Field},
};

/// The page is prose down to this line, and generated from there on.
const FIRST_HEADING: &str = "## Both endpoints\n";

fn tables() -> String {
    let mut page = String::new();
    for (heading, fields) in
        [("Both endpoints", BOTH), ("Chat", CHAT_ONLY), ("Completions", COMPLETIONS_ONLY)]
    {
        section(&mut page, &format!("## {heading}"), "", fields.iter().collect());
    }
    page.trim_end().to_owned() + "\n"
}

/// One object's table, then those of the objects inside it.
fn section(page: &mut String, heading: &str, prefix: &str, fields: Vec<&Field>) {
    writeln!(page, "{heading}\n\n| Field | Action | Value | Notes |\n|---|---|---|---|").unwrap();
    for field in &fields {
        writeln!(page, "{}", row(field)).unwrap();
    }
    page.push('\n');
    for field in fields {
        if let Some((table, listed)) = field.shape.table() {
            let path = format!("{prefix}{}{}", field.name, if listed { "[]" } else { "" });
            section(page, &format!("### `{path}`"), &format!("{path}."), table.fields().collect());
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

#[test]
fn the_reference_page_matches_the_policy() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/fields.md");
    let page = fs::read_to_string(&path).unwrap();
    let expected = page[..page.find(FIRST_HEADING).unwrap()].to_owned() + &tables();
    if std::env::var_os("SALTGATE_UPDATE_DOCS").is_some() {
        fs::write(path, expected).unwrap();
    } else {
        assert!(page == expected, "docs/fields.md is stale: run this test with SALTGATE_UPDATE_DOCS=1");
    }
}
