//! What an operator sees: metrics, spans, logs, alerts, the console, `status` and `doctor`.

mod backup;
mod console;
mod doctor;
mod prometheus;
mod telemetry;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The fenced blocks of one language on a page of the manual.
pub fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(str::to_owned).collect()
}
