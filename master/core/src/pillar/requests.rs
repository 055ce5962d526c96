//! Answers a minion's request for its pillar.

use std::sync::Arc;

use brine_proto::frame::{self, HEADER_BYTES};
use brine_proto::text::printable;
use brine_proto::wire::{MAX_GRAINS_BYTES, Order, PILLAR_SETTINGS, Pillar, PillarQuery};
use brine_proto::{JobId, Map, MinionId, Value};
use brine_secrets::Secrets;
use brine_store::tables::jobs::JobWrite;

use super::approval::{ApprovedPillar, Purpose};
use super::render::PillarErrors;
use super::worker::Render;
use crate::config::LiveConfig;
use crate::database::Database;
use crate::dispatch::{Dispatch, LiveJob};
use crate::trees::{self, Trees};

pub struct PillarRequests {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) trees: Arc<Trees>,
    pub(crate) approved: Arc<ApprovedPillar>,
}

/// The named arguments that an operator gave the job.
fn operators_arguments(job: &LiveJob) -> Option<Map> {
    match frame::from_bytes(&job.order.as_ref().filter(|_| !job.spec.by_minion)?[HEADER_BYTES..]) {
        Ok(Order::Run(order)) => Some(order.arguments.named),
        _ => None,
    }
}

impl PillarRequests {
    /// Only `minion` is proven; the rest is the minion's claim. During an outage a running job gets no answer, so that
    /// it waits and asks again.
    pub async fn answer(&self, minion: &MinionId, query: PillarQuery) -> Option<Result<Pillar, String>> {
        let jid = query.jid.clone();
        let job = jid.as_ref().and_then(|jid| self.dispatch.job_of(minion, jid));
        let can_wait = job.as_ref().is_some_and(|job| !job.spec.by_minion);
        // A master that has lost its database would not hear that the minion's key was revoked.
        if !can_wait && self.database.ensure_reachable().await.is_err() {
            return Some(Err("the master has lost its database, and renders pillar only for running jobs".to_owned()));
        }
        match self.render(minion, job.as_deref(), query, true).await {
            Ok(pillar) => Some(Ok(pillar)),
            Err(errors) if errors.is_outage && can_wait => None,
            Err(errors) => Some(Err(self.keep_detail_from_minion(minion.clone(), jid, errors).await)),
        }
    }

    /// The part of the pillar that the minion's daemon acts on.
    pub async fn settings(&self, minion: &MinionId, query: PillarQuery) -> Result<Pillar, String> {
        let (query, has_any) =
            (PillarQuery { jid: None, ..query }, |data: &Map| PILLAR_SETTINGS.iter().any(|key| data.contains_key(key)));
        // The first pillar that a minion is given fixes its approved grains, so most are given none before their first job.
        let pillar = match self.render(minion, None, query.clone(), false).await {
            Ok(pillar) if !has_any(&pillar.data) => return Ok(Pillar::default()),
            Ok(_) => self
                .answer(minion, query)
                .await
                .unwrap_or_else(|| Err("the master has lost its database".to_owned()))?,
            Err(errors) => return Err(errors.summary),
        };
        let data: Map = PILLAR_SETTINGS.iter().filter_map(|key| Some((*key, pillar.data.get(key)?.clone()))).collect();
        let known = Secrets::default();
        pillar.secrets.iter().for_each(|secret| known.add(secret));
        known.add_from_pillar(&pillar.data, &self.config.get().opts().into());
        Ok(Pillar { secrets: known.within(&data).into_iter().map(Into::into).collect(), data, origins: Vec::new() })
    }

    async fn render(
        &self,
        minion: &MinionId,
        job: Option<&LiveJob>,
        mut query: PillarQuery,
        is_delivered: bool,
    ) -> Result<Pillar, PillarErrors> {
        if frame::to_bytes(&(&query.grains, &query.saltenv, &query.explain)).len() > MAX_GRAINS_BYTES {
            return Err(PillarErrors::plain(&format!("the grains are larger than {MAX_GRAINS_BYTES} bytes")));
        }
        let snapshot = match job.and_then(|job| trees::pinned(&job.spec)) {
            Some(snapshot) => snapshot,
            None => self.trees.local_snapshot().await?,
        };
        let given = job.and_then(operators_arguments).unwrap_or_default();
        let named = |name| given.get(name).and_then(Value::as_str);
        // A minion of the first release does not say which `saltenv` its job has.
        query.saltenv = query.saltenv.or(named("saltenv").map(str::to_owned));
        let follows_saltenv = self.config.get().pillarenv_follows_saltenv();
        query.pillarenv = query.pillarenv.or(query.saltenv.clone().filter(|_| follows_saltenv));
        let PillarQuery { pillarenv, overrides, .. } = &query;
        let names_environment = |name| named(name).is_some_and(|it| Some(it) == pillarenv.as_deref());
        let purpose = Purpose::Delivery {
            has_own_overrides: !overrides.is_empty() && given.get("pillar").and_then(Value::as_map) != Some(overrides),
            has_own_pillarenv: !(names_environment("pillarenv") || (names_environment("saltenv") && follows_saltenv)),
            has_own_saltenv: named("saltenv").is_none_or(|given| Some(given) != query.saltenv.as_deref()),
        };
        let purpose = if is_delivered { purpose } else { Purpose::Matching };
        self.approved.render(Render::new(minion.clone(), query, snapshot), purpose).await
    }

    /// A render error can quote another minion's secrets, so its detail goes to the job's record and the log instead.
    async fn keep_detail_from_minion(&self, minion: MinionId, jid: Option<JobId>, errors: PillarErrors) -> String {
        tracing::warn!("the pillar of {minion} does not render: {}", printable(&errors.detail));
        if errors.is_whole {
            return errors.summary;
        }
        let see_log = format!("{}; the master's log has the cause", errors.summary);
        let Some(jid) = jid else { return see_log };
        // Whoever made a call sees only what the minion is told.
        let is_call = self.dispatch.is_call(&jid);
        match self.database.write(JobWrite::Note { jid, minion, note: errors.detail }).await {
            Ok(_) if !is_call => errors.summary,
            _ => see_log,
        }
    }
}
