//! The catalog on disk, from which a proxy starts while control is away. It holds no salt, and keys only
//! as hashes.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use saltgate_core::{catalog::Item, snapshot::Snapshot};

use crate::spool::lines;

const FORMAT: &str = "catalog";
/// Changes are appended until they outweigh the snapshot before them by this much.
const SLACK_BYTES: usize = 1 << 20;

/// Each line is one update, so a crash never leaves half of one.
pub(crate) struct SavedCatalog {
    path: PathBuf,
    /// The file, and how much more may be appended to it. None until this run has written it whole.
    open: Option<(File, usize)>,
}

impl SavedCatalog {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(FORMAT), open: None }
    }

    pub fn read(&self) -> Option<Vec<Item>> {
        match lines::read_all::<Vec<Item>>(&self.path, FORMAT) {
            Ok(updates) => (!updates.is_empty()).then(|| updates.into_iter().flatten().collect()),
            Err(error) => {
                if error.kind() != io::ErrorKind::NotFound {
                    tracing::error!(%error, "the saved catalog cannot be read, so the proxy waits for control");
                }
                None
            }
        }
    }

    /// `snapshot` has the changes in it. A file that cannot be brought up to date is removed, because
    /// it might let a revoked key in.
    pub fn save(&mut self, changes: &[Item], snapshot: &Snapshot) {
        if let Err(error) = self.write(changes, snapshot) {
            tracing::error!(%error, "the catalog cannot be saved, so the proxy cannot restart without control");
            self.open = None;
            drop(fs::remove_file(&self.path));
        }
    }

    fn write(&mut self, changes: &[Item], snapshot: &Snapshot) -> io::Result<()> {
        if let Some((file, room)) = &mut self.open {
            let mut line = Vec::new();
            lines::push(&mut line, &changes);
            if let Some(left) = room.checked_sub(line.len()) {
                *room = left;
                file.write_all(&line)?;
                // Grace figures change every second, and losing the latest to a power cut lets no one in.
                let only_grace = changes.iter().all(|item| matches!(item, Item::Grace(..)));
                return if only_grace { Ok(()) } else { file.sync_data() };
            }
        }
        let mut bytes = lines::header(FORMAT);
        lines::push(&mut bytes, &snapshot.items().collect::<Vec<_>>());
        self.open = Some((lines::replace(&self.path, &bytes)?, bytes.len() + SLACK_BYTES));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_follows_every_change_and_does_not_grow_with_their_number() {
        let dir = tempfile::tempdir().unwrap();
        let (mut saved, mut snapshot) = (SavedCatalog::new(dir.path()), Snapshot::default());
        assert_eq!(saved.read(), None);
        for round in 0..40 {
            let change = Item::Tokenizer { digest: "d".into(), bundle: format!("{round:>60000}").into() };
            snapshot.apply(change.clone());
            saved.save(&[change], &snapshot);
            assert!(Snapshot::from_iter(saved.read().unwrap()).items().eq(snapshot.items()));
        }
        assert!(fs::metadata(&saved.path).unwrap().len() < 1_200_000);
    }
}
