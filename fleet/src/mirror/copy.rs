//! Copies a revision into the mirror.

use std::{collections::VecDeque, io::Read, thread::sleep, time::Duration};

use anyhow::{Context, bail};
use object_store::{ObjectStoreExt, path::Path};
use saltgate_core::revision::{Digest, File};
use sha2::{Digest as _, Sha256};
use tokio::task::JoinHandle;

use super::{Mirror, PART_BYTES, PARTS_IN_FLIGHT, manifest_path, part_bytes, part_path, parts};
use crate::{Progress, Source, Step};

/// For one part of a download that keeps breaking off.
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

impl Mirror {
    /// What the mirror has already is read back instead of copied, and replaced if it is damaged.
    pub fn copy(&self, source: &Source, progress: Progress) -> anyhow::Result<()> {
        let manifest = &source.manifest;
        progress(Step::Total(manifest.bytes()));
        for (name, file) in &manifest.files {
            let present = self.parts_present(file)?;
            let is_sound = self.copy_file(source, name, present, progress)?
                || (present > 0 && self.copy_file(source, name, 0, progress)?);
            if !is_sound {
                (0..parts(file)).for_each(|number| {
                    drop(self.runtime.block_on(self.store.delete(&part_path(file, number))))
                });
                bail!("{name} does not have the digest that {} gave for it", manifest.source);
            }
        }
        self.finish(self.put(manifest_path(&manifest.digest()), serde_json::to_vec(manifest)?))
    }

    /// How many of the first.
    fn parts_present(&self, file: &File) -> anyhow::Result<u64> {
        let folder = Path::from(format!("files/{}", file.sha256));
        let listing = self
            .runtime
            .block_on(self.store.list_with_delimiter(Some(&folder)))
            .with_context(|| self.unreachable())?;
        let sizes: std::collections::HashMap<_, _> =
            listing.objects.into_iter().map(|part| (part.location, part.size)).collect();
        let is_present =
            |&number: &u64| sizes.get(&part_path(file, number)) == Some(&part_bytes(file, number));
        Ok((0..parts(file)).take_while(is_present).count() as u64)
    }

    /// Keeps the first `kept` parts. Says whether the whole has its digest.
    fn copy_file(&self, source: &Source, name: &str, kept: u64, progress: Progress) -> anyhow::Result<bool> {
        let (file, mut hasher) = (&source.manifest.files[name], Sha256::new());
        for part in self.read(name, file, 0..kept) {
            let part = part?;
            hasher.update(&part);
            progress(Step::Kept(part.len() as u64));
        }
        let (mut reader, mut puts) = (None, VecDeque::new());
        for number in kept..parts(file) {
            let mut part = vec![0; part_bytes(file, number) as usize];
            download(&mut reader, || source.read_from(name, number * PART_BYTES), &mut part)
                .with_context(|| format!("cannot read {name}; the same command resumes"))?;
            hasher.update(&part);
            progress(Step::Copied(part.len() as u64));
            puts.push_back(self.put(part_path(file, number), part));
            puts.drain(..puts.len().saturating_sub(PARTS_IN_FLIGHT - 1))
                .try_for_each(|put| self.finish(put))?;
        }
        puts.into_iter().try_for_each(|put| self.finish(put))?;
        Ok(Digest::from(hasher) == file.sha256)
    }

    fn put(&self, path: Path, bytes: Vec<u8>) -> JoinHandle<object_store::Result<()>> {
        let store = self.store.clone();
        self.runtime.spawn(async move { store.put(&path, bytes.into()).await.map(drop) })
    }

    fn finish(&self, put: JoinHandle<object_store::Result<()>>) -> anyhow::Result<()> {
        self.runtime.block_on(put)?.with_context(|| self.unreachable())
    }
}

/// Fills `part` from the open reader, or from a new one that starts at the part.
fn download(
    reader: &mut Option<Box<dyn Read>>,
    open: impl Fn() -> anyhow::Result<Box<dyn Read>>,
    part: &mut [u8],
) -> anyhow::Result<()> {
    let mut attempt = || {
        let mut current = reader.take().map_or_else(&open, Ok)?;
        current.read_exact(part)?;
        *reader = Some(current);
        anyhow::Ok(())
    };
    for failures in 0..ATTEMPTS - 1 {
        if attempt().is_ok() {
            return Ok(());
        }
        sleep(FIRST_PAUSE * 2_u32.pow(failures));
    }
    attempt()
}
