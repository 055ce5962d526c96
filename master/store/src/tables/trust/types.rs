use brine_pki::{KeyState, PublicKey};
use brine_proto::{Digest, MinionId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub struct StoredKey {
    pub minion: MinionId,
    pub key: PublicKey,
    pub state: KeyState,
    /// When the key got this state.
    pub since_us: i64,
    pub rotation_due: bool,
}

/// A right that was taken away. A store that is restored from an older backup must not give it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    /// A random number.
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
    /// The key had been accepted or rejected before it was deleted.
    DeletedKey {
        minion: MinionId,
        #[serde(with = "serde_bytes")]
        key: [u8; 32],
    },
    /// This and the next two hold the hash of the token's secret.
    Token(Digest),
    #[serde(rename = "invitation")]
    JoinToken(Digest),
    #[serde(rename = "invitation_use")]
    JoinTokenUse(Digest),
}
