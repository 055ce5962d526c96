//! What the daemon and an orchestration's worker say to each other.

use std::path::PathBuf;
use std::time::Duration;

use brine_api::orchestration::ChildJob;
use brine_proto::job::{Activity, Ending, Event};
use brine_proto::target::TargetKind;
use brine_proto::wire::{OutputLines, Sharing};
use brine_proto::{Arguments, Digest, JobId, Map, MinionId};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::stand_in::Settings;

#[derive(Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) jid: JobId,
    /// For `state.sls`.
    pub(crate) arguments: Arguments,
    pub(crate) settings: Settings,
    pub(crate) failhard: bool,
    pub(crate) config_dir: PathBuf,
    /// The folder with the snapshots.
    pub(crate) content: PathBuf,
    pub(crate) snapshot: Option<Digest>,
    pub(crate) age: Duration,
    pub(crate) is_followed: bool,
    /// The time that the phases of earlier workers account for.
    pub(crate) accounted: Duration,
    /// The steps that those have ended.
    pub(crate) steps_ended: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Follow(bool),
    /// What keeps results from being stored.
    Trouble(Option<String>),
    Stop(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Event(Event),
    Progress(Activity, Vec<OutputLines>),
    Ended(Ending),
}

/// Most stand for a method of `Orchestrator`, `ReactionStore` or `Checkpoints`, and are answered by what that returns.
#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    Pillar {
        grains: Map,
        pillarenv: Option<String>,
        overrides: Map,
    },
    Share(Sharing),
    HasMatch(TargetKind, String),
    /// Answered by the job's id, its minions, and warnings.
    StartJob {
        step: Option<u32>,
        job: Box<ChildJob>,
        /// Those that its arguments or its target hold.
        secrets: Vec<ByteBuf>,
    },
    /// Answered by whether it has ended within that time.
    AwaitJob(JobId, Duration),
    KillJob(JobId),
    Parts(JobId),
    IsInTouch,
    IsConnected(MinionId),
    /// Answered by the new position and the events, if there are any more.
    NextEvents(Option<u64>),
    UsedEvents,
    UseEvents {
        step: Option<u32>,
        positions: Vec<u64>,
    },
    Variant(Map),
    Debts,
    AddDebts(Vec<String>, Vec<u8>),
    RemoveDebts(Vec<String>),
    Confirm(Digest),
    HadBegun(u32),
    Before(u32, bool),
}
