//! How far each schedule has come, in the table `schedules`.

use brine_proto::JobId;

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::store::Store;

const SCHEDULES: Put = Put::new("schedules", &["name"], "after_us, jid");

#[derive(Clone, Debug)]
pub struct ScheduleState {
    pub name: String,
    /// The schedule's next time is its first one after this.
    pub after_us: i64,
    /// The latest job that the schedule started.
    pub jid: Option<JobId>,
}

#[derive(Debug)]
pub enum ScheduleWrite {
    Set(ScheduleState),
    Delete { name: String },
}

impl Subject for ScheduleWrite {
    const TABLES_OF_MINION: &[&str] = &[];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, _: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Set(_) | Self::Delete { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Set(ScheduleState { name, after_us, jid }) => {
                commit.put(&SCHEDULES, cells![name, *after_us, jid.as_ref()])
            }
            Self::Delete { name } => commit.execute("DELETE FROM schedules WHERE name = $1", &cells![name]),
        }
    }
}

impl Store {
    pub fn schedules(&self) -> Result<Vec<ScheduleState>> {
        self.rows("SELECT name, after_us, jid FROM schedules", &[], |row| {
            Ok(ScheduleState { name: row.get("name")?, after_us: row.get("after_us")?, jid: row.get("jid")? })
        })
    }
}
