//! The writes of the mine, and what makes a minion's repeated request count once.

use std::collections::BTreeSet;

use brine_proto::wire::MAX_MINE_NAMES;
use brine_proto::{Digest, MinionId};

use super::Ledger;
use crate::store::Result;
use crate::store::sql::{Put, cells};

const MINE: Put = Put::new("mine", &["minion", "name"], "value");
const REQUESTS: Put = Put::new("requests", &[], "minion, id, serial");
/// Of each minion. A request is repeated as soon as its connection is back, beside few others.
const REQUESTS_KEPT: u32 = 1000;

impl Ledger<'_> {
    pub(super) fn has_request(&mut self, minion: &MinionId, id: Digest) -> Result<bool> {
        self.db.exists("SELECT serial FROM requests WHERE minion = ?1 AND id = ?2", &cells![minion, id])
    }

    pub(super) fn note_request(&mut self, minion: &MinionId, id: Digest) -> Result<()> {
        let serial = self.next_serial();
        self.put(&REQUESTS, cells![minion, id, serial])?;
        let sql = "DELETE FROM requests WHERE minion = ?1 AND serial <= (
                       SELECT serial FROM requests WHERE minion = ?1 ORDER BY serial DESC LIMIT 1 OFFSET ?2)";
        self.execute(sql, &cells![minion, REQUESTS_KEPT])
    }

    pub(super) fn mine_objection(
        &mut self,
        minion: &MinionId,
        entries: &[(String, Vec<u8>)],
        clear: bool,
    ) -> Result<Option<String>> {
        let mut names: BTreeSet<String> = entries.iter().map(|(name, _)| name.clone()).collect();
        if !clear {
            names
                .extend(self.db.rows("SELECT name FROM mine WHERE minion = ?1", &cells![minion], |row| row.parsed(0))?);
        }
        Ok((names.len() > MAX_MINE_NAMES)
            .then(|| format!("a minion may have {MAX_MINE_NAMES} names in the mine\nhint: `mine.delete` removes one")))
    }

    pub(super) fn publish(&mut self, minion: &MinionId, entries: &[(String, Vec<u8>)], clear: bool) -> Result<()> {
        if clear {
            self.execute("DELETE FROM mine WHERE minion = ?1", &cells![minion])?;
        }
        entries.iter().try_for_each(|(name, value)| self.put(&MINE, cells![minion, name, value]))
    }
}
