//! The names that traces give to their columns, and one row's meaning.

use anyhow::{Context, bail, ensure};

use super::cells::{self, Style};
use super::times::{self, Time, Unit};

/// Each format's names for the prompt's and the reply's length, and the unit of its timestamps.
const FORMATS: [(&str, &str, Unit); 3] = [
    ("contexttokens", "generatedtokens", Unit::Date),
    ("requesttokens", "responsetokens", Unit::Seconds),
    ("inputlength", "outputlength", Unit::Milliseconds),
];
/// BurstGPT's other columns, which every row fills.
const OTHERS: [&str; 2] = ["totaltokens", "logtype"];
pub const EXPECTED: &str = "TIMESTAMP, ContextTokens and GeneratedTokens (Azure); Timestamp, Request tokens and \
    Response tokens (BurstGPT); or timestamp, input_length and output_length (Mooncake)";

pub struct Entry {
    pub line: u64,
    pub time: Time,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    pub blocks: Vec<u64>,
}

/// Where each cell that matters is in a row.
#[derive(Clone, Copy)]
pub struct Columns {
    time: usize,
    prompt: usize,
    output: usize,
    blocks: Option<usize>,
    unit: Unit,
    /// A row with fewer cells has lost one, and the rest may have moved up.
    pub least_cells: usize,
}

impl Columns {
    /// None if these are not a trace's names. Case, spaces and punctuation do not matter.
    pub fn find(names: &[impl AsRef<str>]) -> anyhow::Result<Option<Self>> {
        let plain = |name: &str| name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let plain: Vec<_> = names.iter().map(|name| plain(name.as_ref())).collect();
        let place = |wanted: &str| {
            let mut places = (0..plain.len()).filter(|&index| plain[index] == wanted);
            match (places.next(), places.next()) {
                (_, Some(second)) => bail!("there are two of `{}`", names[second].as_ref().trim()),
                (first, None) => Ok(first),
            }
        };
        for (prompt, output, unit) in FORMATS {
            if let (Some(time), Some(prompt), Some(output)) =
                (place("timestamp")?, place(prompt)?, place(output)?)
            {
                let least_cells =
                    plain.iter().rposition(|name| OTHERS.contains(&&**name)).map_or(0, |last| last + 1);
                return Ok(Some(Self { time, prompt, output, blocks: place("hashids")?, unit, least_cells }));
            }
        }
        Ok(None)
    }

    pub fn read(&self, line: u64, row: &[impl AsRef<str>], style: Style) -> anyhow::Result<Entry> {
        let cell = |index: usize| row.get(index).map_or("", |cell| cell.as_ref().trim());
        let quote =
            |what: &str, index| format!("line {line}: {what} is {:?}", format!("{:.40}", cell(index)));
        let count = |what, index| cells::count(cell(index), style).with_context(|| quote(what, index));
        Ok(Entry {
            line,
            time: times::read(cell(self.time), self.unit, style)
                .with_context(|| quote("the timestamp", self.time))?,
            prompt_tokens: count("the prompt's length", self.prompt)?,
            output_tokens: count("the reply's length", self.output)?,
            blocks: self
                .blocks
                .map_or(Ok(Vec::new()), |index| ids(cell(index)).with_context(|| quote("hash_ids", index)))?,
        })
    }
}

fn ids(list: &str) -> anyhow::Result<Vec<u64>> {
    let items =
        list.split(|c: char| c.is_whitespace() || "[],;\"".contains(c)).filter(|item| !item.is_empty());
    let read = |item: &str| {
        let id = item.trim_end_matches(".0").parse::<i128>();
        ensure!(id.is_ok(), "it must be a list of whole numbers");
        Ok(id? as u64)
    };
    items.map(read).collect()
}
