//! The simulator, over real sockets.

mod batching;
mod client;
mod faults;
mod recordings;
mod replies;
mod watching;
