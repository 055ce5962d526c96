//! The messages of the local socket. Each connection carries one request.
//!
//! After an upgrade, the new command line talks to the old daemon until that restarts. So serialized names are kept.

use std::path::PathBuf;
use std::time::Duration;

use brine_pki::KeyState;
use brine_proto::job::{JobSpec, MinionRecord};
use brine_proto::wire::OutputLines;
use brine_proto::{Arguments, Digest, JobId, Map, MinionId, Value};
use serde::{Deserialize, Serialize};

use crate::changes::{ChangeFilter, JobChanges};
use crate::error::Refusal;
use crate::events::Event;
use crate::fleet::{GrainChanges, KeyInfo, MasterInfo, MinionInfo};
use crate::jobs::{
    JobFilter, JobRef, JobSummary, Progress, Returned, ScheduleInfo, Start, StateRun, TargetExpression, WatchOptions,
};
use crate::scope::Scope;
use crate::ssh::{SshFailure, SshTarget};
use crate::trust::{AuditEntry, AuditFilter, JoinTokenInfo, Token};

/// The socket's name in the master's `data_dir`.
pub const SOCKET_NAME: &str = "master.sock";

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope<R> {
    pub request: R,
    pub sudo_user: Option<String>,
}

/// A request is answered by the [`Response`] of the same name, or by `Done`, unless it says otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by `Submitted`. If `watch` is given, the answers to `Watch` follow.
    Start {
        start: Box<Start>,
        /// The job can be found by this id, even if it gets another.
        proposed_id: JobId,
        watch: Option<WatchOptions>,
    },
    /// Answered by `Job`, then by `Ended`, `Progress` and `Output` until `Done`. When the client closes its side, the
    /// remaining minions are sent as they stand.
    Watch {
        job: JobRef,
        options: WatchOptions,
        #[serde(default)]
        minions: Option<TargetExpression>,
    },
    /// Answered by `Killed`.
    Kill {
        job: JobRef,
        minions: Option<TargetExpression>,
    },
    /// Answered by `Killed`, with the minions that are skipped.
    Stop(JobRef),
    Jobs(JobFilter),
    /// Answered by `Documents`, with one document for each format.
    Profile {
        job: JobRef,
        options: brine_profile::text::Options,
        #[serde(rename = "views")]
        formats: Vec<ProfileFormat>,
    },
    /// Answered by `Documents`, with one document.
    Compare {
        jobs: [JobRef; 2],
        top: usize,
        as_data: bool,
    },
    /// Asks for the latest runs of the states whose ids match a glob.
    History {
        state: String,
        minion: Option<String>,
        runs: usize,
    },
    /// Answered by `Returned`.
    Runner {
        function: String,
        arguments: Arguments,
    },
    Minions,
    /// Answered by `Minions`.
    MatchingMinions(TargetExpression),
    Changes(ChangeFilter),
    Masters,
    Schedules,
    /// Asks for the accepted minions that match, with their stored grains.
    Grains(TargetExpression),
    /// Asks about the minions that match a glob.
    GrainChanges(String),
    /// Each minion comes with the hash of the changes that the operator was shown.
    ApproveGrains(Vec<(MinionId, Digest)>),
    Keys,
    /// Changes exactly these keys. A `state` of `None` deletes them.
    SetKeys {
        keys: Vec<KeyInfo>,
        state: Option<KeyState>,
    },
    /// Answered by `Fingerprint`.
    #[serde(rename = "RotateOwnKey")]
    RotateMasterKey,
    /// Rotates the keys of the minions that match a glob. Answered by `Rotating`.
    RotateKeys(String),
    /// Answered by `NewToken`.
    #[serde(rename = "Invite")]
    CreateJoinToken {
        ids: String,
        uses: u32,
        lifetime: Duration,
        grains: Map,
    },
    #[serde(rename = "Invitations")]
    JoinTokens,
    #[serde(rename = "RevokeInvitation")]
    RevokeJoinToken(String),
    /// Answered by `NewToken`.
    CreateToken {
        name: String,
        scope: Option<Scope>,
        lifetime: Duration,
    },
    Tokens,
    RevokeToken(String),
    Audit(AuditFilter),
    /// Answered by `Held`. A master that runs on demand goes on for as long as the connection is open. It
    /// reads its settings afresh, and refuses a command that has another configuration folder.
    Hold(PathBuf),
    /// Asks a master that runs on demand to end.
    Yield,
    /// Answered by `SshTurns` until `Done`. While nobody attends a job over SSH, its hosts count as away.
    AttendSsh(JobId),
    /// Answered once somebody attends the job.
    AwaitAttendance(JobId),
    /// After `Done`, the connection carries the host's session.
    SshSession(SshTarget),
    SshFailed(SshTarget, SshFailure),
    /// Takes a glob. Answered by `Forgotten`.
    ForgetSshHosts(String),
    /// Each file has a name and a length, and their contents follow. Answered by `Stored`.
    StoreFiles(Vec<(String, u64)>),
    /// Answered again and again. The events start now, or after the event with the id `after`.
    Events {
        after: Option<u64>,
        job: Option<JobRef>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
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
    Returned(Returned),
    Minions(Vec<MinionInfo>),
    Changes(Vec<JobChanges>),
    Masters(Vec<MasterInfo>),
    Schedules(Vec<ScheduleInfo>),
    Grains(Vec<(MinionId, Option<Map>)>),
    GrainChanges(Vec<GrainChanges>),
    Keys(Vec<KeyInfo>),
    #[serde(rename = "Invitations")]
    JoinTokens(Vec<JoinTokenInfo>),
    Fingerprint(String),
    Rotating(Vec<MinionId>),
    Audit(Vec<AuditEntry>),
    NewToken {
        secret: String,
        warnings: Vec<String>,
    },
    Tokens(Vec<Token>),
    /// `events` is empty when nothing has happened for a while.
    Events {
        events: Vec<Event>,
        position: u64,
    },
    Held {
        is_on_demand: bool,
    },
    SshTurns {
        begun: Vec<MinionId>,
        ended: Vec<MinionId>,
    },
    Forgotten(Vec<MinionId>),
    /// A state tree that has the files, and an empty pillar.
    Stored([Digest; 2]),
    Done,
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProfileFormat {
    Text,
    Data,
    Trace,
    Csv,
    Junit,
    Html,
}

/// The daemon renders profiles, so that a large job's records need not cross the socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum Document {
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    Data(Value),
}
