//! The simulator, over real sockets.

mod client;
mod faults;
mod recordings;
mod replies;
mod watching;
