//! Gives a minion its pillar: from the sources that its job is pinned to, and only with the secrets that it is
//! approved for.

mod activity;
mod approval;
mod gains;
mod jobs;
mod pool;

use std::sync::Arc;

use brine_api::PillarRequest;
use brine_proto::frame::{self, HEADER_BYTES};
use brine_proto::job::JobSpec;
use brine_proto::wire::{MAX_GRAINS_BYTES, Order, Pillar};
use brine_proto::{JobId, Map, MinionId, Value};
use brine_tree::Snapshot;

use self::approval::Purpose;
use super::Master;
use super::live::LiveJob;
use crate::pillar::PillarErrors;
use crate::pillar::worker::Render;
use crate::store::Write;

pub(super) use self::approval::{Passed, changed_grains};
pub(super) use self::jobs::approve_job;
pub(super) use self::pool::Pool;

/// `None` for a job that reads the trees as they are when it asks.
pub(super) fn pinned(spec: &JobSpec) -> Option<Snapshot> {
    spec.snapshot.zip(spec.pillar_snapshot).map(|(states, pillar)| Snapshot { states, pillar })
}

/// The named arguments that an operator gave the job.
fn operators_arguments(job: &LiveJob) -> Option<Map> {
    match frame::from_bytes(&job.order.as_ref().filter(|_| !job.spec.by_minion)?[HEADER_BYTES..]) {
        Ok(Order::Run(order)) => Some(order.arguments.named),
        _ => None,
    }
}

/// All but `minion` is the minion's own word. `None` while the database is away, so that a job waits and asks again.
pub(super) async fn answer(
    master: &Arc<Master>,
    minion: &MinionId,
    jid: Option<JobId>,
    grains: Map,
    request: PillarRequest,
) -> Option<Result<Pillar, String>> {
    let job = jid.as_ref().and_then(|jid| master.dispatch.job_of(minion, jid));
    let can_wait = job.as_ref().is_some_and(|job| !job.spec.by_minion);
    if !can_wait && let Err(cause) = ensure_not_revoked(master).await {
        return Some(Err(cause));
    }
    match master.pillar_for_minion(minion, job.as_deref(), grains, request).await {
        Ok(pillar) => Some(Ok(pillar)),
        Err(errors) if errors.is_outage && can_wait => None,
        Err(errors) => Some(Err(keep_detail_from_minion(master, minion.clone(), jid, errors).await)),
    }
}

/// A master that has lost its database would not hear of a revoked key, so it gives secrets only to running jobs.
async fn ensure_not_revoked(master: &Master) -> Result<(), String> {
    if master.store.is_in_touch() {
        return Ok(());
    }
    master
        .catch_up()
        .await
        .map_err(|_| "the master has lost its database, and renders pillar only for running jobs".to_owned())
}

/// A render error can quote another minion's secrets, so it goes to the job's record and the log instead.
async fn keep_detail_from_minion(
    master: &Master,
    minion: MinionId,
    jid: Option<JobId>,
    errors: PillarErrors,
) -> String {
    tracing::warn!("the pillar of {minion} does not render: {}", brine_console::printable(&errors.detail));
    if errors.is_whole {
        return errors.summary;
    }
    let Some(jid) = jid else { return format!("{}; the master's log has the cause", errors.summary) };
    // Whoever made a call sees only what the minion is told.
    let is_call = master.dispatch.job(&jid).is_some_and(|job| job.spec.by_minion);
    match master.writer.write(vec![Write::Note { jid, minion, note: errors.detail }]).await {
        Ok(_) if !is_call => errors.summary,
        _ => format!("{}; the master's log has the cause", errors.summary),
    }
}

impl Master {
    async fn pillar_for_minion(
        self: &Arc<Self>,
        minion: &MinionId,
        job: Option<&LiveJob>,
        grains: Map,
        PillarRequest { pillarenv, overrides }: PillarRequest,
    ) -> Result<Pillar, PillarErrors> {
        if frame::to_bytes(&grains).len() > MAX_GRAINS_BYTES {
            return Err(PillarErrors::plain(&format!("the grains are larger than {MAX_GRAINS_BYTES} bytes")));
        }
        let snapshot = match job.and_then(|job| pinned(&job.spec)) {
            Some(snapshot) => snapshot,
            None => self.own_snapshot().await?,
        };
        let given = job.and_then(operators_arguments).unwrap_or_default();
        let names_environment =
            |name| given.get(name).and_then(Value::as_str).is_some_and(|it| Some(it) == pillarenv.as_deref());
        let follows_saltenv = self.config().opts().get("pillarenv_from_saltenv").is_some_and(Value::is_truthy);
        let purpose = Purpose::Delivery {
            has_own_overrides: !overrides.is_empty() && given.get("pillar").and_then(Value::as_map) != Some(&overrides),
            has_own_pillarenv: !(names_environment("pillarenv") || (follows_saltenv && names_environment("saltenv"))),
        };
        let render = Render { minion: minion.clone(), grains, pillarenv, overrides, snapshot };
        self.approved_pillar(render, purpose).await
    }

    /// What a job would get, to match a target against.
    pub(super) async fn pillar_for_target(self: &Arc<Self>, render: Render) -> Result<Map, PillarErrors> {
        Ok(self.approved_pillar(render, Purpose::Matching).await?.data)
    }

    /// For an orchestration, whose grains are the master's.
    pub(super) async fn own_pillar(self: &Arc<Self>, render: Render) -> Result<Pillar, PillarErrors> {
        let rendered = self.render_in_pool(render).await?;
        rendered.errors.map_or(Ok(rendered.pillar), Err)
    }
}
