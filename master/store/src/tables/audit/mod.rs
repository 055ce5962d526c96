//! The audit log, in the table `audit`.

use std::fmt::Display;

use brine_master_api::{AuditEntry, AuditFilter};
use brine_proto::job::JobSpec;

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::store::Store;

/// The action of a `minion call`. A minion can make any number of calls, so only its latest entries are kept.
pub const CALLED: &str = "job called";
/// The subject of this action begins with the job's id.
pub const KILLED: &str = "job killed";
const CALLS_KEPT_PER_MINION: u32 = 1000;
const LONGEST_SUBJECT: usize = 1000;

const AUDIT: Put = Put::new("audit", &[], "serial, at_us, actor, action, subject");

#[derive(Clone, Debug)]
pub enum AuditWrite {
    Record { user: String, action: String, subject: String },
    Prune { before_us: i64 },
}

impl AuditWrite {
    pub fn record(user: &str, action: &str, subject: impl Display) -> Self {
        let subject = subject.to_string().chars().take(LONGEST_SUBJECT).collect();
        Self::Record { user: user.to_owned(), action: action.to_owned(), subject }
    }
}

impl Subject for AuditWrite {
    const TABLES_OF_MINION: &[&str] = &[];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, _: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Record { .. } | Self::Prune { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Record { user, action, subject } => {
                let serial = commit.next_serial();
                commit.put(&AUDIT, cells![serial, commit.now_us, user, action, subject])?;
                if action == CALLED { drop_old_calls(commit, user) } else { Ok(()) }
            }
            Self::Prune { before_us } => commit.execute("DELETE FROM audit WHERE at_us < $1", &cells![*before_us]),
        }
    }
}

fn drop_old_calls(commit: &mut Commit<'_>, user: &str) -> Result<()> {
    // The action is spelled out, since a partial index is used only for a constant.
    let sql = "DELETE FROM audit WHERE action = 'job called' AND actor = $1 AND serial <= (
                   SELECT serial FROM audit WHERE action = 'job called' AND actor = $1
                   ORDER BY serial DESC LIMIT 1 OFFSET $2)";
    commit.execute(sql, &cells![user, CALLS_KEPT_PER_MINION])
}

impl Store {
    /// The users who have killed the job on any of its minions.
    pub fn killers(&self, job: &JobSpec) -> Result<Vec<String>> {
        let sql =
            "SELECT DISTINCT actor FROM audit WHERE at_us >= $1 AND action = $2 AND subject LIKE $3 ORDER BY actor";
        self.values(sql, &cells![job.created_us, KILLED, &format!("{} %", job.jid)])
    }

    /// The newest entry comes first.
    pub fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let sql = "SELECT at_us, actor, action, subject FROM audit WHERE ($1 IS NULL OR actor = $1) AND at_us >= $2
                   ORDER BY serial DESC LIMIT $3";
        self.rows(sql, &cells![filter.user.as_ref(), filter.since_us.unwrap_or(0), filter.limit], |row| {
            let (at_us, user) = (row.get("at_us")?, row.get("actor")?);
            Ok(AuditEntry { at_us, user, action: row.get("action")?, subject: row.get("subject")? })
        })
    }
}
