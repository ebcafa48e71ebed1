//! Recorded traffic: Azure's and BurstGPT's CSV, and Mooncake's JSON lines.
//!
//! A trace is read once to check every row, so that a bad one stops nothing halfway, and again as it is sent.

mod cells;
mod columns;
mod lines;
mod table;
mod times;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use self::columns::Entry;
use self::times::Reading;

/// The heading must come within this much of the file.
const HEAD_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// From the trace's first request.
    pub at: Duration,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// Prompts that start with the same ids start with the same text.
    pub blocks: Vec<u64>,
}

pub type Rows = Box<dyn Iterator<Item = anyhow::Result<Row>> + Send>;
type Entries = Box<dyn Iterator<Item = anyhow::Result<Entry>> + Send>;

#[derive(Clone)]
pub struct Trace {
    path: PathBuf,
    block_tokens: u32,
    len: u64,
    reading: Reading,
    first_us: i64,
    last_us: i64,
    /// All the rows, if the file does not have them in the order of time.
    sorted: Option<Arc<[Row]>>,
}

impl Trace {
    /// `block_tokens` is how many tokens each of a row's `hash_ids` stands for.
    pub fn open(path: &Path, block_tokens: u32) -> anyhow::Result<Self> {
        Self::scan(path, block_tokens).with_context(|| format!("cannot use the trace {}", path.display()))
    }

    fn scan(path: &Path, block_tokens: u32) -> anyhow::Result<Self> {
        ensure!(block_tokens > 0, "a block is at least 1 token");
        ensure!(path.metadata()?.is_file(), "it is read twice, so it must be a regular file");
        let (mut survey, mut len) = (times::Survey::default(), 0);
        for entry in entries(path)? {
            let Entry { line, time, prompt_tokens, blocks, .. } = entry?;
            survey.add(time).with_context(|| format!("line {line}"))?;
            let count = blocks.len() as u32;
            ensure!(
                [0, prompt_tokens / block_tokens, prompt_tokens.div_ceil(block_tokens)].contains(&count),
                "line {line}: {count} hash ids do not cover {prompt_tokens} tokens in blocks of {block_tokens}; \
                 --trace-block-tokens sets that size"
            );
            len += 1;
        }
        ensure!(len > 0, "it holds no request");
        let (reading, [first_us, last_us], is_sorted) = survey.conclude()?;
        let mut trace =
            Self { path: path.to_owned(), block_tokens, len, reading, first_us, last_us, sorted: None };
        if !is_sorted {
            let mut rows = trace.rows()?.collect::<anyhow::Result<Vec<_>>>()?;
            rows.sort_by_key(|row| row.at);
            trace.sorted = Some(rows.into());
        }
        Ok(trace)
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    /// At least 1.
    #[expect(clippy::len_without_is_empty, reason = "an empty trace is refused")]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// From its first request to its last.
    pub fn span(&self) -> Duration {
        Duration::from_micros(self.last_us.abs_diff(self.first_us))
    }

    pub(crate) fn block_tokens(&self) -> u32 {
        self.block_tokens
    }

    pub(crate) fn was_sorted_here(&self) -> bool {
        self.sorted.is_some()
    }

    /// In the order of time.
    pub fn rows(&self) -> anyhow::Result<Rows> {
        if let Some(rows) = self.sorted.clone() {
            return Ok(Box::new((0..rows.len()).map(move |index| Ok(rows[index].clone()))));
        }
        let (reading, first_us) = (self.reading, self.first_us);
        Ok(Box::new(entries(&self.path)?.map(move |entry| {
            let Entry { time, prompt_tokens, output_tokens, blocks, .. } = entry?;
            let at_us = time.micros(reading).context("the trace has changed since it was checked")?;
            Ok(Row {
                at: Duration::from_micros(at_us.abs_diff(first_us)),
                prompt_tokens,
                output_tokens,
                blocks,
            })
        })))
    }
}

/// Without the space it may be a spreadsheet's error, such as `#N/A`, in a row that was meant to count.
fn is_comment(text: &str) -> bool {
    text == "#" || text.starts_with("# ")
}

fn text_of(path: &Path) -> anyhow::Result<impl BufRead + Send + use<>> {
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(File::open(path)?)))
}

fn entries(path: &Path) -> anyhow::Result<Entries> {
    let mut head = Vec::new();
    text_of(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    let is_object = |line: &[u8]| line.trim_ascii_start().starts_with(b"{");
    match head.trim_ascii_start() {
        [] => bail!("it is empty"),
        [b'P', b'K', 3, 4, ..] => bail!("it is a workbook or an archive; save it as CSV"),
        [0x1f, 0x8b, ..] => bail!("it is compressed; unpack it first"),
        [b'[', rest @ ..] if is_object(rest) => bail!("it is one JSON array; write one object on each line"),
        _ if head.split(|&byte| byte == b'\n').any(is_object) => Ok(Box::new(lines::read(text_of(path)?))),
        _ => Ok(Box::new(table::read(&head, text_of(path)?)?)),
    }
}
