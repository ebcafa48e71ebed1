//! Money, the roster of proxies, their loads of the master secret and the counts of shed requests, as Postgres holds them.

pub(crate) mod books;
pub mod funds;
pub mod master_loads;
pub mod money;
pub mod roster;
pub(crate) mod sheds;
