//! A certificate authority, and the one certificate that it has given every server of a test.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ClientConfig;
use saltgate_net::tls;
use tempfile::TempDir;

use super::PATIENCE;

/// Its directory holds `ca.pem`, `cert.pem` and `key.pem`.
pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("CA {:x}", rand::random::<u32>()));
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (names, key) = (["localhost", "127.0.0.1"].map(String::from), KeyPair::generate().unwrap());
        let cert = CertificateParams::new(names).unwrap().signed_by(&key, &ca).unwrap();
        let authority = Self(TempDir::new().unwrap());
        for (name, pem) in [("ca.pem", ca.pem()), ("cert.pem", cert.pem()), ("key.pem", key.serialize_pem())]
        {
            fs::write(authority.file(name), pem).unwrap();
        }
        authority
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// For a client that trusts this authority alone, and offers one protocol.
    pub fn trust(&self, protocol: &str) -> Arc<ClientConfig> {
        let mut config = tls::client_config(tls::roots(Some(&self.file("ca.pem"))).unwrap());
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config)
    }

    /// With connections of its own.
    pub fn client(&self) -> reqwest::blocking::Client {
        let builder = reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE);
        builder.tls_backend_preconfigured(Arc::unwrap_or_clone(self.trust("http/1.1"))).build().unwrap()
    }
}
