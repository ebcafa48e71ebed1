//! The files that a measurement ends in.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;

/// A file that the user may have asked for.
pub struct Output(Option<PathBuf>);

impl Output {
    /// Tries the path first, so that a bad one does not cost a whole run. An earlier report there stays whole.
    pub fn prepare(path: Option<PathBuf>) -> anyhow::Result<Self> {
        if let Some(path) = &path {
            let is_new = path.symlink_metadata().is_err();
            let tried = File::options().create(true).append(true).open(path);
            let tried = tried.and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) });
            tried.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(Self(path))
    }

    pub fn write(&self, text: impl FnOnce() -> anyhow::Result<String>) -> anyhow::Result<()> {
        let Some(path) = &self.0 else { return Ok(()) };
        text()
            .and_then(|text| Ok(fs::write(path, text)?))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write_json(&self, document: &impl Serialize) -> anyhow::Result<()> {
        self.write(|| Ok(serde_json::to_string_pretty(document)? + "\n"))
    }
}

/// A reader that has left, such as `head`, is no error.
pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    write!(io::stdout(), "{text}")
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
