//! Gives a minion its pillar: from the sources that its job is pinned to, and only with the secrets that it is
//! approved for.

mod approval;
mod jobs;
mod pool;

use std::sync::Arc;

use brine_proto::frame::{self, HEADER_BYTES};
use brine_proto::job::JobSpec;
use brine_proto::wire::{MAX_GRAINS_BYTES, Order, Pillar};
use brine_proto::{JobId, Map, MinionId, Value};
use brine_tree::Snapshot;

use self::approval::Purpose;
pub(super) use self::approval::{Passed, changed_grains};
pub(super) use self::jobs::approve_job;
pub(super) use self::pool::Pool;
use super::Master;
use super::live::LiveJob;
use crate::pillar::PillarErrors;
use crate::pillar::worker::Render;

/// `None` for a job that reads the trees as they are when it asks.
pub(super) fn pinned(spec: &JobSpec) -> Option<Snapshot> {
    spec.snapshot.zip(spec.pillar_snapshot).map(|(states, pillar)| Snapshot { states, pillar })
}

/// Whether an operator gave the job this very `pillar=`.
fn is_operators(job: &LiveJob, overrides: &Map) -> bool {
    let order = job.order.as_ref().filter(|_| !job.spec.by_minion);
    let Some(Ok(Order::Run(order))) = order.map(|order| frame::from_bytes(&order[HEADER_BYTES..])) else {
        return false;
    };
    order.arguments.named.get("pillar").and_then(Value::as_map) == Some(overrides)
}

impl Master {
    /// All but `minion` is the minion's own word.
    pub(super) async fn pillar_for_minion(
        self: &Arc<Self>,
        minion: &MinionId,
        jid: Option<&JobId>,
        grains: Map,
        pillarenv: Option<String>,
        overrides: Map,
    ) -> Result<Pillar, PillarErrors> {
        if frame::to_bytes(&grains).len() > MAX_GRAINS_BYTES {
            return Err(PillarErrors::open(&format!("the grains are larger than {MAX_GRAINS_BYTES} bytes")));
        }
        let job = jid.and_then(|jid| self.dispatch.job_of(minion, jid));
        let snapshot = match job.as_ref().and_then(|job| pinned(&job.spec)) {
            Some(snapshot) => snapshot,
            None => self.own_snapshot().await?,
        };
        let has_own_overrides = !overrides.is_empty() && !job.is_some_and(|job| is_operators(&job, &overrides));
        let render = Render { minion: minion.clone(), grains, pillarenv, overrides, snapshot };
        self.approved_pillar(render, Purpose::Delivery { has_own_overrides }).await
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
