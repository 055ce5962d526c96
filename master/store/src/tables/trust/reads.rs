use brine_master_api::{JoinTokenInfo, Token};
use brine_pki::{KeyState, PublicKey};
use brine_proto::Digest;

use super::types::{Revocation, StoredKey};
use crate::error::{Result, damaged};
use crate::sql::cell::{Row, cells};
use crate::sql::{Access, Sql};
use crate::store::Store;

pub(super) const SELECT_KEYS: &str = "SELECT minion, public_key, state, since_us, rotation_due FROM keys";
const SELECT_JOIN_TOKENS: &str = "SELECT digest, ids, uses_left, expires_us, creator, grains FROM invitations";

pub(super) fn key(row: &Row<'_>) -> Result<StoredKey> {
    Ok(StoredKey {
        minion: row.get("minion")?,
        key: PublicKey((*row.cell("public_key")?.bytes()?).try_into().map_err(damaged)?),
        state: row.cell("state")?.named(&KeyState::ALL, KeyState::name)?,
        since_us: row.get("since_us")?,
        rotation_due: row.get("rotation_due")?,
    })
}

pub(crate) fn all_keys(db: &mut dyn Sql) -> Result<Vec<StoredKey>> {
    db.rows(SELECT_KEYS, &[], key)
}

fn join_token(row: &Row<'_>) -> Result<JoinTokenInfo> {
    Ok(JoinTokenInfo {
        digest: row.get("digest")?,
        ids: row.get("ids")?,
        uses_left: row.get("uses_left")?,
        expires_us: row.get("expires_us")?,
        creator: row.get("creator")?,
        grains: row.maybe_decoded("grains")?.unwrap_or_default(),
    })
}

impl Store {
    pub fn has_accepted_keys(&self) -> Result<bool> {
        let sql = "SELECT minion FROM keys WHERE state = 'accepted' LIMIT 1";
        self.transact(Access::Autocommit, |db| db.exists(sql, &[]))
    }

    /// Tokens that are used up or have expired are listed too, until they are pruned.
    pub fn join_tokens(&self) -> Result<Vec<JoinTokenInfo>> {
        self.rows(&format!("{SELECT_JOIN_TOKENS} ORDER BY expires_us"), &[], join_token)
    }

    pub fn join_token(&self, digest: Digest) -> Result<Option<JoinTokenInfo>> {
        Ok(self.rows(&format!("{SELECT_JOIN_TOKENS} WHERE digest = $1"), &cells![digest], join_token)?.pop())
    }

    /// The tokens are sorted by name, and include those that have expired.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.decoded("SELECT token FROM tokens ORDER BY name", &[])
    }

    pub fn token(&self, hash: Digest) -> Result<Option<Token>> {
        Ok(self.decoded("SELECT token FROM tokens WHERE hash = $1", &cells![hash])?.pop())
    }

    /// The oldest revocation comes first.
    pub fn revocations(&self) -> Result<Vec<Revocation>> {
        self.decoded("SELECT revocation FROM revocations ORDER BY serial", &[])
    }
}
