//! Engines: their weights, from the hub through a mirror to a node's cache; their processes and pods; and how many
//! there are. `docs/weights.md`, `docs/local-pools.md`, `docs/kubernetes.md` and `docs/autoscaling.md` are its manual.
//! Every call blocks.

mod adapters;
mod cache;
mod engine;
pub mod inventory;
pub mod keeper;
pub mod kubernetes;
mod link;
pub mod local;
mod mirror;
mod routing;
pub mod scaling;
pub mod sidecar;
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
