//! Keeps the cache within its size. A revision counts in full from when its fetch begins.

use std::{collections::HashMap, fs};

use anyhow::ensure;
use saltgate_core::revision::{CACHE_FOLDER, Digest, Manifest};

use super::{Cache, MANIFESTS, PARTIAL, modified, remove_dir};

const ROOM_LOCK: &str = "room";

impl Cache {
    /// Makes room for a revision, by evicting those fetched longest ago. Returns the others that stay.
    pub(super) fn admit(
        &self,
        digest: &Digest,
        manifest: &Manifest,
    ) -> anyhow::Result<Vec<(Digest, Manifest)>> {
        let turn = self.lock(ROOM_LOCK)?;
        turn.lock()?;
        let names = fs::read_dir(self.dir.join(MANIFESTS))?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut others = Vec::from_iter(
            names
                .filter(|other| other != digest)
                .filter_map(|other| Some((self.manifest(&other)?, other)))
                .map(|(manifest, other)| (other, manifest)),
        );
        others.sort_by_cached_key(|(other, _)| modified(&self.place(MANIFESTS, other)));

        // Each lock that is taken here keeps its revision from coming into use meanwhile.
        let (mut idle, mut staying) = (Vec::new(), Vec::new());
        for other in others {
            match self.claim(&other.0)? {
                Some(claim) => idle.push((other, claim)),
                None => staying.push(other),
            }
        }
        let bytes_with = |idle: &[((Digest, Manifest), fs::File)]| {
            let others = staying.iter().chain(idle.iter().map(|(other, _)| other));
            bytes(others.map(|(_, manifest)| manifest).chain([manifest]))
        };
        ensure!(
            bytes_with(&[]) <= self.limit_bytes,
            "the cache's limit is {} bytes, and this revision and those in use take {}",
            self.limit_bytes,
            bytes_with(&[])
        );
        let evicted =
            (0..idle.len()).take_while(|&first| bytes_with(&idle[first..]) > self.limit_bytes).count();
        idle.drain(..evicted).try_for_each(|((other, _), _claim)| self.delete(&other))?;
        fs::write(self.place(MANIFESTS, digest), serde_json::to_vec(manifest)?)?;
        staying.extend(idle.into_iter().map(|(other, _)| other));
        Ok(staying)
    }

    /// Removes a revision unless it is in use.
    pub fn remove(&self, digest: &Digest) -> anyhow::Result<()> {
        self.claim(digest)?.map_or(Ok(()), |_claim| self.delete(digest))
    }

    /// None if the revision is in use.
    fn claim(&self, digest: &Digest) -> anyhow::Result<Option<fs::File>> {
        let lock = self.lock(&format!("{digest}.use"))?;
        Ok(lock.try_lock().is_ok().then_some(lock))
    }

    /// The manifest goes last, so that files which a crash leaves behind are still counted.
    fn delete(&self, digest: &Digest) -> anyhow::Result<()> {
        let (partial, whole) = (self.place(PARTIAL, digest), self.place(CACHE_FOLDER, digest));
        remove_dir(&partial)?;
        if whole.exists() {
            fs::rename(whole, &partial)?;
            remove_dir(&partial)?;
        }
        Ok(fs::remove_file(self.place(MANIFESTS, digest))?)
    }
}

/// A file that revisions share counts once.
fn bytes<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> u64 {
    let files = manifests.flat_map(|manifest| manifest.files.values());
    HashMap::<_, _>::from_iter(files.map(|file| (&file.sha256, file.bytes))).values().sum()
}
