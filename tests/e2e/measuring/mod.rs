//! `loadgen`, `capacity` and `bench`, as commands.

mod bench;
mod capacity;
mod loadgen;

use std::path::Path;

use serde_json::Value;

use crate::harness::*;

/// Runs `line`, split at its spaces, in `dir`.
pub fn command(dir: &Path, line: &str) -> Output {
    let mut command = saltgate(&line.split_whitespace().collect::<Vec<_>>());
    command.current_dir(dir);
    run(command)
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
