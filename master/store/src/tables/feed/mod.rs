//! The events of the fleet in order, in the table `feed`, and its readers' durable positions, in `cursors`.
//!
//! An event is written in the same transaction as the change that it reports, so a reader that keeps its position
//! misses nothing.

use brine_master_api::ReactionProblem;
use brine_pki::KeyState;
use brine_proto::job::{Exit, Status};
use brine_proto::{JobId, Map, MinionId, frame};
use serde::{Deserialize, Serialize};

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::head::Head;
use crate::sql::Access;
use crate::sql::cell::{Cell, cells};
use crate::sql::put::Put;
use crate::store::Store;

/// Each minion keeps this many of the events that it sent, so that a talkative one cannot fill the store.
pub const SENT_EVENTS_KEPT: u32 = 1000;
/// The name of the reactor's cursor. No event after it is removed.
pub const REACTOR: &str = "reactor";

const FEED: Put = Put::new("feed", &[], "position, at_us, jid, minion, happening, sent");
const CURSORS: Put = Put::new("cursors", &["name"], "position, wanted_us");

#[derive(Clone, Debug)]
pub struct FeedEntry {
    pub position: u64,
    pub at_us: i64,
    pub jid: Option<JobId>,
    pub minion: Option<MinionId>,
    pub event: FeedEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FeedEvent {
    JobSubmitted,
    /// A minion's part in a job is over: it has returned, or it will never run the job.
    MinionEnded {
        status: Status,
    },
    /// A minion went away during a job. It may still end the job.
    MinionLost,
    /// No minion is left to wait for. This event comes again if a lost minion ends the job after all.
    JobEnded {
        exit: Exit,
    },
    MinionConnected,
    MinionDisconnected,
    /// The minion's daemon has started.
    MinionStarted,
    /// The minion sent this event itself.
    Sent {
        tag: String,
        data: Map,
        /// The reaction files that led to the job which sent it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        chain: Vec<String>,
    },
    ReactionProblem(ReactionProblem),
    /// `state` is `None` for a deletion, and `user` is `None` for a key that a minion has just offered.
    KeyChanged {
        fingerprint: String,
        state: Option<KeyState>,
        user: Option<String>,
    },
}

#[derive(Debug)]
pub struct Cursor {
    pub name: String,
    pub position: u64,
    /// When a master last said that it has this reader configured.
    pub wanted_us: i64,
}

#[derive(Debug)]
pub enum FeedWrite {
    /// Adds an event that belongs to no job.
    /// Condition: the sent event that this one pushes out has been seen by the reactor.
    Append {
        minion: MinionId,
        event: FeedEvent,
    },
    /// Deletes the events without a job that are older than `before_us`, or are not among the latest `keep` of them.
    Prune {
        before_us: i64,
        keep: u32,
    },
    /// Adds a cursor at the end of the feed, unless there is one with the name.
    CreateCursor {
        name: String,
    },
    MoveCursor {
        name: String,
        position: u64,
    },
    /// Condition: the cursor is still at `from`. So what is committed with this is committed once.
    AdvanceCursor {
        name: String,
        from: u64,
        to: u64,
    },
    /// Records that this master has the cursor's reader configured.
    WantCursor {
        name: String,
    },
    /// Deletes the cursor, unless a master has wanted it since that time.
    DropCursor {
        name: String,
        wanted_before_us: i64,
    },
    ReactionProblem(ReactionProblem),
}

impl Subject for FeedWrite {
    const TABLES_OF_MINION: &[&str] = &[];
    const TABLES_OF_JOB: &[&str] = &["feed"];
    type Cache = ();

    fn check(&self, commit: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Append { minion, event: FeedEvent::Sent { .. } } => {
                let sql = "SELECT position FROM cursors WHERE name = $1 AND position < (
                               SELECT position FROM feed WHERE sent = 1 AND minion = $2 ORDER BY position DESC LIMIT 1 OFFSET $3)";
                let is_behind = commit.db.exists(sql, &cells![REACTOR, minion, SENT_EVENTS_KEPT - 1])?;
                Ok(Condition::fails_if(is_behind, || {
                    format!("the reactor has yet to get to the last {SENT_EVENTS_KEPT} events of {minion}")
                }))
            }
            Self::AdvanceCursor { name, from, .. } => {
                let sql = "SELECT position FROM cursors WHERE name = $1 AND position = $2";
                let has_moved = !commit.db.exists(sql, &cells![name, *from])?;
                Ok(Condition::fails_if(has_moved, || "another master has read these events".to_owned()))
            }
            Self::Append { .. }
            | Self::DropCursor { .. }
            | Self::ReactionProblem(_)
            | Self::Prune { .. }
            | Self::CreateCursor { .. }
            | Self::MoveCursor { .. }
            | Self::WantCursor { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Append { minion, event } => append(commit, None, Some(minion), event),
            Self::Prune { before_us, keep } => commit.execute(
                "DELETE FROM feed WHERE jid IS NULL AND (at_us < $1 OR position <= (
                     SELECT position FROM feed WHERE jid IS NULL ORDER BY position DESC LIMIT 1 OFFSET $2))
                 AND position <= coalesce((SELECT position FROM cursors WHERE name = $3), position)",
                &cells![*before_us, *keep, REACTOR],
            ),
            Self::DropCursor { name, wanted_before_us } => commit
                .execute("DELETE FROM cursors WHERE name = $1 AND wanted_us < $2", &cells![name, *wanted_before_us]),
            Self::ReactionProblem(problem) => append(commit, None, None, &FeedEvent::ReactionProblem(problem.clone())),
            Self::CreateCursor { name } => commit.execute(
                "INSERT INTO cursors (name, position, wanted_us) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
                &cells![name, commit.head.feed, commit.now_us],
            ),
            Self::MoveCursor { name, position } => commit.put(&CURSORS, cells![name, *position, commit.now_us]),
            Self::AdvanceCursor { name, to, .. } => {
                commit.execute("UPDATE cursors SET position = $1 WHERE name = $2", &cells![*to, name])
            }
            Self::WantCursor { name } => {
                commit.execute("UPDATE cursors SET wanted_us = $1 WHERE name = $2", &cells![commit.now_us, name])
            }
        }
    }
}

pub(super) fn append(
    commit: &mut Commit<'_>,
    jid: Option<&JobId>,
    minion: Option<&MinionId>,
    event: &FeedEvent,
) -> Result<()> {
    commit.head.feed += 1;
    let is_sent = matches!(event, FeedEvent::Sent { .. });
    commit.put(&FEED, cells![commit.head.feed, commit.now_us, jid, minion, frame::to_bytes(event), is_sent])?;
    if is_sent {
        let sql = "DELETE FROM feed WHERE sent = 1 AND minion = $1 AND position <= (
                       SELECT position FROM feed WHERE sent = 1 AND minion = $1 ORDER BY position DESC LIMIT 1 OFFSET $2)";
        commit.execute(sql, &cells![minion, SENT_EVENTS_KEPT])?;
    }
    Ok(())
}

impl Store {
    /// Reads the entries after a position, in order.
    pub fn feed(&self, after: u64, limit: usize) -> Result<Vec<FeedEntry>> {
        let sql =
            "SELECT position, at_us, jid, minion, happening FROM feed WHERE position > $1 ORDER BY position LIMIT $2";
        self.feed_entries(sql, &cells![after, limit as u64])
    }

    /// The latest comes first. No other entry lacks both a job and a minion.
    pub fn reaction_problems(&self, limit: u32) -> Result<Vec<FeedEntry>> {
        let sql = "SELECT position, at_us, jid, minion, happening FROM feed WHERE jid IS NULL AND minion IS NULL
                   ORDER BY position DESC LIMIT $1";
        self.feed_entries(sql, &cells![limit])
    }

    fn feed_entries(&self, sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<FeedEntry>> {
        self.rows(sql, parameters, |row| {
            Ok(FeedEntry {
                position: row.get("position")?,
                at_us: row.get("at_us")?,
                jid: row.get("jid")?,
                minion: row.get("minion")?,
                event: row.decoded("happening")?,
            })
        })
    }

    /// The position of the latest entry that the feed has had, even if that entry has been deleted.
    pub fn feed_end(&self) -> Result<u64> {
        Ok(self.transact(Access::Autocommit, Head::read)?.feed.cast_unsigned())
    }

    /// The position of the job's submission in the feed.
    pub fn submitted_at(&self, jid: &JobId) -> Result<Option<u64>> {
        // Adding 0 makes the planner use the index on `jid`, rather than scan the feed from its start.
        Ok(self.value("SELECT min(position + 0) FROM feed WHERE jid = $1", &cells![jid])?.flatten())
    }

    pub fn cursor(&self, name: &str) -> Result<Option<u64>> {
        self.value("SELECT position FROM cursors WHERE name = $1", &cells![name])
    }

    pub fn cursors(&self) -> Result<Vec<Cursor>> {
        self.rows("SELECT name, position, wanted_us FROM cursors", &[], |row| {
            Ok(Cursor { name: row.get("name")?, position: row.get("position")?, wanted_us: row.get("wanted_us")? })
        })
    }
}
