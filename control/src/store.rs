//! Money and the roster of proxies, as Postgres holds them.

pub(crate) mod books;
pub mod funds;
pub mod money;
pub mod roster;
