//! A revision: the exact files of a model or an adapter, named by one digest.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

pub const MAX_FILES: usize = 10_000;
/// The folder of a node's cache that holds whole revisions. Engines run in the cache, so this starts the
/// path of every adapter.
pub const CACHE_FOLDER: &str = "revisions";

/// SHA-256, as 64 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a digest is 64 hexadecimal digits, as `saltgate mirror` prints it")]
pub struct InvalidDigest;

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Sha256::new_with_prefix(bytes).into()
    }

    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("every map has string keys"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// For people.
    pub fn short(&self) -> &str {
        &self.0[..12]
    }
}

impl From<Sha256> for Digest {
    fn from(hasher: Sha256) -> Self {
        Self(format!("{:x}", hasher.finalize()))
    }
}

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        let is_valid = digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_valid.then(|| Self(digits.to_ascii_lowercase())).ok_or(InvalidDigest)
    }
}

impl TryFrom<String> for Digest {
    type Error = InvalidDigest;

    fn try_from(text: String) -> Result<Self, InvalidDigest> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Its digest is that of its JSON, so a field is never added within a format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: u32,
    /// The hub name, or the folder's own name.
    pub source: String,
    pub commit: Option<String>,
    pub licence: Option<String>,
    pub files: BTreeMap<String, File>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub bytes: u64,
    pub sha256: Digest,
}

impl Manifest {
    pub const FORMAT: u32 = 1;

    pub fn digest(&self) -> Digest {
        Digest::of_json(self)
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().fold(0, |sum, file| sum.saturating_add(file.bytes))
    }

    pub fn is_adapter(&self) -> bool {
        self.files.contains_key("adapter_config.json")
    }

    pub fn check(&self) -> Result<(), String> {
        if self.format != Self::FORMAT {
            return Err(format!("the revision has format {}; upgrade saltgate", self.format));
        }
        if !(1..=MAX_FILES).contains(&self.files.len()) {
            return Err(format!("a revision has 1 to {MAX_FILES} files"));
        }
        self.files.keys().try_for_each(|name| check_file_name(name))
    }
}

/// Names become paths in a node's cache, and must not lead out of it.
pub fn check_file_name(name: &str) -> Result<(), String> {
    let is_safe =
        !name.contains(char::is_control) && name.split('/').all(|part| !matches!(part, "" | "." | ".."));
    is_safe.then_some(()).ok_or_else(|| format!("{name:?} is not a path within the revision"))
}

/// A revision, and where its files are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub digest: Digest,
    /// `s3://BUCKET/PREFIX`, or a directory.
    pub mirror: String,
    /// These two repeat the manifest for a reviewer. Where they are given, they must be right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl Pin {
    pub fn new(manifest: &Manifest, mirror: &str) -> Self {
        let (source, commit) = (Some(manifest.source.clone()), manifest.commit.clone());
        Self { digest: manifest.digest(), mirror: mirror.to_owned(), source, commit }
    }

    /// Relative to a node's cache.
    pub fn path(&self) -> String {
        format!("{CACHE_FOLDER}/{}", self.digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(name: &str) -> Manifest {
        let files = [(name.to_owned(), File { bytes: 0, sha256: Digest::of("") })].into();
        Manifest { format: 1, source: "owner/model".into(), commit: None, licence: None, files }
    }

    #[test]
    fn a_revisions_digest_is_that_of_this_very_text() {
        let text = concat!(
            r#"{"format":1,"source":"owner/model","commit":null,"licence":null,"files":{"a":{"bytes":0,"#,
            r#""sha256":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}}}"#
        );
        assert_eq!(manifest("a").digest(), Digest::of(text));
    }

    #[test]
    fn no_file_lies_outside_its_revision() {
        assert_eq!(manifest("templates/tool_use.jinja").check(), Ok(()));
        for name in ["../a", "/etc/a", "a//b", "a/./b", "", "a\n"] {
            assert!(manifest(name).check().is_err(), "{name}");
        }
    }
}
