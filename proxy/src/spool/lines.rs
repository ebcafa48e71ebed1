//! The form of every file in a proxy's state directory: a line that names the format and its version,
//! then JSON values, one to a line, each behind its CRC-32.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    path::Path,
};

use serde::{Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;
const CHECKSUM_BYTES: usize = "00000000 ".len();

pub fn header(format: &str) -> Vec<u8> {
    format!("saltgate {format} {VERSION}\n").into_bytes()
}

pub fn push(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    out.resize(start + CHECKSUM_BYTES, b' ');
    serde_json::to_writer(&mut *out, value).expect("stored types have no map with keys that JSON lacks");
    let checksum = checksum(&out[start + CHECKSUM_BYTES..]);
    out[start..start + CHECKSUM_BYTES].copy_from_slice(checksum.as_bytes());
    out.push(b'\n');
}

fn checksum(json: &[u8]) -> String {
    format!("{:08x} ", crc32fast::hash(json))
}

pub fn parse<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    match line.split_at_checked(CHECKSUM_BYTES) {
        Some((stated, json)) if stated == checksum(json).as_bytes() => Ok(serde_json::from_slice(json)?),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a line does not match its checksum")),
    }
}

/// Where each value's line lies. A last line with no end is a write that a crash cut short, and is left out.
pub fn find(file: &[u8], format: &str) -> io::Result<Vec<Range<usize>>> {
    let mut start = 0;
    let mut lines = memchr::memchr_iter(b'\n', file).map(|end| std::mem::replace(&mut start, end + 1)..end);
    match lines.next() {
        Some(first) if file[..=first.end] != header(format) => {
            let newer = file.starts_with(format!("saltgate {format} ").as_bytes());
            Err(io::Error::new(
                if newer { io::ErrorKind::Unsupported } else { io::ErrorKind::InvalidData },
                format!(
                    "this saltgate reads version {VERSION} of the {format} format, and the file is not that"
                ),
            ))
        }
        _ => Ok(lines.collect()),
    }
}

/// Every value of a file, or an error if any is damaged.
pub fn read_all<T: DeserializeOwned>(path: &Path, format: &str) -> io::Result<Vec<T>> {
    let file = fs::read(path)?;
    find(&file, format)?.into_iter().map(|line| parse(&file[line])).collect()
}

/// Even after a power cut, a reader finds the old file or the new one. Returns the new one, open at its end.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())?;
    Ok(file)
}
