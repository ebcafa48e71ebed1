//! Where Postgres is, and how far to trust the server that answers there.

use std::{path::Path, pin::Pin, sync::Arc, time::Duration};

use deadpool_postgres::{Connect, Manager, ManagerConfig, Pool, Runtime};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use saltgate_net::tls;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::CancellationToken;

use super::{Error, describe};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a caller waits for one of a pool's connections.
const POOL_TIMEOUT: Duration = Duration::from_secs(10);

/// A parsed database URL.
#[derive(Clone)]
pub struct Target {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Target {
    /// `sslmode` and `sslrootcert` mean what they do to libpq.
    pub fn parse(url: &str) -> Result<Self, Error> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(Error::Url("it must start with postgres:// or postgresql://".into()));
        }
        // tokio-postgres knows neither root certificates nor the verifying modes.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (tls, others): (Vec<_>, Vec<_>) = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let setting = |name: &str| {
            // A plus sign is no space in a database URL.
            let value = tls.iter().rfind(|pair| pair.starts_with(name))?.replace('+', "%2B");
            url::form_urlencoded::parse(value.as_bytes()).next().map(|(_, value)| value.into_owned())
        };
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|error| Error::Url(describe(&error)))?;
        let root_file = setting("sslrootcert");
        let (mode, check) = match (setting("sslmode").as_deref().unwrap_or("prefer"), &root_file) {
            ("disable", _) => (SslMode::Disable, Check::Nothing),
            ("prefer", None) => (SslMode::Prefer, Check::Nothing),
            ("prefer", Some(_)) => (SslMode::Prefer, Check::Issuer),
            ("require", None) => (SslMode::Require, Check::Nothing),
            ("require" | "verify-ca", Some(_)) => (SslMode::Require, Check::Issuer),
            ("verify-ca", None) => return Err(Error::Url("sslmode=verify-ca needs sslrootcert".into())),
            ("verify-full", _) => (SslMode::Require, Check::IssuerAndName),
            (other, _) => {
                return Err(Error::Url(format!(
                    "sslmode is disable, prefer, require, verify-ca or verify-full, not {other:?}"
                )));
            }
        };
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("saltgate");
        }
        Ok(Self { config, tls: MakeRustlsConnect::new(tls_config(check, root_file.as_deref())?) })
    }

    pub async fn connect(&self) -> Result<Client, Error> {
        let connector = Connector { tls: self.tls.clone(), closed: CancellationToken::new() };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connector.connect(&self.config)).await;
        Ok(connected.map_err(|_| Error::TimedOut)??.0)
    }

    /// `settings` are server options, as in `-c name=value`. Cancelling `closed` cuts every
    /// connection, so that no query goes on waiting for a server that has stopped answering.
    pub(crate) fn pool(&self, connections: usize, settings: &str, closed: CancellationToken) -> Pool {
        let mut config = self.config.clone();
        config.options(format!("{} {settings}", self.config.get_options().unwrap_or_default()));
        let connector = Connector { tls: self.tls.clone(), closed };
        Pool::builder(Manager::from_connect(config, connector, ManagerConfig::default()))
            .max_size(connections)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .wait_timeout(Some(POOL_TIMEOUT))
            .runtime(Runtime::Tokio1)
            .build()
            .expect("a pool fails to build only without a runtime")
    }
}

struct Connector {
    tls: MakeRustlsConnect,
    closed: CancellationToken,
}

type Connected = Result<(Client, JoinHandle<()>), tokio_postgres::Error>;

impl Connect for Connector {
    fn connect(&self, config: &Config) -> Pin<Box<dyn Future<Output = Connected> + Send + '_>> {
        let config = config.clone();
        Box::pin(async move {
            let (client, connection) = config.connect(self.tls.clone()).await?;
            let connection = self.closed.clone().run_until_cancelled_owned(connection);
            let driver = tokio::spawn(async move {
                if let Some(Err(error)) = connection.await {
                    tracing::debug!(error = describe(&error), "a connection to Postgres ended");
                }
            });
            Ok((client, driver))
        })
    }
}

/// What the server's certificate must prove.
enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

fn tls_config(check: Check, root_file: Option<&str>) -> Result<ClientConfig, Error> {
    let provider = tls::provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Url(error.to_string()))?;
    let roots = match check {
        Check::IssuerAndName => {
            return Ok(builder.with_root_certificates(roots(root_file)?).with_no_client_auth());
        }
        Check::Issuer => Some(roots(root_file)?),
        Check::Nothing => None,
    };
    let verifier = Arc::new(AnyName { roots, algorithms });
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

fn roots(file: Option<&str>) -> Result<RootCertStore, Error> {
    let roots = tls::roots(file.filter(|&file| file != "system").map(Path::new));
    roots.map_err(|error| Error::Url(format!("sslrootcert: {error:#}")))
}

/// Takes a certificate for any name: one issued under `roots`, or without them any at all.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(certificate)?,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
