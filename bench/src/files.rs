//! Reads the JSON files that users name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

const MAX_BYTES: u64 = 16 << 20;

/// `what` says what the file should be, such as "a timing profile".
pub fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> anyhow::Result<T> {
    let read = || {
        let mut bytes = Vec::new();
        DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(File::open(path)?)
            .take(MAX_BYTES)
            .read_to_end(&mut bytes)?;
        ensure!((bytes.len() as u64) < MAX_BYTES, "it is larger than {MAX_BYTES} bytes");
        Ok(serde_json::from_str(&String::from_utf8_lossy(&bytes))?)
    };
    read().with_context(|| format!("cannot read {} as {what}", path.display()))
}
