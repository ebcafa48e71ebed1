//! Cache salts: what keeps one trust group's prompt cache from another's.

use std::fmt;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hkdf::Hkdf;
use secrecy::{
    ExposeSecret, SecretBox,
    zeroize::{Zeroize, Zeroizing},
};
use sha2::Sha256;

use crate::ids::TrustGroupId;

const MIN_MASTER_BYTES: usize = 32;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the master secret must be at least {MIN_MASTER_BYTES} bytes in unpadded base64url")]
pub struct InvalidMaster;

/// The secret that every salt derives from, as HKDF's key. Only proxies read it, and it is wiped when dropped.
pub struct MasterSecret {
    key: SecretBox<[u8; 32]>,
    fingerprint: String,
}

impl MasterSecret {
    /// The text of a new secret's file.
    pub fn generate() -> String {
        BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; MIN_MASTER_BYTES]>())
    }

    /// The first line is the secret. Any others are those that it replaces, which other proxies may still hold.
    pub fn from_text(text: &str) -> Result<Self, InvalidMaster> {
        let lines = text.trim_start_matches('\u{feff}').split_whitespace();
        let keys = lines.map(extract).collect::<Result<Vec<_>, _>>()?;
        let fingerprint = keys.iter().map(|key| derive(key, "fingerprint")).collect::<Vec<_>>().join(" ");
        Ok(Self { key: keys.into_iter().next().ok_or(InvalidMaster)?, fingerprint })
    }

    pub fn salt(&self, group: &TrustGroupId, generation: u32) -> Salt {
        Salt(derive(&self.key, &format!("cache-salt|{group}|{generation}")).into())
    }

    /// A word for each line of the text. It tells secrets apart, and reveals nothing about any or its salts.
    pub fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }
}

/// Whether two proxies hold the same secret, or one of them knows the other's as the one that it replaces.
pub fn fingerprints_agree(one: &str, other: &str) -> bool {
    let knows = |all: &str, of: &str| all.split(' ').any(|word| Some(word) == of.split(' ').next());
    knows(one, other) || knows(other, one)
}

fn extract(line: &str) -> Result<SecretBox<[u8; 32]>, InvalidMaster> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(line.len()));
    BASE64_URL_SAFE_NO_PAD.decode_vec(line, &mut bytes).map_err(|_| InvalidMaster)?;
    if bytes.len() < MIN_MASTER_BYTES {
        return Err(InvalidMaster);
    }
    let (mut extracted, _) = Hkdf::<Sha256>::extract(None, &bytes);
    let key = SecretBox::init_with_mut(|key: &mut [u8; 32]| key.copy_from_slice(&extracted));
    extracted.as_mut_slice().zeroize();
    Ok(key)
}

fn derive(key: &SecretBox<[u8; 32]>, info: &str) -> String {
    let (hkdf, mut bytes) = (Hkdf::<Sha256>::from_prk(key.expose_secret()), [0; 32]);
    let hkdf = hkdf.expect("the key has the hash's length");
    hkdf.expand(info.as_bytes(), &mut bytes).expect("32 bytes is within HKDF's output limit");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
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

    /// 64 hexadecimal digits that name `content` under this salt alone, and reveal neither.
    pub fn tag(&self, content: &[u8]) -> String {
        format!("{:x}", Hkdf::<Sha256>::extract(Some(self.expose().as_bytes()), content).0)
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
    fn the_first_secret_salts_and_the_others_only_bridge_a_rotation() {
        let [old, new, other] = [(); 3].map(|()| MasterSecret::generate());
        let [before, during, after, stray] =
            [&old, &format!("{new}\n{old}"), &new, &format!("{other}\n{old}")]
                .map(|text| MasterSecret::from_text(text).unwrap());
        let group = "group".parse().unwrap();
        assert_eq!(during.salt(&group, 1), after.salt(&group, 1));
        let agree =
            |a: &MasterSecret, b: &MasterSecret| fingerprints_agree(&a.fingerprint(), &b.fingerprint());
        assert!(agree(&before, &during) && agree(&during, &before) && agree(&during, &after));
        assert!(!agree(&before, &after) && !agree(&during, &stray));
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
