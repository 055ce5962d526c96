//! What the command line asks of the daemon over the local socket: one request per connection.

use std::time::Duration;

use brine_config::MasterConfig;
use brine_pki::KeyState;
use brine_proto::job::{Activity, Exit, JobSpec, MinionRecord, Rollout, Share, Status};
use brine_proto::target::TargetKind;
use brine_proto::wire::OutputLines;
use brine_proto::{Arguments, Digest, JobId, Map, MinionId, Value};
use brine_transport::LocalSocket;
use serde::{Deserialize, Serialize};

use crate::store::{
    AuditEntry, AuditFilter, Convergence, Fault, Invitation, JobFilter, JobSummary, LastRun, Scope, Sighting,
    StoreError, Token, Trees,
};

pub(crate) fn socket(config: &MasterConfig) -> LocalSocket {
    LocalSocket { folder: config.data_dir.clone(), name: "master.sock" }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Envelope<R> {
    pub(crate) request: R,
    pub(crate) sudo_user: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered by `Submitted`, then as `Watch` is if `watch` is given.
    Start {
        start: Box<Start>,
        /// The job can be found by this id, even if it gets another.
        proposed_id: JobId,
        watch: Option<WatchOptions>,
    },
    /// Answered by `Job`, then `Ended`, `Progress` and `Output` until `Done`. When the command line closes its side,
    /// the minions that are left come as they stand.
    Watch {
        job: JobRef,
        options: WatchOptions,
    },
    /// Answered by `Killed`.
    Kill {
        job: JobRef,
        minions: Option<TargetExpression>,
    },
    Jobs(JobFilter),
    /// Answered by `Documents`, with one for each view.
    Profile {
        job: JobRef,
        options: brine_profile::text::Options,
        views: Vec<View>,
    },
    /// Answered by `Documents`, with one.
    Compare {
        jobs: [JobRef; 2],
        top: usize,
        as_data: bool,
    },
    /// The latest runs of the states whose ids match a glob.
    History {
        state: String,
        minion: Option<String>,
        runs: usize,
    },
    Minions,
    Masters,
    Schedules,
    /// The accepted minions that match, with their stored grains.
    Grains(TargetExpression),
    /// Of the minions that match a glob.
    GrainChanges(String),
    /// Each with the hash of the changes that the operator was shown.
    ApproveGrains(Vec<(MinionId, Digest)>),
    Keys,
    /// Makes a join token. Answered by `NewToken`.
    Invite {
        ids: String,
        uses: u32,
        lifetime: Duration,
        grains: Map,
    },
    Invitations,
    RevokeInvitation(String),
    /// Answered by `Fingerprint`.
    RotateOwnKey,
    /// Of the minions that match a glob. Answered by `Rotating`.
    RotateKeys(String),
    Audit(AuditFilter),
    /// Changes exactly these keys; `None` deletes them.
    SetKeys {
        keys: Vec<KeyInfo>,
        state: Option<KeyState>,
    },
    /// Answered by `NewToken`.
    CreateToken {
        name: String,
        scope: Option<Scope>,
        lifetime: Duration,
    },
    Tokens,
    RevokeToken(String),
    /// Answered by `Events` without end, from now or from after the event with this id.
    Events {
        after: Option<u64>,
        job: Option<JobRef>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    Submitted {
        jid: JobId,
        minions: Vec<MinionId>,
        warnings: Vec<String>,
    },
    Job {
        spec: Box<JobSpec>,
        minions: usize,
    },
    Ended(Vec<(MinionId, MinionRecord)>),
    Progress(Progress),
    Output(MinionId, OutputLines),
    /// The watcher fell behind by this many pieces of output.
    OutputSkipped(u64),
    Killed {
        jid: JobId,
        minions: Vec<MinionId>,
    },
    Jobs(Vec<JobSummary>),
    Documents(Vec<Document>),
    History(Vec<StateRun>),
    Minions(Vec<MinionInfo>),
    Masters(Vec<MasterInfo>),
    Schedules(Vec<ScheduleInfo>),
    Grains(Vec<(MinionId, Option<Map>)>),
    GrainChanges(Vec<GrainChanges>),
    Keys(Vec<KeyInfo>),
    Invitations(Vec<Invitation>),
    Fingerprint(String),
    Rotating(Vec<MinionId>),
    Audit(Vec<AuditEntry>),
    NewToken {
        secret: String,
        warnings: Vec<String>,
    },
    Tokens(Vec<Token>),
    /// Empty when nothing has happened for a while.
    Events {
        events: Vec<Map>,
        position: u64,
    },
    Done,
    Refused(Refusal),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) ground: Ground,
    pub(crate) message: String,
}

/// Why a request is refused, from which come both an exit code and an HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ground {
    Invalid,
    Missing,
    Conflict,
    Unauthenticated,
    Forbidden,
    /// A subscriber reads too slowly.
    Behind,
    Unable,
    /// The database is away for now.
    Outage,
}

impl Ground {
    pub(crate) fn refuse(self, message: impl std::fmt::Display) -> Refusal {
        Refusal { ground: self, message: message.to_string() }
    }

    pub(crate) fn exit(self) -> Exit {
        match self {
            Self::Invalid | Self::Missing | Self::Conflict => Exit::Usage,
            Self::Unauthenticated | Self::Forbidden | Self::Behind | Self::Unable | Self::Outage => Exit::Unreachable,
        }
    }
}

impl Refusal {
    pub(crate) fn usage(message: impl std::fmt::Display) -> Self {
        Ground::Invalid.refuse(message)
    }

    pub(crate) fn unable(message: impl std::fmt::Display) -> Self {
        Ground::Unable.refuse(message)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error.fault {
            Fault::Conflict => Ground::Conflict,
            _ if error.is_outage() => Ground::Outage,
            _ => Ground::Unable,
        }
        .refuse(error)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TargetExpression {
    pub(crate) kind: TargetKind,
    pub(crate) text: String,
}

impl TargetExpression {
    pub(crate) fn list(minions: &[MinionId]) -> Self {
        Self { kind: TargetKind::List, text: minions.iter().map(MinionId::as_str).collect::<Vec<_>>().join(",") }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub(crate) target: TargetExpression,
    pub(crate) function: String,
    pub(crate) arguments: Arguments,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) offline_ttl: Option<Duration>,
    pub(crate) rollout: Rollout,
    /// Only this many of the matching minions, picked at random.
    pub(crate) subset: Option<Share>,
}

impl Submission {
    /// For every matching minion at once, without limits.
    pub(crate) fn plain(target: TargetExpression, function: &str, arguments: Arguments) -> Self {
        let (function, rollout) = (function.to_owned(), Rollout::default());
        Self { target, function, arguments, time_limit: None, offline_ttl: None, rollout, subset: None }
    }
}

/// The ways to start a job.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Start {
    Job(Submission),
    /// What `rollout` leaves out is as in the first job.
    Retry {
        job: JobRef,
        rollout: Rollout,
    },
    /// `options` are those of `state.sls`.
    Orchestration {
        sls: String,
        options: Map,
        time_limit: Option<Duration>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ScheduleInfo {
    pub(crate) name: String,
    pub(crate) when: String,
    pub(crate) what: String,
    pub(crate) next_us: Option<i64>,
    pub(crate) last: Option<JobSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum JobRef {
    Id(JobId),
    Last,
}

impl std::str::FromStr for JobRef {
    type Err = brine_proto::InvalidId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "last" { Ok(Self::Last) } else { text.parse().map(Self::Id) }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WatchOptions {
    pub(crate) follow: bool,
    /// Also wait for offline minions that may yet get the job.
    pub(crate) await_offline: bool,
    /// How long to wait; zero shows the job as it stands.
    pub(crate) patience: Option<Duration>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) awaited: usize,
    /// Those of them that a rollout is holding back.
    pub(crate) waiting: usize,
    /// Of the awaited minions.
    pub(crate) states_done: u64,
    pub(crate) states_total: u64,
    /// Going by an earlier run of the same job.
    pub(crate) remaining_ms: Option<u64>,
    /// The awaited minions that have been on one thing for longest.
    pub(crate) stragglers: Vec<(MinionId, Status, Option<Activity>)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MinionInfo {
    pub(crate) id: MinionId,
    pub(crate) connected: bool,
    /// The one that it is connected to, where masters share a store.
    pub(crate) master: Option<String>,
    pub(crate) sighting: Option<Sighting>,
    /// The address of a second host that has its key.
    pub(crate) clone: Option<String>,
    pub(crate) active_jobs: Vec<JobId>,
    pub(crate) last_run: Option<LastRun>,
    pub(crate) convergence: Option<Convergence>,
}

/// How a minion's grains differ from those that its pillar is approved under.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct GrainChanges {
    pub(crate) minion: MinionId,
    /// Whether it has been refused its pillar since the last approval.
    pub(crate) is_refused: bool,
    /// Each grain's name, its approved value and its new one.
    pub(crate) changed: Vec<(String, Option<Value>, Option<Value>)>,
    /// The `pillar=` and `pillarenv=` of its own that it was refused with, without their secrets.
    pub(crate) arguments: Option<Map>,
    pub(crate) hash: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MasterInfo {
    pub(crate) name: String,
    /// Whether it is the one that was asked.
    pub(crate) is_this: bool,
    pub(crate) is_silent: bool,
    pub(crate) release: String,
    pub(crate) started_us: i64,
    pub(crate) minions: usize,
    pub(crate) trees: Trees,
    pub(crate) duties: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeyInfo {
    pub(crate) id: MinionId,
    pub(crate) key: [u8; 32],
    pub(crate) state: KeyState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum View {
    Text,
    Data,
    Trace,
    Csv,
    Junit,
    /// What the web page draws, as JSON.
    Chart,
    Html,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Document {
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    Data(Value),
}

/// One state in one job, over its minions.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StateRun {
    pub(crate) jid: JobId,
    pub(crate) created_us: i64,
    pub(crate) id: String,
    pub(crate) sls: String,
    pub(crate) median_us: u64,
    pub(crate) max_us: u64,
    pub(crate) slowest_minion: String,
    pub(crate) minions: usize,
    pub(crate) changed: usize,
    pub(crate) failed: usize,
}
