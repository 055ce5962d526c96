//! Everything that a master remembers, behind one interface. Calls block, so the daemon makes them off its runtime.

mod fleet;
mod sqlite;
mod trust;
mod writer;

use brine_pki::{KeyState, PublicKey};
use brine_proto::job::{Ending, Event, Exit, JobSpec, MinionRecord, Status, Transit};
use brine_proto::{Digest, JobId, Map, MinionId};
use serde::{Deserialize, Serialize};

pub use self::fleet::{Convergence, ScheduleMark, Turn, Verdict};
pub use self::sqlite::SqliteStore;
pub use self::trust::{AuditEntry, AuditFilter, Invitation, StoredKey};
pub(crate) use self::writer::Writer;
pub use crate::scope::{Grant, Scope};

#[derive(Clone, Debug, thiserror::Error)]
#[error("the job store failed: {0}")]
pub struct StoreError(pub String);

pub type Result<T> = std::result::Result<T, StoreError>;

/// So that one talkative minion cannot crowd anything else out of the store.
pub const SENT_EVENTS_KEPT: u32 = 1000;

pub trait Store: Send + Sync {
    /// Makes all the writes durable, or none. There is a receipt for each.
    fn commit(&self, writes: &[Write]) -> Result<Vec<Receipt>>;

    fn keys(&self) -> Result<Vec<StoredKey>>;

    /// With those that are spent, until they are pruned.
    fn invitations(&self) -> Result<Vec<Invitation>>;

    fn invitation(&self, digest: Digest) -> Result<Option<Invitation>>;

    /// Newest first.
    fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>>;

    /// Of every minion that has ever connected.
    fn sightings(&self) -> Result<Vec<(MinionId, Sighting)>>;

    /// The hash of a minion's encoded grains.
    fn grains_digest(&self, minion: &MinionId) -> Result<Option<Digest>>;

    fn grains(&self, minion: &MinionId) -> Result<Option<Map>>;

    fn job(&self, jid: &JobId) -> Result<Option<JobSpec>>;

    /// Newest first.
    fn jobs(&self, filter: &JobFilter) -> Result<Vec<JobSummary>>;

    /// The job's minions, by id.
    fn targets(&self, jid: &JobId) -> Result<Vec<MinionId>>;

    fn records(&self, jid: &JobId, minions: &[MinionId]) -> Result<Vec<(MinionId, StoredRecord)>>;

    /// The jobs that some minion may still run or report on, oldest first.
    fn open_jobs(&self) -> Result<Vec<OpenJob>>;

    /// The oldest jobs that no minion is running or is still to be sent, with when each was created.
    fn oldest_idle_jobs(&self, limit: usize) -> Result<Vec<(JobId, i64)>>;

    /// The snapshots of all jobs.
    fn snapshots(&self) -> Result<Vec<Digest>>;

    /// What happened after a position, in order.
    fn feed(&self, after: u64, limit: usize) -> Result<Vec<FeedEntry>>;

    /// The position of the latest entry that the feed has had.
    fn feed_end(&self) -> Result<u64>;

    /// How far a reader of the feed has got.
    fn cursor(&self, name: &str) -> Result<Option<u64>>;

    /// Each minion's latest state run that it has ended.
    fn last_runs(&self) -> Result<Vec<(MinionId, LastRun)>>;

    /// By name, with those that have expired.
    fn tokens(&self) -> Result<Vec<Token>>;

    fn token(&self, hash: Digest) -> Result<Option<Token>>;

    /// The job that was submitted under an idempotency key, and the hash of its request.
    fn job_with_key(&self, key: Digest) -> Result<Option<(JobId, Digest)>>;

    /// Where each minion of a job stands, by id.
    fn turns(&self, jid: &JobId) -> Result<Vec<Turn>>;

    /// See [`Write::Job`].
    fn sealed(&self, jid: &JobId) -> Result<Option<Vec<u8>>>;

    /// Of each minion that has ended a highstate.
    fn convergence(&self) -> Result<Vec<(MinionId, Convergence)>>;

    fn schedules(&self) -> Result<Vec<ScheduleMark>>;

    /// The minions that have this name in the mine, by id.
    fn mine_holders(&self, name: &str) -> Result<Vec<MinionId>>;

    fn mine_names(&self, minion: &MinionId) -> Result<Vec<String>>;

    /// Still encoded.
    fn mine_value(&self, minion: &MinionId, name: &str) -> Result<Option<Vec<u8>>>;

    /// The bytes in use.
    fn size(&self) -> Result<u64>;
}

#[derive(Debug)]
pub enum Write {
    /// `None` deletes the key.
    Key {
        minion: MinionId,
        key: PublicKey,
        state: Option<KeyState>,
    },
    /// It holds for as long as the minion's accepted key is kept.
    RotationDue {
        minion: MinionId,
    },
    /// Adds or replaces it.
    Invitation(Box<Invitation>),
    DeleteInvitation {
        digest: Digest,
    },
    Audit(AuditEntry),
    /// Drops the audit entries from before this time, and the invitations that had expired by then.
    PruneAudit {
        before_us: i64,
    },
    Seen {
        minion: MinionId,
        sighting: Sighting,
    },
    Grains {
        minion: MinionId,
        encoded: Vec<u8>,
    },
    /// Drops all that is known of a minion, but for its keys and its part in jobs.
    Forget {
        minion: MinionId,
    },
    /// `sealed` is its `pillar=` argument, encrypted. It is dropped once every minion has succeeded, since until then
    /// the job may be retried.
    Job {
        spec: Box<JobSpec>,
        sealed: Option<Vec<u8>>,
        targets: Vec<(MinionId, Standing)>,
    },
    /// Has no effect once the minion's own ending is stored.
    Standing {
        jid: JobId,
        minion: MinionId,
        standing: Standing,
    },
    /// A rollout lets a minion have its job, at this age of the job. It has no effect unless the minion is waiting.
    Release {
        jid: JobId,
        minion: MinionId,
        age_us: u64,
    },
    /// Sets an encoded value, or with `None` removes it.
    Mine {
        minion: MinionId,
        name: String,
        value: Option<Vec<u8>>,
    },
    /// Adds or replaces it.
    Schedule(ScheduleMark),
    DeleteSchedule {
        name: String,
    },
    KillRequested {
        jid: JobId,
        minion: MinionId,
    },
    /// What the master knows about a failure and does not tell the minion.
    Note {
        jid: JobId,
        minion: MinionId,
        note: String,
    },
    /// Events that are stored already are skipped, and nothing is stored after a gap or an ending.
    Report {
        jid: JobId,
        minion: MinionId,
        first: u64,
        events: Vec<Event>,
        ending: Option<Box<(Ending, Transit)>>,
    },
    DeleteJob {
        jid: JobId,
    },
    Cursor {
        name: String,
        position: u64,
    },
    /// Adds what belongs to no job to the feed.
    Announce {
        minion: MinionId,
        happening: Happening,
    },
    /// Drops the feed's entries without a job that are older than this, or are not among the latest `keep` of them.
    PruneFeed {
        before_us: i64,
        keep: u32,
    },
    /// Fails if the name is taken.
    Token {
        hash: Digest,
        token: Box<Token>,
    },
    DeleteToken {
        name: String,
    },
    /// It is kept for as long as the job.
    IdempotencyKey {
        key: Digest,
        request: Digest,
        jid: JobId,
    },
}

/// What is known of an API token. Its secret is not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub scope: Scope,
    pub creator: String,
    pub created_us: i64,
    pub expires_us: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastRun {
    pub jid: JobId,
    pub function: String,
    pub created_us: i64,
    pub status: Status,
    pub wall_us: u64,
}

/// The feed is written in the same transaction as what it tells of, so a reader that keeps its place misses nothing.
#[derive(Clone, Debug)]
pub struct FeedEntry {
    pub position: u64,
    pub at_us: i64,
    pub jid: Option<JobId>,
    pub minion: Option<MinionId>,
    pub happening: Happening,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Happening {
    JobSubmitted,
    /// A minion's part in a job is over: it has returned, or will never run it.
    MinionEnded {
        status: Status,
    },
    /// A minion went away mid-job. It may still end it.
    MinionLost,
    /// No minion is left to wait for. It is told again if one that was lost ends the job after all.
    JobEnded {
        exit: Exit,
    },
    MinionConnected,
    MinionDisconnected,
    /// An event of the minion's own making. Only the latest [`SENT_EVENTS_KEPT`] of each minion are kept.
    Sent {
        tag: String,
        data: Map,
    },
    /// `state` is `None` for a deletion, and `user` for a key that the minion has just offered.
    KeyChanged {
        fingerprint: String,
        state: Option<KeyState>,
        user: Option<String>,
    },
}

/// What is stored of a job on a minion after a [`Write::Report`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub events: u64,
    /// Also true for a job that the minion has no part in.
    pub ended: bool,
}

/// The master's own word on a minion that has not ended a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub status: Status,
    pub reason: Option<String>,
    /// Whether the minion may still be sent the job, or asked about it.
    pub open: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub at_us: i64,
    pub address: String,
    pub release: String,
}

#[derive(Debug)]
pub struct StoredRecord {
    pub record: MinionRecord,
    /// Whether the minion's own ending is in it.
    pub ended: bool,
}

#[derive(Debug)]
pub struct OpenJob {
    pub spec: JobSpec,
    pub sealed: Option<Vec<u8>>,
    pub targets: Vec<OpenTarget>,
}

#[derive(Debug)]
pub struct OpenTarget {
    pub minion: MinionId,
    pub status: Status,
    pub reason: Option<String>,
    pub has_events: bool,
    pub kill_requested: bool,
}

/// `function` and `minion` are globs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobFilter {
    pub function: Option<String>,
    pub minion: Option<String>,
    /// Of some minion; of that minion, if one is named.
    pub status: Option<Status>,
    pub user: Option<String>,
    pub since_us: Option<i64>,
    pub before: Option<JobId>,
    pub jid: Option<JobId>,
    /// Only jobs whose function matches one of these globs.
    pub functions: Option<Vec<String>>,
    /// Sees the jobs as if these were the only minions.
    pub within: Option<Vec<MinionId>>,
    pub limit: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    pub spec: JobSpec,
    pub counts: Vec<(Status, usize)>,
    /// From submission to the last result so far.
    pub wall_us: Option<u64>,
}
