//! What must hold for a write to be made, since another master or another request may have come first.

use std::collections::{HashMap, HashSet};

use brine_pki::{KeyState, PublicKey};
use brine_proto::MinionId;
use brine_proto::job::JobSpec;

use super::Ledger;
use crate::store::sql::{Sql, cells};
use crate::store::{Result, Standing, Token, Write, reads};

pub(super) fn load_keys<'w>(
    db: &mut dyn Sql,
    writes: impl Iterator<Item = &'w Write>,
) -> Result<HashMap<MinionId, HashMap<PublicKey, KeyState>>> {
    let named =
        writes.filter_map(|write| if let Write::ExpectKeys { minion, .. } = write { Some(minion) } else { None });
    let ids: Vec<&MinionId> = named.collect();
    let mut keys: HashMap<_, HashMap<_, _>> = ids.iter().map(|&id| (id.clone(), HashMap::new())).collect();
    let ids: Vec<&str> = ids.into_iter().map(MinionId::as_str).collect();
    db.each_of(&format!("{} WHERE minion = ?KEY", reads::KEYS), &[], &ids, &mut |row| {
        let stored = reads::key(row)?;
        keys.entry(stored.minion).or_default().insert(stored.key, stored.state);
        Ok(())
    })?;
    Ok(keys)
}

impl Ledger<'_> {
    fn job_objection(&mut self, spec: &JobSpec, targets: &[(MinionId, Standing)]) -> Result<Option<String>> {
        if self.db.exists("SELECT jid FROM jobs WHERE jid = ?1", &cells![&spec.jid])? {
            return Ok(Some(format!("there is already a job {}", spec.jid)));
        }
        let Some(first) = &spec.retry_of else { return Ok(None) };
        let mut retries = Vec::new();
        // Ids rise whatever the clock does.
        let sql = "SELECT spec FROM jobs WHERE jid > ?1 AND function = ?2";
        self.db.each(sql, &cells![first, &spec.function], &mut |row| {
            let later: JobSpec = row.decoded(0)?;
            retries.extend((later.retry_of == spec.retry_of).then_some(later.jid));
            Ok(())
        })?;
        let wanted: HashSet<&MinionId> = targets.iter().map(|(minion, _)| minion).collect();
        for retry in retries {
            let sql = "SELECT minion FROM targets WHERE jid = ?1";
            let taken: Vec<MinionId> = self.db.rows(sql, &cells![&retry], |row| row.parsed(0))?;
            if taken.iter().any(|minion| wanted.contains(minion)) {
                return Ok(Some(format!("job {first} has been retried, as job {retry}")));
            }
        }
        Ok(None)
    }

    pub(super) fn objection(&mut self, write: &Write) -> Result<Option<String>> {
        Ok(match write {
            Write::ExpectKeys { minion, keys } => (self.keys.get(minion) != Some(&keys.iter().copied().collect()))
                .then(|| format!("the key of {minion} has just changed, so nothing was done; try again")),
            Write::SpendInvitation { digest } => {
                let sql = "SELECT uses_left FROM invitations WHERE digest = ?1 AND uses_left > 0";
                (!self.db.exists(sql, &cells![*digest])?)
                    .then(|| "the token is used up, or has been revoked".to_owned())
            }
            Write::Token { token: new, .. } => {
                let name = &new.name;
                let old: Vec<Token> =
                    self.db.rows("SELECT token FROM tokens WHERE name = ?1", &cells![name], |row| row.decoded(0))?;
                old.iter()
                    .any(|old| old.expires_us > new.created_us)
                    .then(|| format!("there is already a token `{name}`\nhint: `master token revoke {name}` ends it"))
            }
            Write::Job { spec, targets, .. } => self.job_objection(spec, targets)?,
            Write::Publish { minion, entries, clear } => self.mine_objection(minion, entries, *clear)?,
            Write::IdempotencyKey { key, .. } => self
                .db
                .exists("SELECT jid FROM idempotency_keys WHERE key = ?1", &cells![*key])?
                .then(|| "this idempotency key has just started another job".to_owned()),
            Write::OwnKey { old, .. } => {
                (self.db.rows("SELECT fingerprint FROM own_key", &[], |row| row.parsed(0))?.pop() != *old)
                    .then(|| "another master has just changed the masters' key".to_owned())
            }
            _ => None,
        })
    }
}
