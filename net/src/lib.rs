//! What the daemons share: TLS, secrets that reload, the sync link's framing, and child processes.

pub mod child;
pub mod http;
mod reloaded;
pub mod secrets;
pub mod sync;
pub mod tls;

use tokio::net::TcpStream;
use tokio_util::either::Either;

/// A connection with or without TLS. The session is boxed, so that a plain one carries no room for it.
pub type Channel = Either<TcpStream, Box<tokio_rustls::TlsStream<TcpStream>>>;
