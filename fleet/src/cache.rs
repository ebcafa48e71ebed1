//! A node's cache of revisions, which any number of processes share.
//!
//! A revision is gathered under `partial/`, and moves to `revisions/` only when every file has its digest. Locks are
//! the kernel's, so a process that is killed leaves none behind.

mod eviction;

use std::{
    fs::{self, File, Permissions},
    io::{self, BufReader, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, bail};
use saltgate_core::revision::{self, CACHE_FOLDER, Digest, Manifest};
use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;

use crate::{Mirror, PART_BYTES, Progress, Step, source::describe};

const PARTIAL: &str = "partial";
/// A manifest's file was last modified when its revision was last fetched.
const MANIFESTS: &str = "manifests";
const LOCKS: &str = "locks";

#[derive(Clone)]
pub struct Cache {
    dir: PathBuf,
    limit_bytes: u64,
}

/// A whole revision, which is not evicted while this exists.
pub struct Held {
    pub path: PathBuf,
    _lock: File,
}

impl Cache {
    pub fn open(dir: &Path, limit_bytes: u64) -> anyhow::Result<Self> {
        let create = || {
            [CACHE_FOLDER, PARTIAL, MANIFESTS, LOCKS]
                .into_iter()
                .try_for_each(|folder| fs::create_dir_all(dir.join(folder)))?;
            fs::canonicalize(dir)
        };
        Ok(Self {
            dir: create().with_context(|| format!("cannot use {} as a cache", dir.display()))?,
            limit_bytes,
        })
    }

    /// Where engines run.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Every call reads every file against its digest. The mirror is opened only if something is missing or damaged.
    pub fn fetch(&self, digest: &Digest, mirror: &str, progress: Progress) -> anyhow::Result<Held> {
        let held =
            Held { path: self.place(CACHE_FOLDER, digest), _lock: self.lock(&format!("{digest}.use"))? };
        held._lock.lock_shared()?;
        loop {
            let filled_at = modified(&held.path);
            if let Some(manifest) = self.manifest(digest).filter(|manifest| is_whole(&held.path, manifest)) {
                progress(Step::Total(manifest.bytes()));
                progress(Step::Kept(manifest.bytes()));
                break;
            }
            let turn = self.lock(&format!("{digest}.fill"))?;
            turn.lock()?;
            // Otherwise another process has just filled it, and all who waited can look at the same time.
            if modified(&held.path) == filled_at {
                self.fill(digest, &Mirror::open(mirror)?, progress)?;
                break;
            }
        }
        File::options().append(true).open(self.place(MANIFESTS, digest))?.set_modified(SystemTime::now())?;
        Ok(held)
    }

    fn fill(&self, digest: &Digest, mirror: &Mirror, progress: Progress) -> anyhow::Result<()> {
        let manifest = mirror.manifest(digest)?;
        let others = self.admit(digest, &manifest)?;
        let (partial, whole) = (self.place(PARTIAL, digest), self.place(CACHE_FOLDER, digest));
        if whole.exists() {
            remove_dir(&partial)?;
            fs::rename(&whole, &partial)?;
        }
        strays(&partial, &manifest).try_for_each(fs::remove_file)?;
        progress(Step::Total(manifest.bytes()));
        for (name, file) in &manifest.files {
            let path = partial.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&partial))?;
            let twins = others.iter().flat_map(|(other, manifest)| {
                let same = manifest.files.iter().filter(|(_, twin)| *twin == file);
                same.map(|(name, _)| self.place(CACHE_FOLDER, other).join(name))
            });
            // This fails if the file has been begun, or the twin is not whole or has just been evicted.
            twins.into_iter().find(|twin| fs::hard_link(twin, &path).is_ok());
            download(mirror, name, file, &path, progress).with_context(|| format!("cannot fetch {name}"))?;
        }
        File::open(&partial)?.set_modified(SystemTime::now())?;
        fs::rename(&partial, &whole)?;
        Ok(File::open(self.dir.join(CACHE_FOLDER))?.sync_all()?)
    }

    fn place(&self, folder: &str, digest: &Digest) -> PathBuf {
        self.dir.join(folder).join(digest.as_str())
    }

    /// Not yet locked.
    fn lock(&self, name: &str) -> io::Result<File> {
        File::options().create(true).append(true).open(self.dir.join(LOCKS).join(name))
    }

    fn manifest(&self, digest: &Digest) -> Option<Manifest> {
        let json = fs::read(self.place(MANIFESTS, digest)).ok().filter(|json| Digest::of(json) == *digest)?;
        serde_json::from_slice(&json).ok()
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|found| found.modified()).ok()
}

fn remove_dir(dir: &Path) -> io::Result<()> {
    if dir.exists() { fs::remove_dir_all(dir) } else { Ok(()) }
}

fn is_whole(dir: &Path, manifest: &Manifest) -> bool {
    strays(dir, manifest).next().is_none()
        && manifest
            .files
            .iter()
            .all(|(name, file)| describe(&dir.join(name)).is_ok_and(|found| found == *file))
}

/// An engine would load these too.
fn strays(dir: &Path, manifest: &Manifest) -> impl Iterator<Item = PathBuf> {
    let files = WalkDir::new(dir).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
    files.map(walkdir::DirEntry::into_path).filter(move |path| {
        let name = path.strip_prefix(dir).ok().and_then(Path::to_str);
        name.is_none_or(|name| !manifest.files.contains_key(name))
    })
}

/// Goes on from what is there. A finished file may be in use, or be another revision's too, so it is replaced
/// and never written.
fn download(
    mirror: &Mirror,
    name: &str,
    file: &revision::File,
    path: &Path,
    progress: Progress,
) -> anyhow::Result<()> {
    let is_finished = |found: fs::Metadata| {
        found.permissions().readonly() || found.nlink() > 1 || found.len() >= file.bytes
    };
    if fs::metadata(path).is_ok_and(is_finished) {
        if describe(path)? == *file {
            progress(Step::Kept(file.bytes));
            return Ok(File::open(path)?.sync_all()?);
        }
        fs::remove_file(path)?;
    }
    let mut output = File::options().create(true).read(true).append(true).open(path)?;
    let kept = output.metadata()?.len().min(file.bytes) / PART_BYTES * PART_BYTES;
    output.set_len(kept)?;
    let mut hasher = Sha256::new();
    progress(Step::Kept(io::copy(&mut BufReader::with_capacity(1 << 20, &output), &mut hasher)?));
    for part in mirror.read_from(name, file, kept) {
        let part = part?;
        hasher.update(&part);
        output.write_all(&part)?;
        progress(Step::Copied(part.len() as u64));
    }
    if Digest::from(hasher) != file.sha256 {
        fs::remove_file(path)?;
        // What an earlier run left may be at fault, and not the mirror.
        return if kept > 0 {
            download(mirror, name, file, path, progress)
        } else {
            bail!(mirror.damaged("it"))
        };
    }
    output.sync_all()?;
    Ok(output.set_permissions(Permissions::from_mode(0o444))?)
}
