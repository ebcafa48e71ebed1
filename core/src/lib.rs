//! What saltgate's crates must agree on, with no I/O.
