//! A file of secrets, one to a line. The first is shown to others, and any of them is accepted.

use std::path::Path;

use anyhow::{Context, ensure};
use saltgate_core::key::KeyHash;
use secrecy::{ExposeSecret, SecretString};

use crate::reloaded::{self, Reloaded};

/// Only hashes of secrets are compared, with a fast hash, so a short secret could be guessed.
const MIN_BYTES: usize = 16;

/// Never empty.
pub fn parse(file: &[u8]) -> anyhow::Result<Vec<SecretString>> {
    let text = str::from_utf8(file).context("it is not UTF-8")?.trim_start_matches('\u{feff}');
    let mut secrets = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()) {
        ensure!(
            line.len() >= MIN_BYTES && line.bytes().all(|byte| byte.is_ascii_graphic()),
            "line {number} must be a secret of at least {MIN_BYTES} characters, and nothing else"
        );
        secrets.push(line.into());
    }
    ensure!(!secrets.is_empty(), "it is empty; `saltgate secret new` writes a secret");
    Ok(secrets)
}

/// Follows its file, so that a secret is replaced without a restart.
#[derive(Clone)]
pub struct Secrets(Reloaded<Vec<SecretString>>);

impl Secrets {
    /// `key` is the setting that names the file.
    pub fn watch(key: &str, path: &Path) -> anyhow::Result<Self> {
        Reloaded::watch([(key, path)], |files| parse(&files[0])).map(Self)
    }

    pub fn first(&self) -> SecretString {
        self.0.get()[0].clone()
    }

    pub fn accepts(&self, shown: KeyHash) -> bool {
        self.0.get().iter().any(|secret| KeyHash::of(secret.expose_secret()) == shown)
    }

    /// Returns once the file no longer has the secret.
    pub async fn withdrawal(&self, shown: KeyHash) {
        while self.accepts(shown) {
            tokio::time::sleep(reloaded::POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_alike_however_an_editor_saved_it() {
        let (new, old) = ("n".repeat(16), "o".repeat(16));
        for text in [format!("{new}\n{old}"), format!("\u{feff}\r\n {new} \r\n\r\n{old}\r\n")] {
            let secrets = parse(text.as_bytes()).unwrap();
            assert_eq!(Vec::from_iter(secrets.iter().map(|secret| secret.expose_secret())), [&new, &old]);
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        for (text, complaint) in [
            ("\n", "is empty"),
            ("0123456789abcdef\nhunter2", "line 2"),
            ("# hunter2 is the old one", "line 1"),
        ] {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(complaint) && !error.contains("hunter2"), "{error}");
        }
    }
}
