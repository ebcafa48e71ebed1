//! An engine's bytes: the head of its reply, and the framing of its body.

use super::split;
use crate::relay::{
    fault::Fault,
    wire::{Body, HeadReader},
};

const CHUNKED: &[u8] = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

/// The first two bytes choose the reads. The rest is tried as a whole reply, and as a chunked body.
pub fn check(input: &[u8]) {
    let Some((steps, input)) = input.split_at_checked(2) else { return };
    let chunked = [CHUNKED, input].concat();
    for reply in [input, &chunked] {
        assert_eq!(read(split(reply, steps)), read([reply].into_iter()));
    }
    if let Some(content) = reference(input) {
        assert_eq!(read([&chunked[..]].into_iter()), (content, Ok(Some(Body::Complete))));
    }
}

/// The content, and what the body would take next. None while the head is not whole.
fn read<'a>(mut reads: impl Iterator<Item = &'a [u8]>) -> (Vec<u8>, Result<Option<Body>, Fault>) {
    let (mut reader, mut body, mut content) = (HeadReader::default(), None, Vec::new());
    let read = reads.try_for_each(|input| {
        let mut at = 0;
        if body.is_none() {
            (body, at) = reader.feed(input)?.map_or((None, 0), |(head, len)| (Some(head.body), len));
        }
        while let Some(run) = body.as_mut().map(|body| body.next(input, &mut at)).transpose()?.flatten() {
            content.extend_from_slice(&input[run]);
        }
        Ok(())
    });
    (content, read.map(|()| body))
}

/// The content of a body that is whole and strictly well framed.
fn reference(mut body: &[u8]) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    loop {
        let httparse::Status::Complete((start, size)) = httparse::parse_chunk_size(body).ok()? else {
            return None;
        };
        // The library also takes a missing size, and a bare line feed in an extension.
        (body[0].is_ascii_hexdigit() && !body[..start - 1].contains(&b'\n')).then_some(())?;
        let (chunk, rest) = body[start..].split_at_checked(size.try_into().ok()?)?;
        content.extend_from_slice(chunk);
        body = rest.strip_prefix(b"\r\n")?;
        if size == 0 {
            return Some(content);
        }
    }
}
