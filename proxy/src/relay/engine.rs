//! Connections to engines, and the pool of idle ones.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    io::{self, Write},
    net::SocketAddr,
    pin::Pin,
    task::{Poll, ready},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use saltgate_core::{catalog::Endpoint, ids::RequestId};
use tokio::{
    io::{AsyncRead, AsyncWriteExt, ReadBuf},
    net::TcpStream,
};

/// vLLM closes a connection that has been idle for 5 s, and gives no warning.
const MAX_IDLE: Duration = Duration::from_secs(3);
const MAX_IDLE_PER_ENGINE: usize = 1024;
const READ_BYTES: usize = 64 << 10;

thread_local! {
    /// Shared by a worker's requests, none of which awaits while it holds bytes here.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

pub async fn connect(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let socket = tokio::time::timeout(timeout, TcpStream::connect(address)).await??;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Head and body go in one write. No header comes from the client: the engine lets some override the body.
pub async fn send(
    socket: &mut TcpStream,
    host: &str,
    endpoint: Endpoint,
    id: RequestId,
    body: &[u8],
) -> io::Result<()> {
    let mut head = Vec::with_capacity(192 + host.len());
    let (path, length) = (endpoint.path(), body.len());
    write!(
        head,
        "POST {path} HTTP/1.1\r\nhost: {host}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\
         x-request-id: {id}\r\n\r\n"
    )?;
    socket.write_all_buf(&mut bytes::Buf::chain(&head[..], body)).await
}

/// Hands `take` the next bytes to arrive. None at the connection's end, orderly or not. Safe to cancel.
pub async fn receive<T>(socket: &mut TcpStream, mut take: impl FnMut(&mut [u8]) -> T) -> Option<T> {
    poll_fn(|context| {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(scratch);
            let read = ready!(Pin::new(&mut *socket).poll_read(context, &mut buffer));
            Poll::Ready((read.is_ok() && !buffer.filled().is_empty()).then(|| take(buffer.filled_mut())))
        })
    })
    .await
}

/// One worker's idle connections, the oldest first. Only that worker takes the lock.
#[derive(Default)]
pub struct Pool(Mutex<HashMap<SocketAddr, VecDeque<(TcpStream, Instant)>>>);

impl Pool {
    pub fn take(&self, address: SocketAddr, now: Instant) -> Option<TcpStream> {
        let mut pool = self.0.lock();
        let idle = pool.get_mut(&address)?;
        std::iter::from_fn(|| idle.pop_back()).find_map(|(socket, since)| {
            // This is a system call only if the runtime has seen the socket become readable.
            let quiet =
                socket.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            (quiet && now.duration_since(since) < MAX_IDLE).then_some(socket)
        })
    }

    pub fn put(&self, address: SocketAddr, socket: TcpStream, idle_since: Instant) {
        let mut pool = self.0.lock();
        let idle = pool.entry(address).or_default();
        if idle.len() == MAX_IDLE_PER_ENGINE {
            idle.pop_front();
        }
        idle.push_back((socket, idle_since));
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
        let after = |seconds| start + Duration::from_secs(seconds);
        pool.put(address, connect(address, Duration::from_secs(5)).await.unwrap(), start);
        let (mut peer, _) = listener.accept().await.unwrap();
        pool.expire(after(2));
        pool.put(address, pool.take(address, after(2)).unwrap(), start);
        pool.expire(after(4));
        assert_eq!(peer.read(&mut [0]).await.unwrap(), 0);

        pool.put(address, connect(address, Duration::from_secs(5)).await.unwrap(), start);
        assert!(pool.take(address, after(4)).is_none());
    }
}
