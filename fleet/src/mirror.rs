//! The mirror: revisions in S3 or in a directory.
//!
//! A file lies in parts, `files/SHA256/NUMBER`, each stored whole or not at all, so a copy resumes at any part and
//! revisions share their files. A manifest, `revisions/DIGEST.json`, is stored once all its files are.

mod copy;
mod location;

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use saltgate_core::revision::{Digest, File, Manifest};
use sha2::{Digest as _, Sha256};
use tokio::runtime::Runtime;

use crate::{Progress, Step};

/// Part of the format.
pub const PART_BYTES: u64 = 16 << 20;
/// With the size of a part, this bounds the memory of a copy.
const PARTS_IN_FLIGHT: usize = 4;
const MAX_TEXT_BYTES: u64 = 64 << 20;

pub struct Mirror {
    /// As a catalog names it.
    pub location: String,
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
}

fn part_path(file: &File, number: u64) -> Path {
    format!("files/{}/{number:06}", file.sha256).into()
}

fn manifest_path(digest: &Digest) -> Path {
    format!("revisions/{digest}.json").into()
}

fn parts(file: &File) -> u64 {
    file.bytes.div_ceil(PART_BYTES)
}

fn part_bytes(file: &File, number: u64) -> u64 {
    (file.bytes - number * PART_BYTES).min(PART_BYTES)
}

impl Mirror {
    /// `s3://BUCKET/PREFIX`, or a directory that exists.
    pub fn open(location: &str) -> anyhow::Result<Self> {
        let (location, store) =
            location::open(location).with_context(|| format!("cannot use the mirror {location}"))?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self { location, store, runtime })
    }

    pub fn manifest(&self, digest: &Digest) -> anyhow::Result<Manifest> {
        let json = match self.runtime.block_on(get(self.store.clone(), manifest_path(digest))) {
            Err(object_store::Error::NotFound { .. }) => {
                bail!(
                    "the mirror {} has no revision {digest}; `saltgate mirror` copies one there",
                    self.location
                )
            }
            json => json.with_context(|| self.unreachable())?,
        };
        ensure!(Digest::of(&json) == *digest, "{}", self.damaged(&format!("the manifest of {digest}")));
        let manifest: Manifest =
            serde_json::from_slice(&json).context("the revision is from a newer saltgate")?;
        manifest.check().map_err(anyhow::Error::msg)?;
        Ok(manifest)
    }

    /// Reads every byte of the revision, and holds each file to its digest.
    pub fn verify(&self, manifest: &Manifest, progress: Progress) -> anyhow::Result<()> {
        progress(Step::Total(manifest.bytes()));
        manifest.files.iter().try_for_each(|(name, file)| {
            self.read_whole(name, file, |part| progress(Step::Kept(part.len() as u64)))
        })
    }

    /// One of a revision's small files, held to its digest. None if it has no such file.
    pub fn text(&self, manifest: &Manifest, name: &str) -> anyhow::Result<Option<String>> {
        let Some(file) = manifest.files.get(name) else { return Ok(None) };
        ensure!(file.bytes <= MAX_TEXT_BYTES, "{name} is larger than {MAX_TEXT_BYTES} bytes");
        let mut bytes = Vec::new();
        self.read_whole(name, file, |part| bytes.extend_from_slice(part))?;
        Ok(Some(String::from_utf8(bytes).with_context(|| name.to_owned())?))
    }

    fn read_whole(&self, name: &str, file: &File, mut take: impl FnMut(&[u8])) -> anyhow::Result<()> {
        let mut hasher = Sha256::new();
        for part in self.read(name, file, 0..parts(file)) {
            let part = part?;
            hasher.update(&part);
            take(&part);
        }
        ensure!(Digest::from(hasher) == file.sha256, "{}", self.damaged(name));
        Ok(())
    }

    /// The file from `offset` on, which is the start of a part. The caller checks the digest.
    pub(crate) fn read_from(
        &self,
        name: &str,
        file: &File,
        offset: u64,
    ) -> impl Iterator<Item = anyhow::Result<Bytes>> {
        self.read(name, file, offset.div_ceil(PART_BYTES)..parts(file))
    }

    fn read(
        &self,
        name: &str,
        file: &File,
        mut numbers: std::ops::Range<u64>,
    ) -> impl Iterator<Item = anyhow::Result<Bytes>> {
        let mut ahead = VecDeque::new();
        std::iter::from_fn(move || {
            let room = PARTS_IN_FLIGHT - ahead.len();
            let begin =
                |number| (number, self.runtime.spawn(get(self.store.clone(), part_path(file, number))));
            ahead.extend(numbers.by_ref().take(room).map(begin));
            let (number, part) = ahead.pop_front()?;
            Some(self.runtime.block_on(part).map_err(Into::into).and_then(|part| match part {
                Ok(part) if part.len() as u64 == part_bytes(file, number) => Ok(part),
                Ok(_) | Err(object_store::Error::NotFound { .. }) => bail!(self.damaged(name)),
                Err(error) => Err(error).context(self.unreachable()),
            }))
        })
    }

    pub(crate) fn damaged(&self, what: &str) -> String {
        format!(
            "{what} does not have its digest in the mirror {}; `saltgate mirror` repairs it",
            self.location
        )
    }

    fn unreachable(&self) -> String {
        format!("the mirror {} cannot be used", self.location)
    }
}

async fn get(store: Arc<dyn ObjectStore>, path: Path) -> object_store::Result<Bytes> {
    store.get(&path).await?.bytes().await
}
