//! Listening sockets: one for each worker, so that the kernel spreads connections over the cores.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    path::Path,
    sync::Arc,
};

use anyhow::Context;
use pingora_core::listeners::tls::Acceptor;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use socket2::{Domain, Socket, Type};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// Returns the address too, whose port is a real one where 0 was asked for.
pub fn bind(address: SocketAddr, sockets: usize) -> io::Result<(SocketAddr, Vec<TcpListener>)> {
    // Without SO_REUSEPORT, this bind fails where another proxy listens. With it, the two would share the
    // port in silence.
    let claim = open(address)?;
    claim.bind(&address.into())?;
    let address = claim.local_addr()?.as_socket().unwrap_or(address);
    let listen = |_| {
        let socket = open(address)?;
        socket.set_reuse_port(true)?;
        // Accepted sockets inherit it.
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    Ok((address, (0..sockets).map(listen).collect::<io::Result<_>>()?))
}

fn open(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    Ok(socket)
}

/// Pingora's own loader panics on a bad file.
pub fn tls_acceptor(cert_file: &Path, key_file: &Path) -> anyhow::Result<Acceptor> {
    let unreadable = |key: &str, path: &Path| format!("proxy.{key}: cannot read PEM from {}", path.display());
    let chain = CertificateDer::pem_file_iter(cert_file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| unreadable("tls_cert_file", cert_file))?;
    let key = PrivateKeyDer::from_pem_file(key_file).with_context(|| unreadable("tls_key_file", key_file))?;
    let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
    let builder =
        ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let mut config = (builder.with_no_client_auth().with_single_cert(chain, key))
        .context("proxy.tls_cert_file and proxy.tls_key_file are not a certificate and its key")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Acceptor::from_server_config(Arc::new(config)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_share_a_free_port_and_a_second_proxy_cannot() {
        let (address, listeners) = bind("127.0.0.1:0".parse().unwrap(), 3).unwrap();
        let addresses: Vec<_> = listeners.iter().map(|listener| listener.local_addr().unwrap()).collect();
        assert_ne!(address.port(), 0);
        assert_eq!(addresses, [address; 3]);
        assert_eq!(bind(address, 1).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
