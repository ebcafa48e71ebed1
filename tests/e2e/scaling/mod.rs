//! The autoscaler on local pools, its rehearsal, and the sidecar.

mod pools;
mod sidecar;
mod simulate;
