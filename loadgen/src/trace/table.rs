//! A trace as CSV, with any usual separator, and with or without a title above its heading.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, bail, ensure};
use csv::{ByteRecord, Position, Reader, ReaderBuilder, Terminator};

use super::cells::Style;
use super::columns::{self, Columns, Entry};
use super::is_comment;

const SEPARATORS: [u8; 4] = *b",;\t|";

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    line_end: u8,
}

impl Dialect {
    fn reader<R: Read>(self, text: R) -> Reader<R> {
        let mut builder = ReaderBuilder::new();
        builder
            .has_headers(false)
            .flexible(true)
            .delimiter(self.separator)
            .terminator(Terminator::Any(self.line_end));
        builder.from_reader(text)
    }
}

fn cells_of(record: &ByteRecord) -> Vec<Cow<'_, str>> {
    record.iter().map(|cell| String::from_utf8_lossy(cell.trim_ascii())).collect()
}

/// The dialect, the number of records up to the heading's end, and the heading.
fn find_heading(head: &[u8]) -> anyhow::Result<(Dialect, usize, Columns, Vec<String>)> {
    let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
    for dialect in SEPARATORS.map(|separator| Dialect { separator, line_end }) {
        for (index, record) in dialect.reader(head).byte_records().enumerate() {
            let heading: Vec<_> = cells_of(&record?).into_iter().map(Cow::into_owned).collect();
            if let Some(columns) = Columns::find(&heading).context("in its heading")? {
                return Ok((dialect, index + 1, columns, heading));
            }
        }
    }
    bail!("it has no heading with the columns {}", columns::EXPECTED)
}

/// `head` is the start of `text`.
pub fn read<R: Read + Send>(
    head: &[u8],
    text: R,
) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Entry>> + Send + use<R>> {
    let (dialect, skipped, columns, heading) = find_heading(head)?;
    let style = if dialect.separator == b',' { Style::Point } else { Style::Unknown };
    // With its last line ended too, every record starts a known number of lines before the reader's place.
    let (mut reader, mut record) =
        (dialect.reader(text.chain(std::io::repeat(dialect.line_end).take(1))), ByteRecord::new());
    let mut next = move || {
        while reader.read_byte_record(&mut record)? {
            let (cells, place) = (cells_of(&record), reader.position());
            let is_blank = |cells: &[Cow<str>]| cells.iter().all(|cell| cell.is_empty());
            if place.record() <= skipped as u64
                || is_blank(&cells)
                || cells == heading
                || is_comment(&cells[0])
            {
                continue;
            }
            let line = match dialect.line_end {
                b'\n' => {
                    // A quote that stays open takes the record's own line end in too.
                    let ends = memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
                    (place.line() - ends - 1).max(record.position().map_or(1, Position::line))
                }
                _ => place.record(),
            };
            let holds_rows = |cell: &[u8]| {
                cell.contains(&dialect.line_end)
                    && memchr::memchr_iter(dialect.separator, cell).count() + 1 >= heading.len()
            };
            ensure!(!record.iter().any(holds_rows), "line {line} has a quote that is not closed");
            ensure!(
                cells.len() >= columns.least_cells
                    && is_blank(cells.get(heading.len()..).unwrap_or_default()),
                "line {line} has {} cells, and the heading has {}",
                cells.len(),
                heading.len()
            );
            return columns.read(line, &cells, style).map(Some);
        }
        Ok(None)
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
