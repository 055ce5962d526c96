//! What the daemon and an orchestration's worker say to each other.

use std::path::PathBuf;
use std::time::Duration;

use brine_api::orchestration::ChildJob;
use brine_core::process::RenderSettings;
use brine_master_api::machines::Machine;
use brine_proto::job::{Activity, Ending, Event};
use brine_proto::target::TargetKind;
use brine_proto::wire::{OutputLines, Sharing};
use brine_proto::{Arguments, Digest, JobId, Map, MinionId};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub(super) jid: JobId,
    /// `None` for an orchestration, whose arguments are those of `state.sls`.
    pub(super) runner: Option<String>,
    pub(super) arguments: Arguments,
    pub(super) settings: RenderSettings,
    pub(super) failhard: bool,
    pub(super) config_dir: PathBuf,
    /// The folder with the snapshots.
    pub(super) content: PathBuf,
    pub(super) snapshot: Option<Digest>,
    pub(super) age: Duration,
    pub(super) is_followed: bool,
    /// The time that the phases of earlier workers account for.
    pub(super) accounted: Duration,
    /// How many steps those workers have ended.
    pub(super) steps_ended: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Follow(bool),
    /// What keeps results from being stored.
    Trouble(Option<String>),
    Stop(String),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Event(Event),
    Progress(Activity, Vec<OutputLines>),
    Ended(Ending),
}

/// Most questions stand for a method of `Orchestrator`, `ReactionStore`, `Checkpoints` or `Records`, and are answered by what that returns.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Pillar(brine_proto::wire::PillarQuery),
    Share(Sharing),
    HasMatch(TargetKind, String),
    /// Answered by the job's id, its minions, and warnings.
    StartJob {
        step: Option<u32>,
        job: Box<ChildJob>,
        /// The secrets that its arguments or its target hold.
        secrets: Vec<ByteBuf>,
    },
    /// Answered by what one of the master's own runners returns.
    Runner {
        name: String,
        arguments: Arguments,
        secrets: Vec<ByteBuf>,
    },
    /// Answered by whether the job has ended within that time.
    AwaitJob(JobId, Duration),
    KillJob(JobId),
    Parts(JobId),
    IsDatabaseReachable,
    IsConnected(MinionId),
    /// Answered by the new position and the events, if there are any more.
    NextEvents(Option<u64>),
    UsedEvents,
    UseEvents {
        step: Option<u32>,
        positions: Vec<u64>,
    },
    Variant(Map),
    PendingReactions,
    AddReactions(Vec<String>, Vec<u8>),
    RemoveReactions(Vec<String>),
    Confirm(Digest),
    HadBegun(u32),
    Before(u32, bool),
    CloudSetup,
    Machines,
    MachineStatus(MinionId),
    IsIdTaken(MinionId),
    SaveMachine(Box<Machine>),
}
