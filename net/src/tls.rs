//! The certificate that a server shows, and the ones that a client trusts. Both follow their files.

use std::{
    fmt, io,
    path::Path,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, bail, ensure};
use rustls::{
    ClientConfig, NamedGroup, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{Acceptor, ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, server::TlsStream};

use crate::{Channel, reloaded::Reloaded};

pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring builds with a C compiler alone, and a process needs one provider")]
    let mut provider = rustls::crypto::ring::default_provider();
    // A client opens with the first, and P-384 takes a millisecond on each side.
    provider.kx_groups.sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    Arc::new(provider)
}

struct Identity(Reloaded<CertifiedKey>);

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.get())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identity")
    }
}

/// A server's side of handshakes, which exchanges keys in the group that the client prefers.
///
/// A rustls server that knows P-384 picks it from any client that lists it, even last. That costs the
/// client a second round trip, and the server's thread a millisecond in which its streams stand still.
#[derive(Clone)]
pub struct TlsAcceptor {
    usual: Arc<ServerConfig>,
    with_p384: Arc<ServerConfig>,
}

impl TlsAcceptor {
    pub async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let known = &self.with_p384.crypto_provider().kx_groups;
        let mut offered = start.client_hello().named_groups().unwrap_or_default().iter().copied();
        let config = match offered.find(|&name| known.iter().any(|group| group.name() == name)) {
            Some(NamedGroup::secp384r1) => &self.with_p384,
            _ => &self.usual,
        };
        start.into_stream(config.clone()).await
    }
}

/// From the keys `tls_cert_file` and `tls_key_file` of a table of the configuration. None without them.
pub fn acceptor(
    table: &str,
    (cert_file, key_file): (Option<&Path>, Option<&Path>),
    protocols: &[&str],
) -> anyhow::Result<Option<TlsAcceptor>> {
    let (cert_key, key_key) = (format!("{table}.tls_cert_file"), format!("{table}.tls_key_file"));
    let files = match (cert_file, key_file) {
        (Some(cert_file), Some(key_file)) => [(&*cert_key, cert_file), (&*key_key, key_file)],
        (None, None) => return Ok(None),
        _ => bail!("{cert_key} and {key_key} must be set together"),
    };
    let identity = Reloaded::watch(files, |files| {
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&files[1]).ok().context("there is no unencrypted PEM key")?;
        let certified = CertifiedKey::from_der(certificates(&files[0])?, key, &provider());
        certified.context("they are not a certificate and its key")
    })?;
    let identity = Arc::new(Identity(identity));
    let config = |has_p384: bool| {
        let mut provider = Arc::unwrap_or_clone(provider());
        provider.kx_groups.retain(|group| has_p384 || group.name() != NamedGroup::secp384r1);
        let builder =
            ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(identity.clone());
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        anyhow::Ok(Arc::new(config))
    };
    Ok(Some(TlsAcceptor { usual: config(false)?, with_p384: config(true)? }))
}

pub async fn accept(socket: TcpStream, acceptor: Option<&TlsAcceptor>) -> io::Result<Channel> {
    match acceptor {
        Some(acceptor) => Ok(Channel::Right(Box::new(Box::pin(acceptor.accept(socket)).await?.into()))),
        None => Ok(Channel::Left(socket)),
    }
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    read.filter(|certificates| !certificates.is_empty()).context("there is no whole PEM certificate")
}

/// Those of a PEM file, or else the system's.
pub fn roots(ca_file: Option<&Path>) -> anyhow::Result<RootCertStore> {
    let Some(path) = ca_file else { return Ok(system_roots()) };
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    roots_of(&pem).with_context(|| format!("cannot use {}", path.display()))
}

fn roots_of(pem: &[u8]) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let (_, unusable) = roots.add_parsable_certificates(certificates(pem)?);
    ensure!(unusable == 0, "{unusable} of its certificates cannot be read");
    Ok(roots)
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

pub fn client_config(roots: RootCertStore) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.expect("ring has the default versions").with_root_certificates(roots).with_no_client_auth()
}

/// The authorities that a daemon trusts for one kind of peer. The default is the system's, which are read
/// when they are first needed.
#[derive(Clone, Default)]
pub struct Trust(Option<Reloaded<ClientConfig>>);

impl Trust {
    /// `key` is the setting that names the file.
    pub fn watch(key: &str, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let watch = |path| Reloaded::watch([(key, path)], |files| roots_of(&files[0]).map(client_config));
        ca_file.map(watch).transpose().map(Self)
    }

    pub fn config(&self) -> Arc<ClientConfig> {
        static SYSTEM: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| client_config(system_roots()).into());
        self.0.as_ref().map_or_else(|| SYSTEM.clone(), Reloaded::get)
    }

    /// Plain, unless there is a `name` for the server's certificate to prove.
    pub async fn secure(&self, socket: TcpStream, name: Option<&ServerName<'static>>) -> io::Result<Channel> {
        let Some(name) = name else { return Ok(Channel::Left(socket)) };
        let handshake = Box::pin(TlsConnector::from(self.config()).connect(name.clone(), socket));
        Ok(Channel::Right(Box::new(handshake.await?.into())))
    }
}

/// `host` is as in a URL, where an IPv6 address has brackets.
pub fn server_name(host: &str) -> Option<ServerName<'static>> {
    host.trim_matches(['[', ']']).to_owned().try_into().ok()
}
