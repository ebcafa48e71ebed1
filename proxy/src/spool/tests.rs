use saltgate_core::{catalog::Account, ids::RunId, money::Money, time::UnixMs};

use super::*;

/// Written by format version 1. It must stay readable.
const VERSION_1: &str = include_str!("version-1.segment");

fn batch(number: u64, accounts: usize) -> Batch {
    let spent = vec![(Account::of_tenant(&"acme".parse().unwrap()), Money::from_units(1)); accounts];
    Batch { number, run: RunId(Uuid::nil()), records: Vec::new(), spent }
}

fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn spool_of(batches: u64, accounts: usize) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let mut spool = FileSpool::open(dir.path(), u64::MAX).unwrap();
    (1..=batches).for_each(|number| spool.append(&batch(number, accounts)).unwrap());
    dir
}

#[test]
fn a_crash_at_any_byte_keeps_every_finished_batch() {
    let dir = spool_of(3, 1);
    let path = files(dir.path(), "segment").remove(0);
    let whole = fs::read(&path).unwrap();
    for cut in 0..=whole.len() {
        fs::write(&path, &whole[..cut]).unwrap();
        let mut spool = FileSpool::open(dir.path(), u64::MAX).unwrap();
        let finished = whole[..cut].iter().filter(|&&byte| byte == b'\n').count().saturating_sub(1) as u64;
        let read: Vec<Batch> = spool.numbers().into_iter().map(|n| spool.read(n).unwrap()).collect();
        assert_eq!(read, (1..=finished).map(|number| batch(number, 1)).collect::<Vec<_>>(), "cut at {cut}");
        assert!(files(dir.path(), "damaged").is_empty());
    }
}

#[test]
fn a_damaged_batch_spares_its_neighbours_and_its_file_is_kept() {
    let dir = spool_of(3, 1);
    let path = files(dir.path(), "segment").remove(0);
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("\"number\":2", "\"number\":7")).unwrap();

    let mut spool = FileSpool::open(dir.path(), u64::MAX).unwrap();
    assert_eq!(spool.numbers(), [1, 3]);
    spool.release(3);
    assert_eq!((files(dir.path(), "segment").len(), files(dir.path(), "damaged").len()), (0, 1));
}

#[test]
fn settled_batches_give_their_disk_space_back() {
    let dir = spool_of(4, 100_000);
    let mut spool = FileSpool::open(dir.path(), 8 << 20).unwrap();
    assert_eq!((files(dir.path(), "segment").len(), spool.is_full()), (2, true));
    spool.release(2);
    assert_eq!((files(dir.path(), "segment").len(), spool.is_full()), (1, false));

    spool.append(&batch(5, 1)).unwrap();
    spool.release(5);
    spool.append(&batch(6, 1)).unwrap();
    assert_eq!(FileSpool::open(dir.path(), u64::MAX).unwrap().numbers(), [6]);
}

#[test]
fn version_1_opens_and_a_later_version_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.segment");
    fs::write(&path, VERSION_1).unwrap();
    let records = FileSpool::open(dir.path(), u64::MAX).unwrap().read(1).unwrap().records;
    assert_eq!(records.iter().map(|record| record.charge().to_string()).collect::<Vec<_>>(), ["0.0029"]);

    fs::write(&path, VERSION_1.replace("spool 1", "spool 2")).unwrap();
    let error = FileSpool::open(dir.path(), u64::MAX).err().unwrap();
    assert!(format!("{error:#}").contains("reads version 1 of the spool format"), "{error:#}");
    assert!(path.exists());
}

#[test]
fn a_damaged_checkpoint_forbids_serving_alone() {
    let dir = tempfile::tempdir().unwrap();
    let mut spool = FileSpool::open(dir.path(), u64::MAX).unwrap();
    let checkpoint = Checkpoint { contact_at: Some(UnixMs(5)), ..Checkpoint::default() };
    spool.save_checkpoint(&checkpoint).unwrap();
    assert_eq!(spool.last_checkpoint(), checkpoint);

    let path = dir.path().join(CHECKPOINT);
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(":5", ":6")).unwrap();
    assert_eq!(spool.last_checkpoint().contact_at, None);
}
