use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::{ConfigError, Flag, Parsed, Size, Span};

/// The `http` section. docs/api.md describes each setting.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: Parsed<SocketAddr>,
    pub ssl_crt: Option<PathBuf>,
    pub ssl_key: Option<PathBuf>,
    /// Allows plain HTTP on an address that other hosts can reach.
    pub disable_ssl: Flag,
    pub max_request_body_size: Size,
    pub max_connections: NonZeroU16,
    pub client_timeout: Span,
    pub max_event_backlog: u64,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: Parsed((Ipv4Addr::LOCALHOST, 4508).into()),
            ssl_crt: None,
            ssl_key: None,
            disable_ssl: Flag(false),
            max_request_body_size: Size(4 << 20),
            max_connections: NonZeroU16::new(512).expect("it is not zero"),
            client_timeout: Span(Duration::from_secs(20)),
            max_event_backlog: 50_000,
        }
    }
}

impl Http {
    pub(crate) fn validate(&self, section: &str) -> Result<(), ConfigError> {
        let address = self.listen.0;
        let fault = match (&self.ssl_crt, &self.ssl_key, self.disable_ssl.0) {
            _ if self.client_timeout.0.is_zero() => format!("`{section}.client_timeout` must be more than zero"),
            (Some(_), None, _) | (None, Some(_), _) => format!("`{section}` needs both `ssl_crt` and `ssl_key`"),
            (Some(_), Some(_), true) => format!("`{section}` has both a certificate and `disable_ssl`; remove one"),
            (None, None, false) if !address.ip().to_canonical().is_loopback() => format!(
                "plain HTTP on {address} would send tokens over the network unencrypted\n\
                 hint: set `{section}.ssl_crt` and `{section}.ssl_key`, or `{section}.disable_ssl: true` behind a proxy that does TLS"
            ),
            _ => return Ok(()),
        };
        Err(ConfigError(fault))
    }
}
