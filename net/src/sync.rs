//! The sync link on the wire: each message is its length in four bytes, and then its JSON.

#[cfg(any(test, fuzzing))]
pub mod properties;

use bytes::Bytes;
use serde::Serialize;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::Channel;

pub type Wire = Framed<Channel, LengthDelimitedCodec>;

pub fn codec(limit_bytes: usize) -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(limit_bytes).new_codec()
}

pub fn encode(message: &impl Serialize) -> serde_json::Result<Bytes> {
    serde_json::to_vec(message).map(Bytes::from)
}
