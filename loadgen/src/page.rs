//! A report for people: notes, tables and charts, as text for a terminal or as one HTML file.

mod chart;

use std::fmt;

use comfy_table::{CellAlignment, presets};
use serde::Serialize;

pub use self::chart::Chart;

#[derive(Serialize)]
pub struct Page {
    title: String,
    notes: Vec<String>,
    tables: Vec<Table>,
    #[serde(skip)]
    charts: Vec<Chart>,
}

#[derive(Serialize)]
struct Table {
    title: String,
    /// Empty for a list of facts. Otherwise all columns but the first hold figures.
    heading: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Page {
    pub fn new(title: &str, simulated: bool, notes: Vec<String>) -> Self {
        let title = format!("{title}{}", if simulated { " (simulated)" } else { "" });
        Self { title, notes, tables: Vec::new(), charts: Vec::new() }
    }

    pub fn facts<'a>(&mut self, title: &str, facts: impl IntoIterator<Item = (&'a str, String)>) {
        self.table(title, &[], facts.into_iter().map(|(name, fact)| vec![name.to_owned(), fact]));
    }

    /// A table with no rows is left out.
    pub fn table(&mut self, title: &str, heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let heading = heading.iter().map(ToString::to_string).collect();
        let table = Table { title: title.to_owned(), heading, rows: rows.into_iter().collect() };
        self.tables.extend(Some(table).filter(|table| !table.rows.is_empty()));
    }

    /// A chart with no points is left out.
    pub fn chart(&mut self, chart: Chart) {
        self.charts.extend(Some(chart).filter(Chart::has_points));
    }

    /// It loads nothing and runs nothing.
    pub fn html(&self) -> anyhow::Result<String> {
        let charts = self.charts.iter().map(Chart::draw).collect::<anyhow::Result<Vec<_>>>()?;
        let context = minijinja::context! { page => self, charts };
        // The name turns on escaping.
        Ok(minijinja::Environment::new().render_named_str(
            "page.html",
            include_str!("page/page.html"),
            context,
        )?)
    }
}

/// Without the charts. The notes come last, where a terminal leaves them in sight.
impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A server chooses some of this text, and must not move the cursor.
        let safe = |text: &String| text.replace(char::is_control, "?");
        writeln!(f, "{}", safe(&self.title))?;
        for Table { title, heading, rows } in &self.tables {
            let mut table = comfy_table::Table::new();
            table.load_preset(presets::NOTHING);
            for row in Some(heading).filter(|heading| !heading.is_empty()).into_iter().chain(rows) {
                table.add_row(row.iter().map(safe));
            }
            for column in table.column_iter_mut().take(heading.len()).skip(1) {
                column.set_cell_alignment(CellAlignment::Right);
            }
            writeln!(f, "\n{title}\n{}", table.trim_fmt())?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n! {}", safe(note)))?;
        if self.notes.is_empty() { Ok(()) } else { writeln!(f) }
    }
}

/// At least three significant figures, with no exponent.
pub fn figure(value: impl Into<Option<f64>>) -> String {
    match value.into().filter(|value| value.is_finite()) {
        None => "-".to_owned(),
        Some(0.0) => "0".to_owned(),
        Some(value) => {
            format!("{value:.places$}", places = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize)
        }
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_outside_stays_text() {
        let evil = "<script>\u{1b}[2J";
        let mut page = Page::new(evil, false, vec![evil.into()]);
        page.facts("Run", [("Model", evil.to_owned())]);
        page.chart(Chart::new(evil, evil, evil).line(evil, vec![(0.0, 0.0), (1.0, f64::NAN)]));
        let html = page.html().unwrap();
        assert!(html.contains("<svg") && html.contains("&lt;script&gt;") && !html.contains("<script"));
        assert!(!page.to_string().contains('\u{1b}'));
    }
}
