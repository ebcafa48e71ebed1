//! Where a control daemon's sync listener is.

use std::{fmt, num::NonZero, str::FromStr};

use anyhow::Context;
use rustls::pki_types::ServerName;
use saltgate_net::tls::server_name;

const TLS: &str = "tls://";

/// `host:port`, or `tls://host:port`.
#[derive(Clone)]
pub struct Address {
    pub(super) authority: String,
    /// What its certificate must prove, if it speaks TLS.
    pub tls_name: Option<ServerName<'static>>,
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let authority = text.trim_start_matches(TLS);
        let read = || {
            let (host, port) = authority.rsplit_once(':')?;
            (!host.is_empty() && !host.contains('/') && port.parse::<NonZero<u16>>().is_ok()).then_some(())?;
            let tls_name = if text.starts_with(TLS) { Some(server_name(host)?) } else { None };
            Some(Self { authority: authority.to_owned(), tls_name })
        };
        read()
            .with_context(|| format!("proxy.control has {text:?}, which is not host:port or {TLS}host:port"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.tls_name.is_some() { TLS } else { "" }, self.authority)
    }
}
