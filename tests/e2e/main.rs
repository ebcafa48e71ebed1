//! Real processes, end to end.

mod harness;
