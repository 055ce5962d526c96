//! Describes the minions and the masters.

use std::collections::HashMap;
use std::sync::Arc;

use brine_master_api::{
    Caller, ErrorKind, LastRun, MasterInfo, MinionInfo, Refusal, Statistics, TargetExpression, Verdict,
};
use brine_proto::job::{JobSpec, Status, is_state_run};
use brine_proto::{JobId, Map, MinionId};
use brine_store::Store;
use brine_store::tables::cluster::Member;

use super::access::{Access, Reach};
use super::clones::Clones;
use super::targeting;
use crate::cluster::Cluster;
use crate::database::Database;
use crate::dispatch::{Dispatch, LiveJob, LiveTarget};
use crate::pillar::PillarPool;
use crate::trees::Trees;

pub struct Inventory {
    pub(crate) database: Database,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) trees: Arc<Trees>,
    pub(crate) pillar_pool: Arc<PillarPool>,
    pub(crate) clones: Arc<Clones>,
    pub(crate) access: Arc<Access>,
    pub(crate) started_us: i64,
}

impl Inventory {
    /// The accepted minions that the caller sees, sorted by id.
    pub async fn minions(
        &self,
        caller: &Caller,
        matching: Option<TargetExpression>,
    ) -> Result<Vec<MinionInfo>, Refusal> {
        let mut ids = self.access.keys.accepted();
        let reach = self.access.reach(caller, &ids).await?;
        ids.retain(|id| reach.sees(id));
        if let Some(target) = matching {
            ids = self.access.search(caller, &target, ids).await?;
        }
        let mut last_runs: HashMap<_, _> = self.database.read(Store::last_runs).await?.into_iter().collect();
        let mut convergence: HashMap<_, _> = self.database.read(Store::convergence).await?.into_iter().collect();
        let mut drift: HashMap<_, _> = self.database.read(Store::all_drift).await?.into_iter().collect();
        for (_, latest) in
            convergence.iter_mut().filter(|(id, it)| it.verdict == Verdict::Converged && drift.contains_key(*id))
        {
            latest.verdict = Verdict::Drifted;
        }
        let standby = self.database.read(Store::all_standby).await?;
        let refused = self.database.read(Store::all_refused).await?;
        let (mut open_jobs, names) = (self.open_jobs(&reach), self.cluster.names());
        let presence = self.dispatch.presence();
        let describe = |id: MinionId| {
            let mut minion = MinionInfo {
                connected: presence.is_connected(&id),
                master: presence.master_of(&id).and_then(|member| names.get(&member).cloned()),
                last_seen: presence.last_seen(&id),
                clone: self.clones.clone_of(&id),
                active_jobs: Vec::new(),
                last_run: last_runs.remove(&id).filter(|run| reach.covers(&run.function, &id)),
                convergence: convergence.remove(&id).filter(|_| reach.covers("state.apply", &id)),
                drift: drift.remove(&id).filter(|_| reach.covers("state.apply", &id)).unwrap_or_default(),
                is_standby: standby.binary_search(&id).is_ok(),
                needs_approval: refused.binary_search(&id).is_ok(),
                lost_in: None,
                id,
            };
            for (job, status) in open_jobs.remove(&minion.id).unwrap_or_default() {
                note_open_job(&mut minion, &job.spec, status);
            }
            minion
        };
        Ok(ids.into_iter().map(describe).collect())
    }

    /// The jobs within reach that each minion is working on or was lost in, oldest first.
    fn open_jobs(&self, reach: &Reach<'_>) -> HashMap<MinionId, Vec<(Arc<LiveJob>, Status)>> {
        let (mut jobs, mut open) = (self.dispatch.open_jobs(), HashMap::<_, Vec<_>>::new());
        jobs.sort_by_cached_key(|job| job.spec.jid.clone());
        for job in jobs {
            for (minion, &LiveTarget { status, .. }) in &job.state.lock().targets {
                if (status.is_at_work() || status == Status::Lost) && reach.covers(&job.spec.function, minion) {
                    open.entry(minion.clone()).or_default().push((job.clone(), status));
                }
            }
        }
        open
    }

    /// The masters are sorted by name.
    pub async fn masters(&self, caller: &Caller) -> Result<Vec<MasterInfo>, Refusal> {
        caller.must_see_all("list masters")?;
        let (own, trees) = (self.database.member(), self.trees.hashes().await);
        let mut members = self.database.read(Store::members).await?;
        if members.is_empty() {
            let (name, release) = (self.cluster.own_name().to_owned(), env!("CARGO_PKG_VERSION").to_owned());
            members.push(Member { id: own, name, release, joined_us: self.started_us, beat: 0, trees });
        }
        let describe = |member: Member| {
            let minions = self.dispatch.presence().minions_at(member.id);
            MasterInfo {
                is_this: member.id == own,
                is_silent: self.cluster.is_silent(member.id),
                started_us: member.joined_us,
                minions,
                trees: if member.id == own { trees } else { member.trees },
                leases: self.cluster.leases_of(member.id),
                name: member.name,
                release: member.release,
            }
        };
        Ok(members.into_iter().map(describe).collect())
    }

    /// This is `None` if the minion has never connected.
    pub async fn grains(&self, caller: &Caller, minion: &MinionId) -> Result<Option<Map>, Refusal> {
        if !self.access.reach(caller, std::slice::from_ref(minion)).await?.sees(minion) {
            return Err(caller.forbid(format!("see {minion}")));
        }
        if !self.access.keys.has_accepted_key(minion) {
            return Err(ErrorKind::Missing.refuse(format!("there is no accepted minion {minion}")));
        }
        let id = minion.clone();
        Ok(self.database.read(move |store| targeting::grains_of(store, &id)).await?)
    }

    /// The grains of the matching minions with their settings, from which a check of the tree renders their pillar.
    pub async fn all_grains(
        &self,
        caller: &Caller,
        target: &TargetExpression,
    ) -> Result<Vec<(MinionId, Option<Map>)>, Refusal> {
        caller.must_be_unlimited("check the tree")?;
        let mut all = Vec::new();
        for minion in
            self.access.targeting.resolve(target, self.access.keys.with_ssh_hosts().await?, None).await?.minions
        {
            let id = minion.clone();
            all.push((minion, self.database.read(move |store| store.grains(&id)).await?));
        }
        Ok(all)
    }

    pub async fn statistics(&self, caller: &Caller) -> Result<Statistics, Refusal> {
        caller.must_see_all("read metrics")?;
        let (jobs, keys) = (self.dispatch.open_jobs(), &self.access.keys);
        let mut open_targets = Vec::new();
        for job in &jobs {
            open_targets.extend(job.state.lock().targets.values().map(|target| target.status));
        }
        Ok(Statistics {
            connected: keys.accepted().iter().filter(|minion| self.dispatch.is_connected(minion)).count(),
            masters: self.cluster.names().len().max(1),
            masters_differing: self.cluster.differences().len(),
            remotes_stale: self.trees.remotes.count_stale().await?,
            keys: keys.list().into_iter().map(|key| key.state).collect(),
            open_jobs: jobs.len(),
            open_targets,
            store_backlog: self.database.writer().backlog(),
            store_bytes: self.database.read(Store::size).await?,
            pillar_renders: self.pillar_pool.busy(),
        })
    }
}

/// The store knows only the runs that a minion has ended, so one that was lost in a run would show the run before.
fn note_open_job(minion: &mut MinionInfo, job: &JobSpec, status: Status) {
    let JobSpec { jid, function, created_us, .. } = job;
    if status != Status::Lost {
        return minion.active_jobs.push(jid.clone());
    }
    // A minion that has run anything since would have reported on this job, unless no connection of its own carried it.
    let is_after = |other: &JobId| other < jid || !(job.by_minion || job.over_ssh);
    if is_state_run(function) && minion.last_run.as_ref().is_none_or(|run| is_after(&run.jid)) {
        let (jid, function) = (jid.clone(), function.clone());
        minion.last_run = Some(LastRun { jid, function, created_us: *created_us, status, wall_us: 0 });
    }
    if job.applies_states() && minion.convergence.as_ref().is_none_or(|latest| is_after(&latest.jid)) {
        minion.lost_in = Some(jid.clone());
    }
}
