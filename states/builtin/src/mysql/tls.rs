//! What an account requires of its connections' TLS.

use brine_api::Result;
use brine_api::arguments::Argument;
use brine_host::Host;
use brine_proto::{Map, Value};

use super::client::Client;
use super::quoting::{Account, literal};
use crate::sql::Text;

/// The columns `ssl_type`, `ssl_cipher`, `x509_issuer` and `x509_subject` of an account.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Requirement([String; 4]);

const DETAILS: [&str; 3] = ["CIPHER", "ISSUER", "SUBJECT"];

impl Argument for Requirement {
    fn kind() -> String {
        "list of mappings".into()
    }

    /// The strictest of the given options decides, since each implies the weaker ones.
    fn parse(value: &Value) -> Result<Self, String> {
        let (mut columns, mut kinds) = (<[String; 4]>::default(), Vec::new());
        for (key, value) in Map::parse(value)? {
            let key = key.to_string().trim().to_uppercase();
            match (&*key, DETAILS.iter().position(|detail| *detail == key)) {
                ("SSL", _) => kinds.extend(bool::parse(&value)?.then_some("ANY")),
                ("X509", _) => kinds.extend(bool::parse(&value)?.then_some("X509")),
                (_, Some(index)) => {
                    columns[index + 1] = Text::parse(&value)?.to_string();
                    kinds.push("SPECIFIED");
                }
                _ => return Err(format!("has the keys SSL, X509, CIPHER, ISSUER and SUBJECT, but not {key}")),
            }
        }
        columns[0] =
            ["SPECIFIED", "X509", "ANY"].into_iter().find(|kind| kinds.contains(kind)).unwrap_or_default().into();
        Ok(Self(columns))
    }
}

impl Requirement {
    /// The statement that gives the account this requirement, if it has to. Requiring nothing leaves the account alone.
    pub(super) fn correction(&self, host: &Host, client: &Client, account: &Account) -> Result<Option<String>> {
        let [kind, details @ ..] = &self.0;
        let query = format!("SELECT ssl_type, ssl_cipher, x509_issuer, x509_subject {}", account.row());
        if kind.is_empty() || client.table(host, &query)?.contains(&self.0) {
            return Ok(None);
        }
        let given = DETAILS.iter().zip(details).filter(|(_, value)| !value.is_empty());
        let clause = match &**kind {
            "ANY" => "SSL".into(),
            "X509" => "X509".into(),
            _ => {
                given.map(|(keyword, value)| format!("{keyword} {}", literal(value))).collect::<Vec<_>>().join(" AND ")
            }
        };
        Ok(Some(format!("ALTER USER {} REQUIRE {clause}", account.sql())))
    }
}
