//! The proxy as an HTTP server: its routes, bodies, refusals, protocols, and how it starts and stops.

mod bodies;
mod lifecycle;
pub mod protocols;
mod refusals;
mod routes;
