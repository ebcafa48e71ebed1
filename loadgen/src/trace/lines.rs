//! A trace as JSON lines.

use std::io::BufRead;

use anyhow::{Context, anyhow};
use serde_json::{Map, Value};

use super::cells::Style;
use super::columns::{self, Columns, Entry};
use super::is_comment;

pub fn read(text: impl BufRead + Send) -> impl Iterator<Item = anyhow::Result<Entry>> + Send {
    text.split(b'\n').zip(1..).filter_map(|(text, line)| {
        let entry = |text: Vec<u8>| match String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').trim()
        {
            text if text.is_empty() || is_comment(text) => None,
            json => Some(entry(json, line)),
        };
        text.map_or_else(|error| Some(Err(error.into())), entry)
    })
}

fn entry(json: &str, line: u64) -> anyhow::Result<Entry> {
    let object: Map<String, Value> = serde_json::from_str(json).map_err(|error| {
        anyhow!("line {line} is not one JSON object: see column {}", error.column().max(1))
    })?;
    let cell = |value| match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let (names, cells): (Vec<_>, Vec<_>) =
        object.into_iter().map(|(name, value)| (name, cell(value))).unzip();
    let columns = Columns::find(&names).with_context(|| format!("line {line}"))?;
    columns.with_context(|| format!("line {line} lacks one of the fields {}", columns::EXPECTED))?.read(
        line,
        &cells,
        Style::Point,
    )
}
