//! One proxy's part of a state directory: its identity, its saved catalog and its spool.
//!
//! During an upgrade two proxies run on one directory, so it has several seats. The first is the directory
//! itself. A file names the seat in service, which a proxy that starts afresh takes.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use saltgate_core::ids::ProxyId;
use uuid::Uuid;

use crate::spool::lines;

const SEATS: u32 = 8;
const ID_FILE: &str = "proxy-id";
const IN_SERVICE: &str = "in-service";
/// Present while the seat's last proxy is known to have left nothing behind.
const SETTLED_FILE: &str = "settled";

/// It is this process's alone for as long as this exists. Control relies on that: a new run under the same
/// id means that the last one is dead.
pub struct Seat {
    pub number: u32,
    pub(super) dir: PathBuf,
    pub(super) proxy: ProxyId,
    _lock: File,
}

impl Seat {
    pub fn in_service(state_dir: &Path) -> anyhow::Result<Self> {
        let seat = Self::claim(state_dir, number_in_service(state_dir)?)?;
        seat.context("another proxy is using it; give each proxy its own")
    }

    /// For a successor.
    pub fn spare(state_dir: &Path) -> anyhow::Result<Self> {
        for number in 0..SEATS {
            if let Some(seat) = Self::claim(state_dir, number)? {
                return Ok(seat);
            }
        }
        bail!("{SEATS} proxies are running on it; wait until the older ones have ended")
    }

    /// A seat that nobody has and that no start would take, whose proxy may have left usage behind.
    pub(super) fn abandoned(state_dir: &Path) -> anyhow::Result<Option<Self>> {
        let in_service = number_in_service(state_dir)?;
        let is_unsettled = |&number: &u32| {
            let dir = dir_of(state_dir, number);
            number != in_service && dir.join(ID_FILE).exists() && !dir.join(SETTLED_FILE).exists()
        };
        (0..SEATS)
            .filter(is_unsettled)
            .find_map(|number| Self::claim(state_dir, number).transpose())
            .transpose()
    }

    pub fn put_in_service(state_dir: &Path, number: u32) -> io::Result<()> {
        if number_in_service(state_dir)? == number {
            return Ok(());
        }
        let mut bytes = lines::header(IN_SERVICE);
        lines::push(&mut bytes, &number);
        lines::replace(&state_dir.join(IN_SERVICE), &bytes).map(drop)
    }

    pub(super) fn leave_settled(self) {
        // Without the file, the seat is only looked into once more.
        drop(File::create(self.dir.join(SETTLED_FILE)));
    }

    /// None if another process has it.
    fn claim(state_dir: &Path, number: u32) -> anyhow::Result<Option<Self>> {
        let dir = dir_of(state_dir, number);
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        let path = dir.join(ID_FILE);
        let mut file = fs::OpenOptions::new().read(true).append(true).create(true).open(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        if text.is_empty() {
            text = format!("{}\n", Uuid::now_v7());
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
        }
        if dir.join(SETTLED_FILE).exists() {
            fs::remove_file(dir.join(SETTLED_FILE))?;
            File::open(&dir)?.sync_all()?;
        }
        let id = text.trim().parse().with_context(|| format!("{} does not hold a UUID", path.display()))?;
        Ok(Some(Self { number, dir, proxy: ProxyId(id), _lock: file }))
    }
}

fn dir_of(state_dir: &Path, number: u32) -> PathBuf {
    if number == 0 { state_dir.to_owned() } else { state_dir.join(format!("seat-{number}")) }
}

fn number_in_service(state_dir: &Path) -> io::Result<u32> {
    match lines::read_all(&state_dir.join(IN_SERVICE), IN_SERVICE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        read => Ok(read?.pop().unwrap_or(0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_keeps_its_id_and_serves_one_proxy_at_a_time() {
        let dir = tempfile::tempdir().unwrap();
        let seat = Seat::in_service(dir.path()).unwrap();
        assert!(Seat::in_service(dir.path()).err().unwrap().to_string().contains("another proxy"));
        let id = seat.proxy;
        drop(seat);
        assert_eq!(Seat::in_service(dir.path()).unwrap().proxy, id);
    }

    #[test]
    fn a_seat_is_abandoned_only_if_it_is_free_unsettled_and_out_of_service() {
        let dir = tempfile::tempdir().unwrap();
        let abandoned = || Seat::abandoned(dir.path()).unwrap();
        let (old, new) = (Seat::in_service(dir.path()).unwrap(), Seat::spare(dir.path()).unwrap());
        Seat::put_in_service(dir.path(), new.number).unwrap();
        let ids = (old.proxy, new.proxy);
        drop(new);
        assert!(abandoned().is_none());
        drop(old);
        let found = abandoned().unwrap();
        assert_eq!((found.proxy, Seat::in_service(dir.path()).unwrap().proxy), ids);
        found.leave_settled();
        assert!(abandoned().is_none());
    }
}
