//! Listening sockets: one for each worker, so that the kernel spreads connections over the cores.

use std::{
    io,
    net::{SocketAddr, TcpListener},
};

use anyhow::Context;
use socket2::{Domain, Socket, Type};

use crate::Config;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

pub struct Listeners {
    pub metrics: TcpListener,
    /// At least one for each worker.
    pub api: Vec<TcpListener>,
}

impl Listeners {
    /// Keeps every `inherited` socket whose address the configuration still names. Closing one would reset the
    /// connections that wait in it.
    pub fn open(config: &Config, inherited: Option<Self>) -> anyhow::Result<Self> {
        let (metrics, mut api) = inherited.map(|old| (Some(old.metrics), old.api)).unwrap_or_default();
        api.retain(|listener| is_at(listener, config.listen));
        add_listeners(&mut api, config.listen, config.workers)
            .with_context(|| format!("proxy.listen: cannot listen on {}", config.listen))?;
        let metrics = (metrics.filter(|listener| is_at(listener, config.metrics_listen)))
            .map_or_else(|| TcpListener::bind(config.metrics_listen), Ok)
            .with_context(|| format!("proxy.metrics_listen: cannot listen on {}", config.metrics_listen))?;
        metrics.set_nonblocking(true)?;
        Ok(Self { metrics, api })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        let api = self.api.iter().map(TcpListener::try_clone).collect::<io::Result<_>>()?;
        Ok(Self { metrics: self.metrics.try_clone()?, api })
    }
}

fn is_at(listener: &TcpListener, wanted: SocketAddr) -> bool {
    listener.local_addr().is_ok_and(|at| at.ip() == wanted.ip() && [0, at.port()].contains(&wanted.port()))
}

fn add_listeners(listeners: &mut Vec<TcpListener>, wanted: SocketAddr, count: usize) -> io::Result<()> {
    let claim = open(wanted)?;
    let address = match listeners.first() {
        Some(inherited) => inherited.local_addr()?,
        None => {
            // Without SO_REUSEPORT, this bind fails where another proxy listens. With it, the two would
            // share the port in silence.
            claim.bind(&wanted.into())?;
            claim.local_addr()?.as_socket().unwrap_or(wanted)
        }
    };
    while listeners.len() < count {
        let socket = open(address)?;
        socket.set_reuse_port(true)?;
        // Accepted sockets inherit it.
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        listeners.push(socket.into());
    }
    Ok(())
}

fn open(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_share_a_port_with_their_successors_and_not_with_a_second_proxy() {
        let any = "127.0.0.1:0".parse().unwrap();
        let config = |listen, workers| Config { listen, metrics_listen: any, workers, ..Config::default() };
        let addresses = |all: &Listeners| Vec::from_iter(all.api.iter().map(|one| one.local_addr().unwrap()));
        let first = Listeners::open(&config(any, 2), None).unwrap();
        let address = addresses(&first)[0];
        assert!(Listeners::open(&config(address, 1), None).is_err());

        let more = Listeners::open(&config(any, 3), Some(first)).unwrap();
        let fewer = Listeners::open(&config(address, 1), Some(more)).unwrap();
        assert_eq!(addresses(&fewer), [address; 3]);
        let moved = Listeners::open(&config("127.0.0.2:0".parse().unwrap(), 1), Some(fewer)).unwrap();
        assert_ne!(addresses(&moved)[0].ip(), address.ip());
    }
}
