//! The writes by which masters share out minions and work.

use brine_proto::{JobId, MinionId};

use super::Ledger;
use crate::store::sql::{Put, cells};
use crate::store::{Change, Duty, Happening, MemberId, Result, Sighting};

const SEATS: Put = Put::new("seats", &["member", "minion"], "taken");
const WATCHERS: Put = Put::new("watchers", &["member", "watcher"], "jid");

impl Ledger<'_> {
    pub(super) fn set_seat(&mut self, minion: &MinionId, sighting: &Sighting, taken: bool) -> Result<()> {
        if let Some(member) = self.member {
            self.put(&SEATS, cells![member, minion, taken])?;
            self.changes.push(Change::Seat { minion: minion.clone(), sighting: sighting.clone(), taken });
        }
        self.see(minion, sighting)?;
        self.announce(
            None,
            Some(minion),
            if taken { &Happening::MinionConnected } else { &Happening::MinionDisconnected },
        )
    }

    pub(super) fn watch(&mut self, watcher: u64, jid: Option<&JobId>) -> Result<()> {
        let Some(member) = self.member else { return Ok(()) };
        match jid {
            Some(jid) => self.put(&WATCHERS, cells![member, watcher, jid]),
            None => self.execute("DELETE FROM watchers WHERE member = ?1 AND watcher = ?2", &cells![member, watcher]),
        }
    }

    pub(super) fn claim(&mut self, duty: &Duty) -> Result<()> {
        let Some(member) = self.member else { return Ok(()) };
        if self.db.execute("INSERT INTO duties VALUES (?1, ?2) ON CONFLICT DO NOTHING", &cells![duty.name(), member])?
            > 0
        {
            self.changes.push(Change::Claimed(duty.clone()));
        }
        Ok(())
    }

    pub(super) fn resign(&mut self, duty: &Duty) -> Result<()> {
        if self.db.execute("DELETE FROM duties WHERE duty = ?1 AND member = ?2", &cells![duty.name(), self.member])? > 0
        {
            self.changes.push(Change::Resigned(duty.clone()));
        }
        Ok(())
    }

    /// Whoever holds it.
    pub(super) fn end_duty(&mut self, duty: Duty) -> Result<()> {
        if self.member.is_some() && self.db.execute("DELETE FROM duties WHERE duty = ?1", &cells![duty.name()])? > 0 {
            self.changes.push(Change::Resigned(duty));
        }
        Ok(())
    }

    pub(super) fn expel(&mut self, member: MemberId, beat: Option<i64>) -> Result<()> {
        let sql = "DELETE FROM members WHERE member = ?1 AND beat <= coalesce(?2, beat)";
        if self.db.execute(sql, &cells![member, beat])? == 0 {
            return Ok(());
        }
        let sql = "SELECT minion FROM seats WHERE member = ?1 AND taken = 1
                   EXCEPT SELECT minion FROM seats WHERE member != ?1 AND taken = 1";
        for minion in self.db.rows(sql, &cells![member], |row| row.parsed::<MinionId>(0))? {
            self.announce(None, Some(&minion), &Happening::MinionDisconnected)?;
        }
        self.execute("DELETE FROM seats WHERE member = ?1", &cells![member])?;
        self.execute("DELETE FROM duties WHERE member = ?1", &cells![member])?;
        self.execute("DELETE FROM watchers WHERE member = ?1", &cells![member])?;
        self.changes.push(Change::Left(member));
        Ok(())
    }

    pub(super) fn set_own_key(&mut self, fingerprint: &str, sealed: &[u8]) -> Result<()> {
        self.changes.push(Change::OwnKey(sealed.to_vec()));
        self.execute("DELETE FROM own_key", &[])?;
        self.execute("INSERT INTO own_key VALUES (?1, ?2)", &cells![fingerprint, sealed])
    }
}
