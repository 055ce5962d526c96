//! API tokens, join tokens and the audit log.

use brine_proto::{Digest, Map};
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::scope::Scope;

/// An API token without its secret. The store keeps this type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub scope: Scope,
    pub creator: String,
    pub created_us: i64,
    pub expires_us: i64,
}

impl Token {
    pub fn caller(&self) -> Caller {
        Caller { name: format!("token:{}", self.name), scope: self.scope.clone() }
    }
}

/// A join token without its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinTokenInfo {
    /// The hash of the secret.
    pub digest: Digest,
    /// A glob on the ids that may join with it.
    pub ids: String,
    pub uses_left: u32,
    pub expires_us: i64,
    pub creator: String,
    /// A host that joins with the token gets these grains, already approved.
    pub grains: Map,
}

impl JoinTokenInfo {
    /// The short id by which operators name the token.
    pub fn id(&self) -> String {
        format!("{:012x}", self.digest.prefix() >> 16)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at_us: i64,
    pub user: String,
    pub action: String,
    pub subject: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditFilter {
    pub user: Option<String>,
    pub since_us: Option<i64>,
    pub limit: u32,
}
