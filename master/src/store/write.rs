//! What can be written. The writes of one submission are stored together, and only if all their conditions hold.

use brine_pki::{KeyState, PublicKey};
use brine_proto::job::{Ending, Event, JobSpec, Transit};
use brine_proto::{Digest, JobId, MinionId};

use super::{
    ApprovalChange, AuditEntry, Checkpoint, Debt, Duty, Happening, Invitation, MemberId, Notice, Revocation,
    ScheduleMark, Sighting, Standing, Token,
};

#[derive(Debug)]
pub enum Write {
    /// `None` deletes the key.
    Key {
        minion: MinionId,
        key: PublicKey,
        state: Option<KeyState>,
    },
    /// A condition: these are all the keys of the id.
    ExpectKeys {
        minion: MinionId,
        keys: Vec<(PublicKey, KeyState)>,
    },
    /// It holds for as long as the minion's accepted key is kept.
    RotationDue {
        minion: MinionId,
    },
    Invitation(Box<Invitation>),
    /// On condition that it has a use left.
    SpendInvitation {
        digest: Digest,
    },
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
    Approval {
        minion: MinionId,
        change: Box<ApprovalChange>,
    },
    /// Drops all that is known of a minion, but for its keys and its part in jobs.
    Forget {
        minion: MinionId,
    },
    /// `sealed` is its real arguments, encrypted. It is dropped once every minion has succeeded, since until then
    /// the job may be retried. On condition that its id is new, and that no other retry of the same job has any of its
    /// minions.
    Job {
        spec: Box<JobSpec>,
        sealed: Option<Vec<u8>>,
        targets: Vec<(MinionId, Standing)>,
        /// Whether someone follows its output.
        follow: bool,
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
    /// Removes a name from the mine.
    Withdraw {
        minion: MinionId,
        name: String,
    },
    /// Adds or replaces it.
    Schedule(ScheduleMark),
    DeleteSchedule {
        name: String,
    },
    Debt(Debt),
    DeleteDebt {
        name: String,
    },
    /// Drops the debts from before this time, whose steps have left the tree.
    PruneDebts {
        before_us: i64,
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
    /// Has no effect while an operator at any master is watching the job.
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
    /// On condition that no token that is still good has the name.
    Token {
        hash: Digest,
        token: Box<Token>,
    },
    DeleteToken {
        name: String,
    },
    /// On condition that it is new. It is kept for as long as the job.
    IdempotencyKey {
        key: Digest,
        request: Digest,
        jid: JobId,
    },
    Checkpoint {
        jid: JobId,
        checkpoint: Checkpoint,
    },
    /// A minion has connected to this master, or has left it.
    Seat {
        minion: MinionId,
        sighting: Sighting,
        taken: bool,
    },
    /// Makes this master the one that does a duty, unless another is.
    Claim(Duty),
    Resign(Duty),
    /// Ends a membership, with its seats and duties. With `beat`, only if the member has not been heard since.
    Expel {
        member: MemberId,
        beat: Option<i64>,
    },
    /// The masters' key, encrypted. On condition that it replaces the one with the fingerprint `old`.
    OwnKey {
        old: Option<String>,
        fingerprint: String,
        sealed: Vec<u8>,
    },
    Tell(Notice),
    /// If the minion's request with this id is stored already, the whole submission succeeds without effect.
    Once {
        minion: MinionId,
        id: Digest,
    },
    /// Sets encoded values, and with `clear` removes the minion's others. On condition that it then has few enough.
    Publish {
        minion: MinionId,
        entries: Vec<(String, Vec<u8>)>,
        clear: bool,
    },
    /// Keeps a job from being deleted, for as long as this master is a member. `None` ends that.
    Watch {
        watcher: u64,
        jid: Option<JobId>,
    },
    /// This master has the sink of this cursor configured.
    WantCursor {
        name: String,
    },
    /// Makes a revocation again that the store has lost.
    Revoke(Revocation),
    /// Writes this many bytes, to see whether that works.
    Probe {
        bytes: usize,
    },
}

/// What is stored of a job on a minion after a [`Write::Report`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub events: u64,
    /// Also true for a job that the minion has no part in.
    pub ended: bool,
}
