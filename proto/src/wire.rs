//! The messages between a minion and a master.
//!
//! A minion opens one stream, sends a [`Greeting`] and reads [`Admission`]s; once it is accepted, [`Order`]s follow on
//! that stream, each with a short [`Answer`]. Everything else that it says is a [`Request`] on a stream of its own, answered by a [`Reply`], so a
//! large result or a download never holds up a ping or a kill.
//!
//! Within a protocol version, fields may be added with defaults. A new variant needs a new version.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::drift::Drift;
use crate::job::{Activity, Cause, Ending};
use crate::target::TargetKind;
use crate::{Arguments, Digest, JobId, Map, MinionId};

pub const ALPN: &[u8] = b"brine";
pub const DEFAULT_PORT: u16 = 4507;

/// What carries a session's QUIC packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    #[default]
    Udp,
    Tcp,
    Ssh,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Udp, Self::Tcp, Self::Ssh];

    /// The store keeps these names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Udp => "udp",
            Self::Tcp => "tcp",
            Self::Ssh => "ssh",
        }
    }
}

/// Begins each line that a host sends while its session over SSH is being set up. Any other is its login's chatter.
pub const SSH_MARK: &str = "brine-ssh: ";

/// What `minion ssh-session` is told before its session begins.
#[derive(Debug, Serialize, Deserialize)]
pub struct SshSetup {
    pub jid: JobId,
    pub id: MinionId,
    /// What minion.yaml would say.
    pub settings: Map,
    pub join_token: Option<String>,
}

pub const PROTOCOL_VERSIONS: RangeInclusive<u32> = 1..=2;
/// The first version that has [`Request::Upload`], [`Request::Call`] and [`Request::Push`].
pub const PROTOCOL_WITH_UPLOADS: u32 = 2;
/// The first version that has [`Request::PillarSettings`], [`Sharing::Started`] and [`Sharing::Drift`].
pub const PROTOCOL_WITH_REACTIONS: u32 = 2;
/// The keys of a pillar that the minion's daemon acts on.
pub const PILLAR_SETTINGS: [&str; 2] = ["schedule", "beacons"];

/// The master limits how many larger requests it reads at once, and those are worth resuming.
pub const SMALL_REQUEST_BYTES: usize = 64 << 10;
/// How many [uploads](Request::Upload) one minion may have under way.
pub const MAX_UPLOADS: usize = 4;

/// The largest encoded event or ending. It leaves room in a frame for the rest of a batch.
pub const MAX_EVENT_BYTES: usize = 28 << 20;
/// The most [items](crate::frame::items) that an event or an ending may have.
pub const MAX_EVENT_ITEMS: usize = 2_000_000;
/// A report stops growing once it is this large.
pub const REPORT_BATCH_BYTES: usize = 1 << 20;
/// The [weight](crate::frame::weight) of all the events of one job on one minion.
pub const MAX_JOB_BYTES: u64 = 256 << 20;
/// A job's encoded arguments.
pub const MAX_ARGUMENT_BYTES: usize = 8 << 20;
pub const MAX_GRAINS_BYTES: usize = 1 << 20;
/// Under this key, the grains in [`Request::Grains`] may carry the minion's `saltenv` and `pillarenv`, and as `salt`
/// what its Salt has, so that the master has them for `master check`. It is not a grain.
pub const SETTINGS_IN_GRAINS: &str = "__settings__";
/// The key among those settings of a minion that is on standby.
pub const STANDBY: &str = "standby";
/// The limit for all the rotations of a master's key, which is enough for some thousands.
pub const MAX_CHAIN_BYTES: usize = 1 << 20;
/// The activity and output in one [`Request::Live`].
pub const MAX_LIVE_BYTES: usize = 1 << 20;
/// One encoded value in the mine.
pub const MAX_MINE_VALUE_BYTES: usize = 256 << 10;
/// The names that one minion may have in the mine.
pub const MAX_MINE_NAMES: usize = 64;
/// The encoded values in one answer from the mine.
pub const MAX_MINE_ANSWER_BYTES: usize = 16 << 20;
/// The encoded data of an event that a minion sends.
pub const MAX_SENT_EVENT_BYTES: usize = 16 << 10;
/// An event's tag, or a name in the mine.
pub const MAX_TAG_BYTES: usize = 255;

/// The longest that a job may wait for a reboot.
pub const MAX_REBOOT_SECONDS: u64 = 6 * 3600;

/// The newest version that both sides speak.
pub fn negotiate(theirs: &RangeInclusive<u32>) -> Option<u32> {
    let version = *PROTOCOL_VERSIONS.end().min(theirs.end());
    (PROTOCOL_VERSIONS.contains(&version) && theirs.contains(&version)).then_some(version)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Greeting {
    Hello(Box<Hello>),
    /// From a minion that found another key than the pinned one. Answered by the master's [`Succession`]s, in order.
    WhichKey,
    /// From a minion whose master is [cut off](Upkeep::CutOff). Answered by whether this one reaches the database.
    IsServing,
}

/// An old key's signature on the key that replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Succession {
    #[serde(with = "serde_bytes")]
    pub old: [u8; 32],
    #[serde(with = "serde_bytes")]
    pub new: [u8; 32],
    #[serde(with = "serde_bytes")]
    pub signature: [u8; 64],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: RangeInclusive<u32>,
    /// This is only a claim until the master has found the session's key accepted for that id.
    pub id: MinionId,
    pub release: String,
    /// False for `minion call`, which wants files and pillar but no jobs.
    pub takes_jobs: bool,
    /// The secret of a join token.
    pub token: Option<String>,
    /// Present while the session's key is replacing the accepted one.
    pub succession: Option<Succession>,
    /// The host joins on standby, since Salt still manages it. Later its grains say whether it still is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    /// The key awaits an operator. Another admission follows on the same stream.
    Pending,
    /// `grains` is the hash of those that the master has stored. A minion that takes jobs sends newer ones if it has
    /// them, then answers with [`Answer::Ready`].
    Accepted {
        protocol: u32,
        grains: Option<Digest>,
        /// The grains that the greeting's join token gives the host.
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        fixed_grains: Map,
    },
    Refused {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The minion is there, and its grains are stored, so it can be targeted.
    Ready,
    /// An [`Order::Run`] has arrived.
    Taken,
    /// The whole result of a [ping](JobOrder::is_ping). If it is lost, the next session brings the order again.
    Pong(JobId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Run this, unless the journal shows that it was received before.
    Run(Box<JobOrder>),
    /// Report on this job, but do not start it: it has started before, or it is too late.
    Collect {
        jid: JobId,
    },
    Kill {
        jid: JobId,
    },
    Upkeep(Upkeep),
}

/// Orders about the session itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Upkeep {
    /// Another connection has this id and key. Answer with [`Answer::Ready`], or that connection replaces this one.
    Probe,
    /// The master has a new key.
    MasterKey(Vec<Succession>),
    /// Make a new key, and come back with it.
    RotateKey,
    /// Whether the master has lost the database that it shares with others. Another may still have it.
    CutOff(bool),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobOrder {
    pub jid: JobId,
    pub function: String,
    pub arguments: Arguments,
    pub snapshot: Option<Digest>,
    pub time_limit_us: Option<u64>,
    pub tree: TreeSettings,
    pub follow: bool,
    /// The secrets among the arguments, which the minion is to keep out of its output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<ByteBuf>,
    /// Reactions come in bursts, so a minion runs a few at a time and lets the others wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reaction: bool,
}

impl JobOrder {
    /// A ping changes nothing, so it needs neither a journal nor a worker, and works when little else does.
    pub fn is_ping(&self) -> bool {
        self.function == "test.ping" && self.arguments == Arguments::default()
    }
}

/// What a master's configuration says about its state tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TreeSettings {
    /// For top files and `match.*`.
    pub nodegroups: crate::target::Nodegroups,
    /// Such as `renderer` and `jinja_env`. A minion's own settings win.
    pub options: Map,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// An encoded [`Map`]. Answered by [`Reply::Done`] once it is stored.
    Grains(ByteBuf),
    /// Answered by [`Reply::Stored`].
    Report(Report),
    /// Answered by [`Reply::Live`].
    Live { jid: JobId, activity: Option<Activity>, output: Vec<OutputLines> },
    /// Answered by [`Reply::Pillar`].
    Pillar(PillarQuery),
    /// Answered by [`Reply::Snapshot`] of the tree as it is now.
    Snapshot,
    /// Each content with the offset to start from. Answered by a [`Reply::Content`] and its bytes for each in turn.
    Fetch(Vec<(Digest, u64)>),
    /// Answered by [`Reply::Presence`].
    Presence,
    /// Answered by [`Reply::Shared`].
    Share {
        jid: Option<JobId>,
        sharing: Sharing,
        /// Random, and the same when the request is repeated, so that it takes effect once.
        #[serde(default)]
        id: Option<Digest>,
    },
    /// Announces a large [`Request::Report`] or [`Request::Grains`]. Answered by [`Reply::Resume`], upon which the rest
    /// of the encoded request follows on the same stream, and then by that request's own reply.
    Upload(Upload),
    /// Answered by [`Reply::Called`].
    Call(Box<Call>),
    /// Answered by [`Reply::Resume`] with the offset of the piece to send next, or by [`Reply::Done`].
    Push(Box<Push>),
    /// Answered by a [`Reply::Pillar`] with only the keys of [`PILLAR_SETTINGS`].
    PillarSettings(PillarQuery),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PillarQuery {
    pub jid: Option<JobId>,
    pub grains: Map,
    pub pillarenv: Option<String>,
    pub overrides: Map,
    /// The environment of the job's states, which the pillar may follow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saltenv: Option<String>,
    /// The path of a key, for which [`Pillar::origins`] are wanted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explain: Option<Vec<String>>,
}

/// A piece of a file that `cp.push` sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Push {
    /// Random, and the same for all the pieces of one file.
    pub id: Digest,
    /// Relative to the minion's own folder on the master.
    pub path: String,
    /// Of the whole file.
    pub length: u64,
    pub offset: u64,
    pub data: ByteBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    pub digest: Digest,
    pub length: u64,
    /// Replaces [`Report::age_us`], which would give each attempt a different digest.
    pub age_us: Option<u64>,
}

/// What `minion call` runs on the minion itself, for the master to record as a job. All of it is the minion's claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Random, and the same when the request is repeated, so that it makes one job.
    pub id: Digest,
    pub function: String,
    pub arguments: Arguments,
    pub user: String,
    pub time_limit_us: Option<u64>,
    /// The call could not be recorded when it began. It has ended, and so needs no snapshot.
    pub has_ended: bool,
    /// Why the minion's daemon started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The job whose command made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<JobId>,
}

/// Whether the master has recorded a [`Call`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recording {
    Job(JobId),
    /// It cannot be recorded now, for this reason.
    Later(String),
    /// A job cannot represent this call, for this reason.
    Never(String),
}

/// What a minion shares with other minions, or asks of them. The sender is known from the session, never from the
/// message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    /// Sets these names in the minion's own part of the mine. With `clear`, its other names are removed.
    Publish {
        entries: Map,
        clear: bool,
    },
    Withdraw {
        name: String,
    },
    /// Answered, for each name, by its value on each matching minion that has it.
    Lookup {
        target: String,
        kind: TargetKind,
        names: Vec<String>,
    },
    /// The tag of a state's event is put under the job and the minion.
    Event {
        tag: String,
        data: Map,
        of_state: bool,
    },
    /// Like `Publish`, for names that only some minions may read. A master that does not know this refuses it.
    PublishFor {
        entries: Map,
        clear: bool,
        readers: Vec<(String, Readers)>,
    },
    /// The minion's daemon has started, which a new connection alone does not say.
    Started,
    Drift(Drift),
    /// Answered by each minion's return under its id, or by a runner's under `return`.
    Peer(Box<PeerCall>),
}

/// The minions that may read a name in the mine. The master's store keeps this type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Readers {
    pub kind: TargetKind,
    pub target: String,
}

/// A job that one minion asks for on others, or a runner that it asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerCall {
    /// `None` for a runner.
    pub target: Option<(TargetKind, String)>,
    pub function: String,
    pub arguments: Arguments,
    /// How long to wait for the minions' returns.
    pub timeout_us: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub jid: JobId,
    /// How many of the job's events come before these.
    pub first: u64,
    /// Each an encoded [`Event`](crate::job::Event).
    pub events: Vec<ByteBuf>,
    pub ending: Option<Ending>,
    /// The time since the minion received the job, unless it has rebooted since.
    pub age_us: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pillar {
    pub data: Map,
    /// The parts of `data` that were stored encrypted, which the minion is to keep out of its output.
    pub secrets: Vec<ByteBuf>,
    /// The files and sources that set the key which was to be explained, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Map>,
}

/// Output of a running command, for `--follow`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputLines {
    /// The state's id, or the function's name.
    pub source: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    /// `events` are durable, and so is an ending if `ended`. The master wants no more of a job that has ended.
    Stored {
        events: u64,
        ended: bool,
    },
    Live {
        /// Whether someone is following the job's command output.
        follow: bool,
        /// Whether an operator has killed the job. `minion call` takes no orders, and learns it only this way.
        #[serde(default)]
        kill: bool,
    },
    Pillar(Pillar),
    Snapshot {
        snapshot: Digest,
        tree: TreeSettings,
    },
    /// This many bytes follow the frame.
    Content {
        length: u64,
    },
    /// The address from which this minion's daemon is connected, and that of a second host with its key.
    Presence {
        daemon: Option<String>,
        clone: Option<String>,
    },
    /// Empty, except for a [`Sharing::Lookup`].
    Shared(Map),
    Failed(String),
    /// The master has this much of an upload or a pushed file already.
    Resume {
        offset: u64,
    },
    /// The master has no room for a part of an upload, so the request must be sent as it is.
    SendWhole,
    /// `snapshot` is missing for a call that has ended.
    Called {
        recording: Recording,
        snapshot: Option<Digest>,
        tree: TreeSettings,
        /// A sentence for each git remote that is stale.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
    },
}
