//! Turns an operator's request into a stored job on its way to every minion.

use std::sync::Arc;

use brine_config::MasterConfig;
use brine_pki::MasterSecret;
use brine_proto::duration::micros;
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::job::{HIDDEN, JobSpec};
use brine_proto::wire::{JobOrder, MAX_ARGUMENT_BYTES, Order};
use brine_proto::{Arguments, Digest, MinionId, Value};

use super::live::LiveJob;
use super::service::Caller;
use super::{Master, blocking};
use crate::control::{Refusal, Submission};
use crate::now_us;
use crate::store::{AuditEntry, OpenJob, OpenTarget, Write};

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

pub(super) async fn submit(
    master: &Arc<Master>,
    request: Submission,
    caller: &Caller,
    follow: bool,
    idempotency: Option<Idempotency>,
) -> Result<Submitted, Refusal> {
    let created_us = now_us();
    let Submission { target, function, arguments, time_limit, offline_ttl } = request;
    check_call(&function, &arguments)?;
    let (minions, mut warnings) = master.targets_for(caller, &function, &target).await?;
    master.dispatch.await_expected(&minions).await;
    warnings.extend(master.dispatch.clones_among(&minions).into_iter().map(|(minion, address)| {
        format!("a second host, at {address}, has the id and key of {minion}, and does not get this job")
    }));
    let mut snapshot = None;
    if function.starts_with("state.") {
        let master = master.clone();
        snapshot = Some(blocking(move || master.files.snapshot()).await.map_err(Refusal::unable)?);
    }

    let jid = master.dispatch.next_job_id();
    let mut shown = arguments.clone();
    let secret = shown.named.get_mut("pillar").map(|pillar| std::mem::replace(pillar, HIDDEN.into()));
    let sealed = secret.map(|pillar| master.secret.seal(jid.as_str(), frame::to_bytes(&pillar)));
    let time_limit = time_limit.or(master.config().time_limit.map(|limit| limit.0));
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
    };

    let targets = master.dispatch.first_standings(&minions, offline_ttl.is_some());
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
    let subject = format!("{} {} on {}", spec.jid, spec.function, spec.target);
    let audit = Write::Audit(AuditEntry::now(&spec.user, "job submitted", subject));
    let writes = [Write::Job { spec: Box::new(spec), sealed, targets }, audit].into_iter().chain(key);
    let stored = master.writer.write(writes.collect()).await;
    stored.map_err(|error| Refusal::unable(format!("{error}; the job was not started")))?;
    tracing::info!(
        "{} submitted job {}: {} on {} minions",
        job.spec.user,
        job.spec.jid,
        job.spec.function,
        minions.len()
    );
    Ok(Submitted { job, minions, warnings })
}

fn check_call(function: &str, arguments: &Arguments) -> Result<(), Refusal> {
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

/// A job that was open when the master last stopped.
pub(super) fn reopen(config: &MasterConfig, secret: &MasterSecret, job: OpenJob) -> Arc<LiveJob> {
    let OpenJob { spec, sealed, targets } = job;
    let mut arguments = Some(spec.arguments.clone());
    if spec.arguments.named.contains_key("pillar") {
        let opened = sealed.and_then(|sealed| secret.open(spec.jid.as_str(), &sealed).ok());
        let pillar = opened.and_then(|bytes| frame::from_bytes::<Value>(&bytes).ok());
        if pillar.is_none() {
            tracing::warn!("job {} will not be sent to any more minions: its pillar cannot be decrypted", spec.jid);
        }
        arguments = arguments.zip(pillar).map(|(arguments, pillar)| arguments.with("pillar", pillar));
    }
    let order = arguments.and_then(|arguments| encode_order(config, &spec, arguments, false));
    LiveJob::new(spec, order, targets)
}
