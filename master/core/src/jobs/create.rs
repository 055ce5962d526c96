//! Stores a job that has been checked. Every master then opens it, and sends it to the minions that it has.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::{Caller, ErrorKind, Hint, Refusal, Submission};
use brine_proto::duration::micros;
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::job::{Cause, JobSpec, Remote, Status};
use brine_proto::wire::{JobOrder, Order};
use brine_proto::{Digest, JobId, MinionId};
use brine_store::tables::audit::{self, AuditWrite};
use brine_store::tables::cluster::{ClusterWrite, Lease};
use brine_store::tables::grains::{ApprovalChange, GrainEdit, GrainsWrite};
use brine_store::tables::jobs::{JobWrite, NewJob, OpenJob, TargetStatus};
use brine_store::{Fault, Write};
use brine_tree::Snapshot;
use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use super::ids::JobIds;
use super::pending::PendingJobs;
use super::sealing::{RealArguments, Sealer, Split};
use crate::config::LiveConfig;
use crate::database::Database;
use crate::dispatch::{Dispatch, LiveJob, OutputFeed};

/// Another master may give a job the same id in the same microsecond.
const TRIES: usize = 3;

/// Makes a write from a new job's id.
pub type WriteWithJob = Box<dyn Fn(JobId) -> Write + Send + Sync>;

/// What goes with a job, besides what was asked.
#[derive(Default)]
pub struct SubmitOptions {
    pub follow: bool,
    /// The id that the command line shows if it gets no answer.
    pub proposed_id: Option<JobId>,
    /// The digest of the minions that an operator has seen the target match. The job is refused if it matches others.
    pub expected: Option<Digest>,
    pub idempotency: Option<Idempotency>,
    /// The trees of an earlier job, in place of the trees as they are now.
    pub snapshot: Option<Snapshot>,
    /// The commits that `snapshot` was made of.
    pub remotes: Vec<Remote>,
    /// The orchestration that the job is a step of.
    pub parent: Option<JobId>,
    pub retry_of: Option<JobId>,
    /// The dry run that the job applies.
    pub plan: Option<JobId>,
    pub cause: Option<Cause>,
    pub by_minion: bool,
    /// The hosts of a job over SSH, sorted by id.
    pub ssh_hosts: Option<Vec<MinionId>>,
    /// The state tree of a job that is not pinned to any pillar.
    pub state_snapshot: Option<Digest>,
    /// With this, the job is only added to the group, and does not exist until that is stored.
    pub group: Option<Arc<JobGroup>>,
    /// The minions whose failure does not count against the rollout.
    pub excused: Vec<String>,
    /// The secrets that the arguments hold without looking like secrets. An orchestration or an earlier job knew them.
    pub secrets: Vec<ByteBuf>,
    /// This is committed with the job or not at all. A worker records its progress here, so that it starts each job
    /// exactly once.
    pub with_job: Option<WriteWithJob>,
}

/// Jobs that are stored in one commit, or not at all.
#[derive(Default)]
pub struct JobGroup(Mutex<Vec<(Arc<LiveJob>, Vec<Write>)>>);

/// The hashes of an idempotency key and of the request that came with it.
#[derive(Clone, Copy)]
pub struct Idempotency {
    pub(super) key: Digest,
    pub(super) request: Digest,
}

impl Idempotency {
    /// The key that leads from the id which a command line proposed to the id which the job got instead.
    pub(super) fn of_proposed_id(jid: &JobId) -> Self {
        let key = Digest::of(jid.as_str().as_bytes());
        Self { key, request: key }
    }
}

/// A job that has passed all checks.
pub(super) struct Checked {
    pub(super) request: Submission,
    pub(super) created_us: i64,
    pub(super) targets: Vec<(MinionId, TargetStatus)>,
    pub(super) approved_edits: ApprovedEdits,
}

/// The edits that a job makes to approved grains, and the minions for which they count, sorted by id.
#[derive(Default)]
pub(super) struct ApprovedEdits {
    pub(super) edits: Arc<[GrainEdit]>,
    pub(super) minions: Vec<MinionId>,
}

pub struct Submitted {
    pub job: Arc<LiveJob>,
    pub minions: Vec<MinionId>,
    pub warnings: Vec<String>,
    /// The job's output from its first line, if it is followed.
    pub(super) output: Option<OutputFeed>,
}

impl Submitted {
    pub(super) fn with_warnings(mut self, warnings: Vec<String>) -> Self {
        self.warnings.extend(warnings);
        self
    }
}

pub(super) fn not_started(cause: impl Into<Refusal>) -> Refusal {
    let refusal = cause.into();
    Refusal { message: format!("{}; the job was not started", refusal.message), ..refusal }
}

pub(crate) struct Creator {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) sealer: Arc<Sealer>,
    pub(crate) pending: Arc<PendingJobs>,
    pub(crate) ids: JobIds,
}

impl Creator {
    pub(super) async fn create(
        &self,
        caller: &Caller,
        checked: Checked,
        options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        if options.proposed_id.as_ref().is_some_and(|jid| !self.pending.begin_storing(jid)) {
            return Err(ErrorKind::Conflict.refuse("an operator killed the job before it was started"));
        }
        let Checked { request, created_us, targets, approved_edits } = checked;
        let Submission { target, function, arguments, time_limit, offline_ttl, rollout, .. } = request;
        let Split { arguments, target: shown_target, real } =
            self.sealer.split(&target, &function, arguments, &options.secrets);
        let mut spec = JobSpec {
            jid: self.ids.next(options.proposed_id.as_ref()),
            function,
            arguments,
            target: shown_target,
            target_kind: target.kind,
            user: caller.name.clone(),
            created_us,
            time_limit_us: time_limit.map(micros),
            offline_ttl_us: offline_ttl.map(micros),
            snapshot: options.snapshot.map(|snapshot| snapshot.states).or(options.state_snapshot),
            pillar_snapshot: options.snapshot.map(|snapshot| snapshot.pillar),
            remotes: options.remotes.clone(),
            by_minion: options.by_minion,
            over_ssh: options.ssh_hosts.is_some(),
            rollout,
            parent: options.parent.clone(),
            retry_of: options.retry_of.clone(),
            plan: options.plan.clone(),
            cause: options.cause.clone(),
            excused: options.excused.clone(),
            is_excerpt: false,
        };
        let mut tries = 1;
        let submitted = loop {
            let sealed = self.sealer.seal(&spec, &real);
            let new = NewJob { spec: spec.clone(), sealed, targets: targets.clone(), follow: options.follow };
            match self.store(new, &real, &options, &approved_edits).await {
                Err(error) if error.fault == Fault::Conflict && tries < TRIES => {
                    (spec.jid, tries) = (self.ids.next(None), tries + 1)
                }
                Err(error) if error.fault == Fault::Unconfirmed => {
                    let refusal =
                        ErrorKind::Outage.refuse(format!("{error}; the job may have been stored, and then runs"));
                    return Err(refusal.hint(Hint::ShowJobLater(spec.jid)));
                }
                stored => break stored.map_err(not_started)?,
            }
        };
        Ok(Submitted { warnings: Remote::warnings(&spec.remotes, created_us), ..submitted })
    }

    async fn store(
        &self,
        new: NewJob,
        real: &RealArguments,
        options: &SubmitOptions,
        approved: &ApprovedEdits,
    ) -> brine_store::Result<Submitted> {
        let (jid, age) = (new.spec.jid.clone(), self.database.clock().since(new.spec.created_us));
        let order = self.encode_order(&new.spec, real.clone(), options.follow);
        let job = LiveJob::new(new.spec.clone(), order, new.open_targets(), age);
        let output = options.follow.then(|| job.subscribe_to_output());
        let minions = new.targets.iter().map(|(minion, _)| minion.clone()).collect();
        let approvals = approvals(&new, approved);

        // The lease comes with the job, so that the masters need not compete for it.
        let mut writes = Vec::from_iter(job.needs_lease().then(|| ClusterWrite::Claim(Lease::job(&jid)).into()));
        writes.push(JobWrite::Create(Box::new(new)).into());
        // Minions set off reactions, and must not be able to fill the audit log.
        writes.extend((!job.spec.is_reaction()).then(|| audit_entry(&job.spec).into()));
        let renamed =
            options.proposed_id.as_ref().filter(|proposed| **proposed != jid).map(Idempotency::of_proposed_id);
        if let Some(Idempotency { key, request }) = options.idempotency.or(renamed) {
            writes.push(JobWrite::IdempotencyKey { key, request, jid: jid.clone() }.into());
        }
        writes.extend(options.with_job.as_ref().map(|write| write(jid)));
        writes.extend(approvals);
        let alone = JobGroup::default();
        options.group.as_deref().unwrap_or(&alone).0.lock().push((job.clone(), writes));
        if options.group.is_none() {
            self.store_group(&alone, Vec::new()).await?;
        }
        Ok(Submitted { job, minions, warnings: Vec::new(), output })
    }

    pub(super) async fn store_group(&self, group: &JobGroup, others: Vec<Write>) -> brine_store::Result<()> {
        let (jobs, writes): (Vec<_>, Vec<_>) = std::mem::take(&mut *group.0.lock()).into_iter().unzip();
        let expected: Vec<_> =
            jobs.iter().map(|job| (self.dispatch.expect_job(job), job.state.lock().targets.len())).collect();
        self.database.write_all(writes.into_iter().flatten().chain(others).collect()).await?;
        for (job, (_, minions)) in jobs.iter().zip(expected) {
            let JobSpec { user, jid, function, .. } = &job.spec;
            tracing::info!("{user} submitted job {jid}: {function} on {minions} minions");
        }
        Ok(())
    }

    /// Opens a job that the store has. `is_own` says that this master made the commit.
    pub(crate) fn open(&self, job: OpenJob, age: Duration, follow: bool, is_own: bool) {
        self.ids.observe(&job.spec.jid);
        let expected = is_own.then(|| self.dispatch.take_expected(&job.spec.jid)).flatten();
        self.dispatch.open(&expected.unwrap_or_else(|| self.load(job, age, follow)));
    }

    /// Loads a job that another master accepted, or that was open when this master last stopped.
    fn load(&self, OpenJob { spec, sealed, targets }: OpenJob, age: Duration, follow: bool) -> Arc<LiveJob> {
        let arguments = self.sealer.unseal(&spec, sealed);
        if arguments.is_none() && !spec.is_orchestration() {
            tracing::warn!("job {} will not be sent to any more minions: its arguments cannot be decrypted", spec.jid);
        }
        let order = arguments.and_then(|arguments| self.encode_order(&spec, arguments, follow));
        let job = LiveJob::new(spec, order, targets, age);
        if follow {
            job.note_followed_elsewhere();
        }
        job
    }

    fn encode_order(&self, spec: &JobSpec, real: RealArguments, follow: bool) -> Option<Arc<[u8]>> {
        let order = JobOrder {
            jid: spec.jid.clone(),
            function: spec.function.clone(),
            arguments: real.arguments,
            secrets: real.secrets,
            snapshot: spec.snapshot,
            time_limit_us: spec.time_limit_us,
            tree: self.config.get().tree_settings(),
            follow,
            is_reaction: spec.is_reaction(),
        };
        frame::encode(&Order::Run(Box::new(order)), MAX_FRAME_BYTES).ok().map(Arc::from)
    }
}

/// A job that waits for its rollout or for its minion may yet be killed, so its edits count only once it is sent.
fn approvals(job: &NewJob, ApprovedEdits { edits, minions }: &ApprovedEdits) -> Vec<Write> {
    let approved = job.targets.iter().filter(|(minion, target)| target.open && minions.binary_search(minion).is_ok());
    let write = |(minion, target): &(MinionId, TargetStatus)| {
        let change = match target.status {
            Status::Queued => ApprovalChange::Edit(edits.clone()),
            _ => ApprovalChange::Promise(job.spec.jid.clone(), edits.clone()),
        };
        GrainsWrite::approval(minion, change).into()
    };
    approved.map(write).collect()
}

fn audit_entry(spec: &JobSpec) -> AuditWrite {
    let JobSpec { jid, function, target, user, .. } = spec;
    if let (Some(plan), None) = (&spec.plan, &spec.retry_of) {
        return AuditWrite::record(user, "plan applied", format!("{plan} as {jid} {function} on {target}"));
    }
    match (&spec.retry_of, &spec.parent, spec.arguments.positional.first()) {
        _ if spec.by_minion => {
            AuditWrite::record(&format!("minion:{target}"), audit::CALLED, format!("{jid} {function}, as {user}"))
        }
        (Some(first), ..) => {
            AuditWrite::record(user, "job retried", format!("{first} as {jid} {function} on {target}"))
        }
        (_, Some(parent), _) => {
            AuditWrite::record(user, "job submitted", format!("{jid} {function}, a step of {parent}, on {target}"))
        }
        (.., Some(sls)) if function == brine_proto::job::ORCHESTRATE && spec.is_orchestration() => {
            AuditWrite::record(user, "orchestration started", format!("{jid} {sls}"))
        }
        _ if spec.over_ssh => {
            AuditWrite::record(user, "job submitted", format!("{jid} {function} over SSH on {target}"))
        }
        _ => AuditWrite::record(user, "job submitted", format!("{jid} {function} on {target}")),
    }
}
