//! How an existing account logs in.

use brine_api::{Error, Result};
use brine_host::Host;
use serde::Deserialize;

use super::client::{Client, Server};
use super::password::{self, NATIVE, takes_password};
use super::quoting::Account;

/// One way to log in.
#[derive(Clone)]
pub(super) struct Method {
    pub plugin: String,
    /// A password's hash, or a plugin's own setting, such as the service of PAM.
    pub stored: Vec<u8>,
}

impl Method {
    /// `None` if that cannot be known.
    pub(super) fn has_password(&self, password: &str) -> Option<bool> {
        password::matches(&self.plugin, password, &self.stored)
    }

    pub(super) fn has_hash(&self, hash: &str) -> bool {
        self.stored == hash.as_bytes() || (self.plugin == NATIVE && self.stored.eq_ignore_ascii_case(hash.as_bytes()))
    }

    pub(super) fn has_no_password(&self) -> bool {
        self.stored.is_empty() || !takes_password(&self.plugin)
    }
}

pub(super) struct Login {
    /// The method that `mysql.user` shows.
    pub main: Method,
    /// All methods, in the order in which the server tries them. Only MariaDB allows more than one.
    pub methods: Vec<Method>,
}

impl Login {
    pub(super) fn read(host: &Host, client: &Client, server: Server, account: &Account) -> Result<Option<Self>> {
        // Before 10.4, MariaDB kept native passwords in a column of their own.
        let stored = if server.is_mariadb {
            "IF(Password = '', authentication_string, Password)"
        } else {
            "authentication_string"
        };
        let query = format!("SELECT plugin, HEX({stored}) {}", account.row());
        let Some([plugin, stored]) = client.table(host, &query)?.pop() else { return Ok(None) };
        let plugin = if plugin.is_empty() { NATIVE.into() } else { plugin };
        let main = Method { plugin, stored: hex::decode(stored).unwrap_or_default() };
        let listed = if server.has_several_methods { listed_methods(host, client, account, &main)? } else { vec![] };
        Ok(Some(Self { methods: if listed.is_empty() { vec![main.clone()] } else { listed }, main }))
    }
}

/// MariaDB's list of methods, which an account with only one does not have.
fn listed_methods(host: &Host, client: &Client, account: &Account, main: &Method) -> Result<Vec<Method>> {
    #[derive(Deserialize)]
    struct Row {
        #[serde(default)]
        auth_or: Vec<Entry>,
    }

    /// An empty entry marks the place of the main method.
    #[derive(Deserialize)]
    struct Entry {
        plugin: Option<String>,
        #[serde(default)]
        authentication_string: String,
    }

    let query = format!("SELECT Priv FROM mysql.global_priv WHERE {}", account.condition());
    let Some(json) = client.column(host, &query)?.pop() else { return Ok(Vec::new()) };
    // The parser's own message could quote a hash.
    let row: Row = serde_json::from_str(&json)
        .map_err(|_| Error::new(format!("cannot read the row of {account} in mysql.global_priv")))?;
    let method = |Entry { plugin, authentication_string }| {
        plugin.map_or_else(|| main.clone(), |plugin| Method { plugin, stored: authentication_string.into() })
    };
    Ok(row.auth_or.into_iter().map(method).collect())
}

pub(super) fn socket_plugin(server: Server) -> &'static str {
    if server.is_mariadb { "unix_socket" } else { "auth_socket" }
}
