//! Leadership, the journal and money, on real Postgres.

mod connections;
mod database;
mod leadership;
mod money;
mod retention;
mod settlement;
mod sweeps;
