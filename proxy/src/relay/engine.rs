//! Connections to engines, and the pool of idle ones.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use bytes::Buf;
use foldhash::HashMap;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use saltgate_net::tls::{Trust, server_name};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use url::Url;
use uuid::Uuid;

use super::exchange::Order;
use crate::socket::Socket;

/// vLLM closes a connection that has been idle for 5 s, and gives no warning.
const MAX_IDLE: Duration = Duration::from_secs(3);
const MAX_IDLE_PER_ENGINE: usize = 1024;

/// What an engine's URL says.
pub struct Origin {
    /// `host:port`, which is also the value of the `Host` header.
    pub host: String,
    /// What its certificate must prove, if it speaks TLS.
    pub tls_name: Option<ServerName<'static>>,
}

impl Origin {
    pub fn of(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|url| url.path() == "/")?;
        let tls_name = match url.scheme() {
            "http" => None,
            "https" => Some(server_name(url.host_str()?)?),
            _ => return None,
        };
        Some(Self { host: format!("{}:{}", url.host_str()?, url.port_or_known_default()?), tls_name })
    }
}

pub async fn connect(
    address: SocketAddr,
    origin: &Origin,
    trust: &Trust,
    timeout: Duration,
) -> io::Result<Socket> {
    let connecting = async {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        trust.secure(socket, origin.tls_name.as_ref()).await.map(Socket)
    };
    tokio::time::timeout(timeout, connecting).await?
}

/// Head and body go in one write. No header comes from the client: the engine lets some override the body.
pub async fn send(socket: &mut Socket, origin: &Origin, order: &Order<'_>) -> io::Result<()> {
    let opening = order.request.opening();
    let head = [
        "POST ",
        order.request.endpoint().upstream().path(),
        " HTTP/1.1\r\nhost: ",
        &origin.host,
        "\r\ncontent-type: application/json\r\ncontent-length: ",
        itoa::Buffer::new().format(opening.len() + order.closing.len()),
        "\r\nx-request-id: ",
        order.id.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()),
        "\r\n\r\n",
    ]
    .concat();
    socket.write_all_buf(&mut head.as_bytes().chain(opening).chain(&order.closing[..])).await?;
    socket.flush().await
}

/// Engines behind one TLS front end share its address.
type Destination = (SocketAddr, Option<ServerName<'static>>);

/// One worker's idle connections, the oldest first. Only that worker takes the lock.
#[derive(Default)]
pub struct Pool(Mutex<HashMap<Destination, VecDeque<(Socket, Instant)>>>);

impl Pool {
    pub fn take(&self, address: SocketAddr, origin: &Origin, now: Instant) -> Option<Socket> {
        let mut pool = self.0.lock();
        let idle = pool.get_mut(&(address, origin.tls_name.clone()))?;
        std::iter::from_fn(|| idle.pop_back()).find_map(|(socket, since)| {
            // This is a system call only if the runtime has seen the socket become readable.
            let quiet =
                socket.tcp().try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            (quiet && now.duration_since(since) < MAX_IDLE).then_some(socket)
        })
    }

    pub fn put(&self, address: SocketAddr, origin: &Origin, socket: Socket, idle_since: Instant) {
        let mut pool = self.0.lock();
        let idle = pool.entry((address, origin.tls_name.clone())).or_default();
        if idle.len() == MAX_IDLE_PER_ENGINE {
            idle.pop_front();
        }
        idle.push_back((socket, idle_since));
    }

    /// Returns whether it had any.
    pub fn clear(&self) -> bool {
        self.0.lock().drain().filter(|(_, idle)| !idle.is_empty()).count() > 0
    }

    pub fn expire(&self, now: Instant) {
        self.0.lock().retain(|_, idle| {
            idle.retain(|(_, since)| now.duration_since(*since) < MAX_IDLE);
            !idle.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, net::TcpListener};

    use super::*;

    #[tokio::test]
    async fn an_idle_connection_is_closed_before_the_engine_would_close_it() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, pool, start) = (listener.local_addr().unwrap(), Pool::default(), Instant::now());
        let (origin, trust) = (&Origin::of("http://engine").unwrap(), Trust::default());
        let after = |seconds| start + Duration::from_secs(seconds);
        pool.put(
            address,
            origin,
            connect(address, origin, &trust, Duration::from_secs(5)).await.unwrap(),
            start,
        );
        let (mut peer, _) = listener.accept().await.unwrap();
        pool.expire(after(2));
        pool.put(address, origin, pool.take(address, origin, after(2)).unwrap(), start);
        pool.expire(after(4));
        assert_eq!(peer.read(&mut [0]).await.unwrap(), 0);

        pool.put(
            address,
            origin,
            connect(address, origin, &trust, Duration::from_secs(5)).await.unwrap(),
            start,
        );
        assert!(pool.take(address, origin, after(4)).is_none());
    }
}
