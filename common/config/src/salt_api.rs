//! `rest_cherrypy` and `external_auth`, in Salt's shapes. docs/salt-api.md describes each setting.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Allowance, Flag, Http, Parsed, Size};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "the settings that tune CherryPy are accepted, and have no effect")]
pub struct RestCherrypy {
    port: u16,
    host: Option<Host>,
    ssl_crt: Option<PathBuf>,
    ssl_key: Option<PathBuf>,
    disable_ssl: Option<Flag>,
    max_request_body_size: Option<Size>,
    /// A page that is served for every path below `app_path`.
    pub app: Option<PathBuf>,
    pub app_path: Option<Prefix>,
    pub r#static: Option<PathBuf>,
    pub static_path: Option<Prefix>,
    pub webhook_url: Option<Prefix>,
    pub root_prefix: Option<Prefix>,
    webhook_disable_auth: Option<Flag>,
    collect_stats: Option<IgnoredAny>,
    debug: Option<IgnoredAny>,
    expire_responses: Option<IgnoredAny>,
    log_access_file: Option<IgnoredAny>,
    log_error_file: Option<IgnoredAny>,
    socket_queue_size: Option<IgnoredAny>,
    stats_disable_auth: Option<IgnoredAny>,
    thread_pool: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Host(IpAddr);

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let address = if text == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { text.parse() };
        address.map(Self).map_err(|_| format!("`{text}` is not an IP address"))
    }
}

/// The start of a URL's path. It begins with a slash and ends without one, unless it is empty.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Prefix(pub String);

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
            return Err(format!("`{text}` can have only letters, digits and `/._-`"));
        }
        Ok(Self(text.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()))
    }
}

impl RestCherrypy {
    pub fn listener(&self) -> Http {
        let usual = Http::default();
        Http {
            listen: Parsed(SocketAddr::new(self.host.map_or(Ipv4Addr::UNSPECIFIED.into(), |host| host.0), self.port)),
            // Salt's examples keep the certificate beside `disable_ssl`, which wins.
            ssl_crt: self.ssl_crt.clone().filter(|_| !self.is_plain()),
            ssl_key: self.ssl_key.clone().filter(|_| !self.is_plain()),
            disable_ssl: Flag(self.is_plain()),
            max_request_body_size: self.max_request_body_size.unwrap_or(usual.max_request_body_size),
            ..usual
        }
    }

    fn is_plain(&self) -> bool {
        self.disable_ssl.is_some_and(|flag| flag.0)
    }

    pub(crate) fn opens_webhooks(&self) -> bool {
        self.webhook_disable_auth.is_some_and(|flag| flag.0)
    }
}

/// By a glob on user names, or by a group's name followed by `%`.
pub type Allowances = BTreeMap<String, Vec<Allowance>>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExternalAuth {
    pub pam: Option<Allowances>,
    pub file: Option<PasswordFile>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PasswordFile {
    #[serde(rename = "^filename")]
    pub path: PathBuf,
    #[serde(rename = "^filetype", default)]
    pub kind: FileKind,
    #[serde(rename = "^hashtype", default)]
    pub hash: HashKind,
    #[serde(rename = "^field_separator")]
    pub separator: Option<String>,
    #[serde(rename = "^username_field")]
    pub user_field: Option<NonZeroUsize>,
    #[serde(rename = "^password_field")]
    pub password_field: Option<NonZeroUsize>,
    #[serde(flatten)]
    pub users: Allowances,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    #[default]
    Text,
    Htpasswd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HashKind {
    #[default]
    Plaintext,
    Md5,
    Sha256,
    Sha512,
}
