//! One certificate for every subject that speaks TLS.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

pub struct Identity(TempDir);

impl Identity {
    pub fn new() -> anyhow::Result<Self> {
        let (identity, made) =
            (Self(TempDir::new()?), rcgen::generate_simple_self_signed(["127.0.0.1".into()])?);
        fs::write(identity.cert_file(), made.cert.pem())?;
        fs::write(identity.key_file(), made.signing_key.serialize_pem())?;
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
