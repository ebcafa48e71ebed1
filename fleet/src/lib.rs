//! Engines: their weights, from the hub through a mirror to a node's cache, and their processes.
//! `docs/weights.md` and `docs/local-pools.md` are its manual. Every call blocks.

mod cache;
pub mod inventory;
pub mod local;
mod mirror;
mod source;

pub use cache::{Cache, Held};
pub use mirror::{Mirror, PART_BYTES};
pub use source::Source;

/// Is told how far a copy has come.
pub type Progress<'a> = &'a mut dyn FnMut(Step);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// So many bytes are to be done in all.
    Total(u64),
    /// These were there already.
    Kept(u64),
    Copied(u64),
}
