//! A proxy's state directory, and the identity that goes with it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{Read, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, bail};
use saltgate_core::ids::ProxyId;
use uuid::Uuid;

/// The directory is this process's alone for as long as the file stays open. Control relies on that:
/// a new run under the same id means that the last one is dead.
pub(super) fn claim(dir: &Path) -> anyhow::Result<(ProxyId, File)> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let path = dir.join("proxy-id");
    let mut file = fs::OpenOptions::new().read(true).append(true).create(true).open(&path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another proxy is using it; give each proxy its own"),
        locked => locked?,
    }
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    if text.is_empty() {
        text = format!("{}\n", Uuid::now_v7());
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
    }
    let id = text.trim().parse().with_context(|| format!("{} does not hold a UUID", path.display()))?;
    Ok((ProxyId(id), file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_keeps_its_id_and_serves_one_proxy_at_a_time() {
        let dir = tempfile::tempdir().unwrap();
        let (id, lock) = claim(dir.path()).unwrap();
        assert!(claim(dir.path()).unwrap_err().to_string().contains("another proxy"));
        drop(lock);
        assert_eq!(claim(dir.path()).unwrap().0, id);
    }
}
