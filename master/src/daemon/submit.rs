//! Turns an operator's request into a stored job on its way to every minion.

use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_pki::MasterSecret;
use brine_proto::duration::micros;
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::job::{JobSpec, Share, Status, is_dry};
use brine_proto::wire::{JobOrder, MAX_ARGUMENT_BYTES, Order};
use brine_proto::{Arguments, Digest, JobId, MinionId, Value};
use brine_tree::Snapshot;
use serde_bytes::ByteBuf;

use super::live::LiveJob;
use super::sealing::{self, RealArguments};
use super::service::Caller;
use super::watch::OutputFeed;
use super::{Master, blocking, owners, pillar, pinning};
use crate::control::{Ground, Refusal, Submission};
use crate::now_us;
use crate::store::{
    ApprovalChange, AuditEntry, Checkpoint, Duty, Fault, GrainEdit, OpenJob, OpenTarget, ScheduleMark, Standing,
    StoreError, Write,
};

/// Another master may give a job the same id in the same microsecond.
const TRIES: usize = 3;

pub(super) struct Submitted {
    pub(super) job: Arc<LiveJob>,
    pub(super) minions: Vec<MinionId>,
    pub(super) warnings: Vec<String>,
    /// If it is followed.
    pub(super) output: Option<OutputFeed>,
}

/// The hashes of an idempotency key and of the request that came with it.
#[derive(Clone, Copy)]
pub(super) struct Idempotency {
    pub(super) key: Digest,
    pub(super) request: Digest,
}

impl Idempotency {
    /// Finds a job by the id that its command line proposed, where it got another.
    pub(super) fn of_proposed_id(jid: &JobId) -> Self {
        let key = Digest::of(jid.as_str().as_bytes());
        Self { key, request: key }
    }
}

/// The step of an orchestration that starts a job. It is stored with the job, so that the step starts it once.
pub(super) struct Step {
    pub(super) parent: JobId,
    pub(super) number: u32,
    pub(super) dry: bool,
}

/// What goes with a job, besides what was asked.
#[derive(Default)]
pub(super) struct Circumstances {
    pub(super) follow: bool,
    /// The id that the command line names if it gets no answer.
    pub(super) proposed_id: Option<JobId>,
    pub(super) by_minion: bool,
    pub(super) idempotency: Option<Idempotency>,
    /// The trees of an earlier job, in place of the trees as they are now.
    pub(super) snapshot: Option<Snapshot>,
    pub(super) step: Option<Step>,
    pub(super) retry_of: Option<JobId>,
    pub(super) excused: Vec<String>,
    /// The secrets that the arguments hold without looking so, which an orchestration or an earlier job knew.
    pub(super) secrets: Vec<ByteBuf>,
    /// What the job does to the approved grains of its minions.
    pub(super) approvals: Vec<(MinionId, Arc<[GrainEdit]>)>,
    /// Stored with the job, so that a schedule starts exactly one for each of its times.
    pub(super) schedule: Option<ScheduleMark>,
}

pub(super) async fn submit(
    master: &Arc<Master>,
    mut request: Submission,
    caller: &Caller,
    mut circumstances: Circumstances,
) -> Result<Submitted, Refusal> {
    let created_us = now_us();
    ensure_store(master).await?;
    check_call(&request.function, &request.arguments)?;
    request.rollout.validate().map_err(Refusal::usage)?;
    let reads_pillar = master.check_start(caller, &request.function, &request.target)?;
    if circumstances.snapshot.is_none() && reads_pillar {
        circumstances.snapshot = Some(take_snapshot(master).await?);
    }
    let snapshot = circumstances.snapshot;
    let (mut minions, mut warnings) = master.targets_for(caller, &request.function, &request.target, snapshot).await?;
    master.dispatch.await_expected(&minions).await;
    if let Some(subset) = request.subset {
        minions = pick(master, minions, subset)?;
    }
    warnings.extend(master.dispatch.clones_among(&minions).into_iter().map(|(minion, address)| {
        format!("a second host, at {address}, has the id and key of {minion}, and does not get this job")
    }));
    warnings.extend(master.cluster.differences());
    let (is_state_run, is_gradual) = (request.function.starts_with("state."), request.rollout.is_gradual());
    if circumstances.snapshot.is_none() && pinning::needs_snapshot(master, &request.function, &request.arguments).await
    {
        circumstances.snapshot = Some(take_snapshot(master).await?);
    }
    circumstances.approvals = pillar::approve_job(master, caller, &request, &minions, &circumstances).await?;
    if is_state_run && is_gradual && !is_dry(&request.function, &request.arguments) {
        request.rollout.max_failures.get_or_insert(Share::Count(0));
    }
    request.time_limit = request.time_limit.or(master.config().time_limit.map(|limit| limit.0));

    let mut targets = master.dispatch.first_standings(&minions, request.offline_ttl.is_some());
    for (_, standing) in targets.iter_mut().filter(|(_, standing)| is_gradual && standing.open) {
        (standing.status, standing.reason) = (Status::Waiting, None);
    }
    Ok(Submitted { warnings, ..enter(master, request, caller, circumstances, created_us, targets).await? })
}

/// Says at once that no job can start, before anything else can fail in other words.
pub(super) async fn ensure_store(master: &Master) -> Result<(), Refusal> {
    if master.store.is_in_touch() { Ok(()) } else { master.catch_up().await.map_err(not_started) }
}

/// At random, and from those that are offline only if the others are too few.
fn pick(master: &Master, mut minions: Vec<MinionId>, subset: Share) -> Result<Vec<MinionId>, Refusal> {
    if subset.is_zero() {
        return Err(Refusal::usage("a subset needs at least one minion"));
    }
    fastrand::shuffle(&mut minions);
    minions.sort_by_cached_key(|minion| !master.dispatch.is_connected(minion));
    minions.truncate(subset.rounded_up(minions.len()));
    minions.sort();
    Ok(minions)
}

pub(super) async fn take_snapshot(master: &Arc<Master>) -> Result<Snapshot, Refusal> {
    let master = master.clone();
    blocking(move || master.files.snapshot()).await.map_err(not_started)
}

pub(super) fn not_started(refusal: impl Into<Refusal>) -> Refusal {
    let Refusal { ground, message } = refusal.into();
    ground.refuse(format!("{message}; the job was not started"))
}

/// Stores a job that has been checked, upon which every master sends it to its minions.
pub(super) async fn enter(
    master: &Arc<Master>,
    request: Submission,
    caller: &Caller,
    circumstances: Circumstances,
    created_us: i64,
    targets: Vec<(MinionId, Standing)>,
) -> Result<Submitted, Refusal> {
    if circumstances.proposed_id.as_ref().is_some_and(|jid| !master.pending_jobs.begin_storing(jid)) {
        return Err(Ground::Conflict.refuse("an operator killed the job before it was started"));
    }
    let Submission { target, function, arguments, time_limit, offline_ttl, rollout, .. } = request;
    let sealing::Split { arguments, target: shown_target, real } =
        sealing::split(&master.config(), (target.kind, &target.text), &function, arguments, &circumstances.secrets);
    let mut spec = JobSpec {
        jid: master.dispatch.job_id_for(circumstances.proposed_id.as_ref()),
        function,
        arguments,
        target: shown_target,
        target_kind: target.kind,
        user: caller.name.clone(),
        created_us,
        time_limit_us: time_limit.map(micros),
        offline_ttl_us: offline_ttl.map(micros),
        snapshot: circumstances.snapshot.map(|snapshot| snapshot.states),
        pillar_snapshot: circumstances.snapshot.map(|snapshot| snapshot.pillar),
        by_minion: circumstances.by_minion,
        rollout,
        parent: circumstances.step.as_ref().map(|step| step.parent.clone()),
        retry_of: circumstances.retry_of.clone(),
        excused: circumstances.excused.clone(),
        is_excerpt: false,
    };
    let mut tries = 1;
    let submitted = loop {
        match store(master, &spec, &real, &circumstances, &targets).await {
            Err(error) if error.fault == Fault::Conflict && tries < TRIES => {
                (spec.jid, tries) = (master.dispatch.next_job_id(), tries + 1);
            }
            Err(error) if error.fault == Fault::Doubtful => {
                return Err(Ground::Outage.refuse(format!(
                    "{error}; the job may have been stored, and then runs\nhint: once the database is back, `master jobs show {}` tells",
                    spec.jid
                )));
            }
            stored => break stored.map_err(not_started)?,
        }
    };
    tracing::info!("{} submitted job {}: {} on {} minions", spec.user, spec.jid, spec.function, targets.len());
    owners::take_up(master, &submitted.job).await;
    Ok(submitted)
}

async fn store(
    master: &Master,
    spec: &JobSpec,
    real: &RealArguments,
    circumstances: &Circumstances,
    targets: &[(MinionId, Standing)],
) -> Result<Submitted, StoreError> {
    let (jid, Circumstances { follow, idempotency, step, schedule, .. }) = (&spec.jid, circumstances);
    let open = targets.iter().filter(|(_, standing)| standing.open).map(|(minion, standing)| OpenTarget {
        minion: minion.clone(),
        status: standing.status,
        reason: standing.reason.clone(),
        has_events: false,
        kill_requested: false,
    });
    let order = encode_order(&master.config(), spec, real.clone(), *follow);
    let job = LiveJob::new(spec.clone(), order, open.collect(), age_by_clock(spec));
    let output = follow.then(|| job.subscribe_to_output());

    let sealed = sealing::seal(&master.secret, spec, real);
    let mut writes = Vec::from_iter(job.needs_owner().then(|| Write::Claim(Duty::job(jid))));
    writes.push(Write::Job { spec: Box::new(spec.clone()), sealed, targets: targets.to_vec(), follow: *follow });
    writes.push(Write::Audit(audit_entry(spec)));
    let renamed =
        circumstances.proposed_id.as_ref().filter(|proposed| *proposed != jid).map(Idempotency::of_proposed_id);
    writes.extend(idempotency.or(renamed).map(|Idempotency { key, request }| Write::IdempotencyKey {
        key,
        request,
        jid: jid.clone(),
    }));
    writes.extend(schedule.clone().map(|mark| Write::Schedule(ScheduleMark { jid: Some(jid.clone()), ..mark })));
    writes.extend(step.as_ref().map(|Step { parent, number, dry }| Write::Checkpoint {
        jid: parent.clone(),
        checkpoint: Checkpoint::Child { step: *number, dry: *dry, jid: jid.clone() },
    }));
    writes.extend(circumstances.approvals.iter().map(|(minion, edits)| {
        // A job that waits for its turn or for its minion may yet be killed.
        let is_sent_now = !spec.rollout.is_gradual() && master.dispatch.is_connected(minion);
        let change = if is_sent_now {
            ApprovalChange::Edit(edits.clone())
        } else {
            ApprovalChange::Promise(jid.clone(), edits.clone())
        };
        Write::Approval { minion: minion.clone(), change: Box::new(change) }
    }));
    master.dispatch.prepare(&job);
    let stored = master.writer.write(writes).await;
    master.dispatch.take_prepared(jid);
    let minions = targets.iter().map(|(minion, _)| minion.clone()).collect();
    stored.map(|_| Submitted { job, minions, warnings: Vec::new(), output })
}

pub(super) fn age_by_clock(spec: &JobSpec) -> Duration {
    Duration::from_micros((now_us() - spec.created_us).max(0).cast_unsigned())
}

fn audit_entry(spec: &JobSpec) -> AuditEntry {
    let JobSpec { jid, function, target, user, .. } = spec;
    match (&spec.retry_of, &spec.parent, spec.arguments.positional.first()) {
        _ if spec.by_minion => {
            AuditEntry::now(&format!("minion:{target}"), AuditEntry::CALLED, format!("{jid} {function}, as {user}"))
        }
        (Some(first), ..) => AuditEntry::now(user, "job retried", format!("{first} as {jid} {function} on {target}")),
        (_, Some(parent), _) => {
            AuditEntry::now(user, "job submitted", format!("{jid} {function}, a step of {parent}, on {target}"))
        }
        (.., Some(sls)) if spec.is_orchestration() => {
            AuditEntry::now(user, "orchestration started", format!("{jid} {sls}"))
        }
        _ => AuditEntry::now(user, "job submitted", format!("{jid} {function} on {target}")),
    }
}

pub(super) fn check_call(function: &str, arguments: &Arguments) -> Result<(), Refusal> {
    let is_name =
        |part: &str| (1..128).contains(&part.len()) && part.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if !function.split_once('.').is_some_and(|(module, name)| is_name(module) && is_name(name)) {
        let shown = brine_console::one_line(function, 60);
        return Err(Refusal::usage(format!(
            "`{shown}` is not a function such as state.apply\nhint: quote the target, or the shell expands it: '*'"
        )));
    }
    if frame::to_bytes(arguments).len() > MAX_ARGUMENT_BYTES {
        return Err(Refusal::usage(format!("the arguments are larger than {} MiB", MAX_ARGUMENT_BYTES >> 20)));
    }
    if arguments.positional.iter().chain(arguments.named.values()).any(Value::is_too_deep) {
        return Err(Refusal::usage(format!("an argument is nested more than {} deep", Value::MAX_DEPTH)));
    }
    Ok(())
}

fn encode_order(config: &MasterConfig, spec: &JobSpec, real: RealArguments, follow: bool) -> Option<Arc<[u8]>> {
    let order = JobOrder {
        jid: spec.jid.clone(),
        function: spec.function.clone(),
        arguments: real.arguments,
        secrets: real.secrets,
        snapshot: spec.snapshot,
        time_limit_us: spec.time_limit_us,
        tree: config.tree_settings(),
        follow,
    };
    frame::encode(&Order::Run(Box::new(order)), MAX_FRAME_BYTES).ok().map(Arc::from)
}

/// A job that another master took, or that was open when this one last stopped.
pub(super) fn reopen(
    config: &MasterConfig,
    secret: &MasterSecret,
    job: OpenJob,
    age: Duration,
    follow: bool,
) -> Arc<LiveJob> {
    let OpenJob { spec, sealed, targets } = job;
    let arguments = sealing::unseal(secret, &spec, sealed);
    if arguments.is_none() && !spec.is_orchestration() {
        tracing::warn!("job {} will not be sent to any more minions: its arguments cannot be decrypted", spec.jid);
    }
    let order = arguments.and_then(|arguments| encode_order(config, &spec, arguments, follow));
    let job = LiveJob::new(spec, order, targets, age);
    if follow {
        job.note_followed_elsewhere();
    }
    job
}
