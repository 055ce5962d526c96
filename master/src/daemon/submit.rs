//! Turns an operator's request into a stored job on its way to every minion.

use std::sync::Arc;

use brine_config::MasterConfig;
use brine_modules::extensions::has_extensions;
use brine_pki::MasterSecret;
use brine_proto::duration::micros;
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::job::{HIDDEN, JobSpec, Share, Status, is_dry};
use brine_proto::wire::{JobOrder, MAX_ARGUMENT_BYTES, Order};
use brine_proto::{Arguments, Digest, JobId, MinionId, Value};

use super::live::LiveJob;
use super::service::Caller;
use super::{Master, blocking};
use crate::control::{Refusal, Submission};
use crate::now_us;
use crate::store::{AuditEntry, OpenJob, OpenTarget, ScheduleMark, Standing, Write};

pub(super) struct Submitted {
    pub(super) job: Arc<LiveJob>,
    pub(super) minions: Vec<MinionId>,
    pub(super) warnings: Vec<String>,
}

/// The hashes of an idempotency key and of the request that came with it.
#[derive(Clone, Copy)]
pub(super) struct Idempotency {
    pub(super) key: Digest,
    pub(super) request: Digest,
}

/// What goes with a job, besides what was asked.
#[derive(Default)]
pub(super) struct Circumstances {
    pub(super) follow: bool,
    pub(super) idempotency: Option<Idempotency>,
    /// The tree of an earlier job, in place of the tree as it is now.
    pub(super) snapshot: Option<Digest>,
    pub(super) parent: Option<JobId>,
    pub(super) retry_of: Option<JobId>,
    pub(super) excused: Vec<String>,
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
    check_call(&request.function, &request.arguments)?;
    request.rollout.validate().map_err(Refusal::usage)?;
    let (mut minions, mut warnings) = master.targets_for(caller, &request.function, &request.target).await?;
    master.dispatch.await_expected(&minions).await;
    if let Some(subset) = request.subset {
        minions = pick(master, minions, subset)?;
    }
    warnings.extend(master.dispatch.clones_among(&minions).into_iter().map(|(minion, address)| {
        format!("a second host, at {address}, has the id and key of {minion}, and does not get this job")
    }));
    let (is_state_run, is_gradual) = (request.function.starts_with("state."), request.rollout.is_gradual());
    // A ping must say whether a minion is there, whatever state the tree is in.
    let may_extend = || request.function != "test.ping" && has_extensions(&master.config().file_roots);
    if circumstances.snapshot.is_none() && (is_state_run || may_extend()) {
        circumstances.snapshot = Some(take_snapshot(master).await?);
    }
    if is_state_run && is_gradual && !is_dry(&request.function, &request.arguments) {
        request.rollout.max_failures.get_or_insert(Share::Count(0));
    }
    request.time_limit = request.time_limit.or(master.config().time_limit.map(|limit| limit.0));

    let mut targets = master.dispatch.first_standings(&minions, request.offline_ttl.is_some());
    for (_, standing) in targets.iter_mut().filter(|(_, standing)| is_gradual && standing.open) {
        (standing.status, standing.reason) = (Status::Waiting, None);
    }
    let job = enter(master, request, caller, circumstances, created_us, targets).await?;
    Ok(Submitted { job, minions, warnings })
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

pub(super) async fn take_snapshot(master: &Arc<Master>) -> Result<Digest, Refusal> {
    let master = master.clone();
    blocking(move || master.files.snapshot()).await.map_err(Refusal::unable)
}

/// Stores a job that has been checked.
pub(super) async fn enter(
    master: &Master,
    request: Submission,
    caller: &Caller,
    circumstances: Circumstances,
    created_us: i64,
    targets: Vec<(MinionId, Standing)>,
) -> Result<Arc<LiveJob>, Refusal> {
    let Submission { target, function, arguments, time_limit, offline_ttl, rollout, .. } = request;
    let Circumstances { follow, idempotency, snapshot, parent, retry_of, excused, schedule } = circumstances;
    let jid = master.dispatch.next_job_id();
    let mut shown = arguments.clone();
    let secret = shown.named.get_mut("pillar").map(|pillar| std::mem::replace(pillar, HIDDEN.into()));
    let sealed = secret.map(|pillar| master.secret.seal(jid.as_str(), frame::to_bytes(&pillar)));
    let spec = JobSpec {
        jid,
        function,
        arguments: shown,
        target: target.text,
        target_kind: target.kind,
        user: caller.name.clone(),
        created_us,
        time_limit_us: time_limit.map(micros),
        offline_ttl_us: offline_ttl.map(micros),
        snapshot,
        rollout,
        parent,
        retry_of,
        excused,
    };

    let open = targets.iter().filter(|(_, standing)| standing.open).map(|(minion, standing)| OpenTarget {
        minion: minion.clone(),
        status: standing.status,
        reason: standing.reason.clone(),
        has_events: false,
        kill_requested: false,
    });
    let job = LiveJob::new(spec.clone(), encode_order(&master.config(), &spec, arguments, follow), open.collect());
    let key =
        idempotency.map(|Idempotency { key, request }| Write::IdempotencyKey { key, request, jid: spec.jid.clone() });
    let mark = schedule.map(|mark| Write::Schedule(ScheduleMark { jid: Some(spec.jid.clone()), ..mark }));
    let (audit, minions) = (Write::Audit(audit_entry(&spec)), targets.len());
    let writes = [Write::Job { spec: Box::new(spec), sealed, targets }, audit].into_iter().chain(key).chain(mark);
    let stored = master.writer.write(writes.collect()).await;
    stored.map_err(|error| Refusal::unable(format!("{error}; the job was not started")))?;
    tracing::info!("{} submitted job {}: {} on {minions} minions", job.spec.user, job.spec.jid, job.spec.function);
    Ok(job)
}

fn audit_entry(spec: &JobSpec) -> AuditEntry {
    let JobSpec { jid, function, target, user, .. } = spec;
    match (&spec.retry_of, &spec.parent, spec.arguments.positional.first()) {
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

fn encode_order(config: &MasterConfig, spec: &JobSpec, arguments: Arguments, follow: bool) -> Option<Arc<[u8]>> {
    let order = JobOrder {
        jid: spec.jid.clone(),
        function: spec.function.clone(),
        arguments,
        snapshot: spec.snapshot,
        time_limit_us: spec.time_limit_us,
        tree: config.tree_settings(),
        follow,
    };
    frame::encode(&Order::Run(Box::new(order)), MAX_FRAME_BYTES).ok().map(Arc::from)
}

/// A stored job's arguments with its real `pillar=`; `None` if that cannot be had.
pub(super) fn unseal(secret: &MasterSecret, spec: &JobSpec, sealed: Option<Vec<u8>>) -> Option<Arguments> {
    if !spec.arguments.named.contains_key("pillar") {
        return Some(spec.arguments.clone());
    }
    let opened = secret.open(spec.jid.as_str(), &sealed?).ok()?;
    Some(spec.arguments.clone().with("pillar", frame::from_bytes::<Value>(&opened).ok()?))
}

/// A job that was open when the master last stopped.
pub(super) fn reopen(config: &MasterConfig, secret: &MasterSecret, job: OpenJob) -> Arc<LiveJob> {
    let OpenJob { spec, sealed, targets } = job;
    let arguments = unseal(secret, &spec, sealed);
    if arguments.is_none() && !spec.is_orchestration() {
        tracing::warn!("job {} will not be sent to any more minions: its pillar cannot be decrypted", spec.jid);
    }
    let order = arguments.and_then(|arguments| encode_order(config, &spec, arguments, false));
    LiveJob::new(spec, order, targets)
}
