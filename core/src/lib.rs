//! What saltgate's crates must agree on. Nothing here does I/O.

pub mod admit;
pub mod catalog;
mod endpoint;
pub mod gauges;
pub mod ids;
pub mod inquiry;
pub mod inventory;
pub mod isolation;
pub mod key;
pub mod kv;
pub mod load;
pub mod money;
pub mod profile;
pub mod revision;
pub mod salt;
pub mod serving;
pub mod snapshot;
pub mod sync;
pub mod time;
pub mod timing;
pub mod usage;
