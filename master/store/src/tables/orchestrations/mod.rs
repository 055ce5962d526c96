//! How far each orchestration has come, in `checkpoints`, and the reactions that are still pending, in `debts`.

use brine_proto::{Digest, JobId, frame};
use serde::{Deserialize, Serialize};

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::store::Store;

const CHECKPOINTS: Put = Put::new("checkpoints", &[], "jid, serial, checkpoint");
const PENDING_REACTIONS: Put = Put::new("debts", &["name"], "jid, since_us, cause");

/// What a master must know to resume an orchestration that another began. A step is named by its index in the graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checkpoint {
    /// A keyed hash of the compiled steps.
    Plan(Digest),
    /// A master was running the orchestration at this time.
    Driven {
        at_us: i64,
    },
    Begun {
        step: u32,
    },
    /// A step started this job.
    Child {
        step: u32,
        dry: bool,
        jid: JobId,
    },
    /// The events at these positions in the feed ended a step's wait.
    UsedEvents {
        step: u32,
        positions: Vec<u64>,
    },
}

/// A reaction to `watch` or `listen` that has not succeeded yet. The state run defines the name and the trigger.
#[derive(Debug)]
pub struct PendingReaction {
    pub name: String,
    pub jid: JobId,
    pub trigger: Vec<u8>,
}

#[derive(Debug)]
pub enum OrchestrationWrite {
    Checkpoint {
        jid: JobId,
        checkpoint: Checkpoint,
    },
    AddReaction(PendingReaction),
    DeleteReaction {
        name: String,
    },
    /// Deletes the reactions that have been pending since before this time. Their steps have left the tree.
    PruneReactions {
        before_us: i64,
    },
}

impl Subject for OrchestrationWrite {
    const TABLES_OF_MINION: &[&str] = &[];
    // A pending reaction outlives its job.
    const TABLES_OF_JOB: &[&str] = &["checkpoints"];
    type Cache = ();

    fn check(&self, _: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Checkpoint { .. }
            | Self::AddReaction(_)
            | Self::DeleteReaction { .. }
            | Self::PruneReactions { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Checkpoint { jid, checkpoint } => {
                let serial = commit.next_serial();
                commit.put(&CHECKPOINTS, cells![jid, serial, frame::to_bytes(checkpoint)])
            }
            Self::AddReaction(PendingReaction { name, jid, trigger }) => {
                commit.put(&PENDING_REACTIONS, cells![name, jid, commit.now_us, trigger])
            }
            Self::DeleteReaction { name } => commit.execute("DELETE FROM debts WHERE name = $1", &cells![name]),
            Self::PruneReactions { before_us } => {
                commit.execute("DELETE FROM debts WHERE since_us < $1", &cells![*before_us])
            }
        }
    }
}

impl Store {
    /// The checkpoints come in the order in which they were written.
    pub fn checkpoints(&self, jid: &JobId) -> Result<Vec<Checkpoint>> {
        self.decoded("SELECT checkpoint FROM checkpoints WHERE jid = $1 ORDER BY serial", &cells![jid])
    }

    /// The job's own pending reactions, and those that ended jobs have left.
    pub fn pending_reactions(&self, jid: &JobId) -> Result<Vec<PendingReaction>> {
        let sql = "SELECT name, jid, cause FROM debts WHERE jid = $1 OR NOT EXISTS (
                       SELECT 1 FROM tallies WHERE tallies.jid = debts.jid AND open > 0)";
        self.rows(sql, &cells![jid], |row| {
            Ok(PendingReaction { name: row.get("name")?, jid: row.get("jid")?, trigger: row.get("cause")? })
        })
    }
}
