//! Control's side of grants and leases, as a state machine.

mod funds;

pub use funds::Funds;
