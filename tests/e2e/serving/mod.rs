//! The proxy as an HTTP server: its routes, bodies, refusals, protocols, and how it starts and stops.

mod bodies;
mod browsers;
mod crowds;
mod lifecycle;
pub mod protocols;
mod refusals;
mod routes;
