//! What the store keeps about who may do what, and who did.

use brine_pki::{KeyState, PublicKey};
use brine_proto::{Digest, Map, MinionId};
use serde::{Deserialize, Serialize};

use crate::scope::Scope;

const LONGEST_SUBJECT: usize = 1000;

#[derive(Clone, Debug)]
pub struct StoredKey {
    pub minion: MinionId,
    pub key: PublicKey,
    pub state: KeyState,
    /// When it got this state.
    pub since_us: i64,
    pub rotation_due: bool,
}

/// A join token, less its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub digest: Digest,
    /// A glob.
    pub ids: String,
    pub uses_left: u32,
    pub expires_us: i64,
    pub creator: String,
    /// Those that a host which joins with it gets, and is approved under.
    pub grains: Map,
}

impl Invitation {
    /// What operators know it by.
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

impl AuditEntry {
    /// The action of a `minion call`. Only the latest of each minion are kept, since a minion can make any number.
    pub const CALLED: &str = "job called";

    pub fn now(user: &str, action: &str, subject: impl std::fmt::Display) -> Self {
        let subject = subject.to_string().chars().take(LONGEST_SUBJECT).collect();
        Self { at_us: crate::now_us(), user: user.to_owned(), action: action.to_owned(), subject }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditFilter {
    pub user: Option<String>,
    pub since_us: Option<i64>,
    pub limit: u32,
}

/// What is known of an API token. Its secret is not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub scope: Scope,
    pub creator: String,
    pub created_us: i64,
    pub expires_us: i64,
}

/// A right that was taken away, and that a store which is restored to an older state must not give back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    /// Random.
    pub id: u64,
    pub revoked: Revoked,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Revoked {
    RejectedKey {
        minion: MinionId,
        #[serde(with = "serde_bytes")]
        key: [u8; 32],
    },
    /// It had been accepted or rejected.
    DeletedKey {
        minion: MinionId,
        #[serde(with = "serde_bytes")]
        key: [u8; 32],
    },
    /// By the hash of its secret.
    Token(Digest),
    Invitation(Digest),
    /// One use of a join token.
    InvitationUse(Digest),
}
