//! One certificate for every subject that speaks TLS.

use std::fs;
use std::path::PathBuf;

use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use tempfile::TempDir;

pub struct Identity(TempDir);

impl Identity {
    pub fn new() -> anyhow::Result<Self> {
        // A handshake on the library's default curve would swamp the load's core.
        let (identity, key) = (Self(TempDir::new()?), KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?);
        fs::write(
            identity.cert_file(),
            CertificateParams::new(["127.0.0.1".into()])?.self_signed(&key)?.pem(),
        )?;
        fs::write(identity.key_file(), key.serialize_pem())?;
        Ok(identity)
    }

    pub fn cert_file(&self) -> PathBuf {
        self.0.path().join("cert.pem")
    }

    pub fn key_file(&self) -> PathBuf {
        self.0.path().join("key.pem")
    }

    pub fn settings(&self) -> [String; 2] {
        [("cert", self.cert_file()), ("key", self.key_file())]
            .map(|(kind, file)| format!("proxy.tls_{kind}_file={}", file.display()))
    }
}
