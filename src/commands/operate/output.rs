//! Prints replies as tables, JSON or CSV. Columns are named by their place in the JSON.

use std::{
    borrow::Cow,
    io::{self, Write},
    iter,
};

use anyhow::ensure;
use comfy_table::{CellAlignment, Table, presets};
use saltgate_admin::{Changed, Page};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Table,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct CsvFlag {
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy)]
pub struct Column {
    /// Such as `limits/rpm`. The last part is the heading.
    path: &'static str,
    is_number: bool,
}

pub const fn text(path: &'static str) -> Column {
    Column { path, is_number: false }
}

pub const fn number(path: &'static str) -> Column {
    Column { path, is_number: true }
}

impl Column {
    fn heading(&self) -> &'static str {
        self.path.rsplit('/').next().unwrap_or(self.path)
    }

    fn is_time(&self) -> bool {
        matches!(self.heading(), "at" | "day") || self.heading().ends_with("_at")
    }

    fn of<'a>(&self, row: &'a Value) -> &'a Value {
        self.path.split('/').fold(row, |value, name| &value[name])
    }
}

impl Output {
    pub fn or_csv(self, flag: &CsvFlag) -> anyhow::Result<Self> {
        ensure!(!(flag.csv && self == Self::Json), "give --json or --csv, not both");
        Ok(if flag.csv { Self::Csv } else { self })
    }

    /// One thing, with every field that it has.
    pub fn one(self, thing: &impl Serialize) -> anyhow::Result<()> {
        self.either(thing, || Ok(fields(&serde_json::to_value(thing)?)))
    }

    pub fn changed<T: Serialize>(self, changed: &Changed<T>) -> anyhow::Result<()> {
        warn_unconfirmed(changed);
        self.either(changed, || Ok(fields(&serde_json::to_value(&changed.value)?)))
    }

    /// `thing` as JSON, or else what `describe` makes of it.
    pub fn either(
        self,
        thing: &impl Serialize,
        describe: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        print(if self == Self::Json { serde_json::to_string_pretty(thing)? + "\n" } else { describe()? })
    }

    pub fn list<T: Serialize>(self, columns: &[Column], rows: Vec<T>) -> anyhow::Result<()> {
        self.pages(columns, iter::once(Ok(rows)))
    }

    /// Prints each page as it comes, so that a list of any length takes the memory of one.
    pub fn pages<T: Serialize>(
        self,
        columns: &[Column],
        pages: impl Iterator<Item = anyhow::Result<Vec<T>>>,
    ) -> anyhow::Result<()> {
        if self == Self::Json {
            return json_array(pages);
        }
        for (index, page) in pages.enumerate() {
            let page = page?;
            print(if self == Self::Csv { csv(columns, &page, index == 0)? } else { table(columns, &page)? })?;
        }
        Ok(())
    }
}

/// Follows `next` from page to page.
pub fn follow<T>(
    mut fetch: impl FnMut(Option<String>) -> Result<Page<T>, saltgate_admin::Error>,
) -> impl Iterator<Item = anyhow::Result<Vec<T>>> {
    let mut next = Some(None);
    iter::from_fn(move || {
        let page = fetch(next.take()?);
        next = page.as_ref().ok().and_then(|page| page.next.clone()).map(Some);
        Some(page.map(|page| page.data).map_err(Into::into))
    })
}

pub fn warn_unconfirmed<T>(changed: &Changed<T>) {
    if !changed.unconfirmed.is_empty() {
        eprintln!("warning: stored, but not yet applied by {}", changed.unconfirmed.join(", "));
    }
}

pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_ref())?)
}

/// One element a line.
pub fn json_array<T: Serialize>(pages: impl Iterator<Item = anyhow::Result<Vec<T>>>) -> anyhow::Result<()> {
    let mut separator = "[\n";
    for page in pages {
        let mut text = Vec::new();
        for row in page? {
            text.extend(std::mem::replace(&mut separator, ",\n").bytes());
            serde_json::to_writer(&mut text, &row)?;
        }
        print(text)?;
    }
    print(if separator == "[\n" { "[]\n" } else { "\n]\n" })
}

pub fn table(columns: &[Column], rows: &[impl Serialize]) -> anyhow::Result<String> {
    let mut table = Table::new();
    table.add_row(columns.iter().map(|column| column.heading().to_uppercase()));
    for row in rows {
        let row = serde_json::to_value(row)?;
        table.add_row(columns.iter().map(|column| for_terminal(column.heading(), column.of(&row))));
    }
    for (drawn, _) in table.column_iter_mut().zip(columns).filter(|(_, column)| column.is_number) {
        drawn.set_cell_alignment(CellAlignment::Right);
    }
    Ok(draw(table))
}

/// A line for each field of an object, and of the objects within it.
pub fn fields(object: &Value) -> String {
    let mut table = Table::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        match value {
            Value::Object(inner) => table.add_rows(
                inner.iter().map(|(part, value)| [format!("{name}.{part}"), for_terminal(part, value)]),
            ),
            _ => table.add_row([name.clone(), for_terminal(name, value)]),
        };
    }
    draw(table)
}

fn draw(mut table: Table) -> String {
    table.load_preset(presets::NOTHING);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

fn csv(columns: &[Column], rows: &[impl Serialize], with_heading: bool) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if with_heading {
        writer.write_record(columns.iter().map(Column::heading))?;
    }
    for row in rows {
        let row = serde_json::to_value(row)?;
        writer.write_record(columns.iter().map(|column| {
            let cell = plain(column.of(&row)).into_owned();
            if column.is_number || column.is_time() { cell } else { for_spreadsheet(cell) }
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn plain(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", ").into(),
        other => other.to_string().into(),
    }
}

/// Escapes what would move the cursor, and shows times to the second.
fn for_terminal(name: &str, value: &Value) -> String {
    let text = plain(value);
    match text.split_once('.') {
        _ if text.is_empty() => "-".into(),
        Some((seconds, _)) if name == "at" || name.ends_with("_at") => format!("{seconds}Z"),
        _ => {
            let safe = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
            text.chars().map(safe).collect()
        }
    }
}

/// A spreadsheet runs a cell that starts like a formula, and rewrites one that looks like a number or a date,
/// unless an apostrophe comes first. A cell's own apostrophe gets one too, so that dropping the first always
/// gives the text back.
fn for_spreadsheet(cell: String) -> String {
    let risky = |c: char| "=+-@＝＋－＠'".contains(c) || c.is_whitespace();
    let numeric = |c: char| c.is_ascii_digit() || ".,-/:%".contains(c);
    let is_numeric = cell.parse::<f64>().is_ok() || (!cell.is_empty() && cell.chars().all(numeric));
    if cell.starts_with(risky) || is_numeric { format!("'{cell}") } else { cell }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const COLUMNS: [Column; 2] = [text("name"), number("cost/amount")];

    #[test]
    fn in_csv_names_stay_text_and_amounts_stay_numbers() {
        let rows = ["=1+1", "-2", "\t@x", "'a", "a,\"b\"\n雪"]
            .map(|name| json!({"name": name, "cost": {"amount": "-0.5"}}));
        assert_eq!(
            csv(&COLUMNS, &rows, true).unwrap(),
            "name,amount\n'=1+1,-0.5\n'-2,-0.5\n'\t@x,-0.5\n''a,-0.5\n\"a,\"\"b\"\"\n雪\",-0.5\n"
        );
    }

    #[test]
    fn a_name_that_looks_like_a_number_or_a_date_stays_text() {
        let names = ["007", "1e5", "2030-01", "1.10", "7b", ""].map(|name| for_spreadsheet(name.into()));
        assert_eq!(names, ["'007", "'1e5", "'2030-01", "'1.10", "7b", ""]);
    }

    #[test]
    fn a_table_lets_no_control_character_through() {
        let rows = [json!({"name": "a\u{1b}[2J\nb", "cost": {"amount": 1}}), json!({})];
        assert_eq!(
            table(&COLUMNS, &rows).unwrap(),
            "NAME           AMOUNT\na\\u{1b}[2J\\nb       1\n-                   -\n"
        );
    }
}
