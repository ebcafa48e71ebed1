//! Cache salts: what keeps one trust group's prompt cache from another's.

use std::fmt;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hkdf::Hkdf;
use sha2::Sha256;

use crate::ids::TrustGroupId;

const MIN_MASTER_BYTES: usize = 32;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the master secret must be at least {MIN_MASTER_BYTES} bytes in unpadded base64url")]
pub struct InvalidMaster;

/// The secret that every salt derives from. Only proxies read it.
#[derive(Clone)]
pub struct MasterSecret(Hkdf<Sha256>);

impl MasterSecret {
    /// The text of a new secret's file.
    pub fn generate() -> String {
        BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; MIN_MASTER_BYTES]>())
    }

    pub fn from_text(text: &str) -> Result<Self, InvalidMaster> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim()).map_err(|_| InvalidMaster)?;
        if bytes.len() < MIN_MASTER_BYTES { Err(InvalidMaster) } else { Ok(Self(Hkdf::new(None, &bytes))) }
    }

    pub fn salt(&self, group: &TrustGroupId, generation: u32) -> Salt {
        Salt(self.derive(&format!("cache-salt|{group}|{generation}")).into())
    }

    /// Tells two secrets apart, and reveals nothing about either or its salts.
    pub fn fingerprint(&self) -> String {
        self.derive("fingerprint")
    }

    fn derive(&self, info: &str) -> String {
        let mut bytes = [0; 32];
        self.0.expand(info.as_bytes(), &mut bytes).expect("32 bytes is within HKDF's output limit");
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }
}

impl fmt::Debug for MasterSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MasterSecret(..)")
    }
}

/// 43 characters of base64url, which vLLM accepts and JSON need not escape.
#[derive(Clone, PartialEq, Eq)]
pub struct Salt(Box<str>);

impl Salt {
    /// A salt that no trust group has, for probing an engine.
    pub fn random() -> Self {
        Self(MasterSecret::generate().into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Salt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Salt(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn salts_match_the_published_vectors() {
        let bytes: Vec<u8> = (0..32).collect();
        let master =
            MasterSecret::from_text(&format!("{}\r\n", BASE64_URL_SAFE_NO_PAD.encode(bytes))).unwrap();
        for (group, generation, salt) in [
            ("key-7f3a", 1, "KyMvZS-Tmc45RiEHbxRZfPcqU-W5bPdkeI4FeliBeD0"),
            ("key-7f3a", 2, "MdSvUXAMe2NMYrpfbn49omvbZk4Pzk_Jhf10lyP922k"),
            ("key-9c1d", 1, "30F-8h0vKfYA6DX5aFNXT_ayjpj5wuhvvOrjmK1uAQI"),
        ] {
            assert_eq!(master.salt(&group.parse().unwrap(), generation).expose(), salt);
        }
    }

    #[test]
    fn a_short_master_is_refused() {
        assert_eq!(MasterSecret::from_text("c2hvcnQ").err(), Some(InvalidMaster));
    }

    #[test]
    fn debug_output_hides_the_salt() {
        let salt = Salt::random();
        assert!(!format!("{salt:?}").contains(salt.expose()));
    }
}
