//! Masters, and minions with their grains and keys.

use std::collections::HashMap;
use std::sync::Arc;

use brine_pki::KeyState;
use brine_proto::job::Status;
use brine_proto::{Map, MinionId};

use super::Caller;
use crate::control::{Ground, KeyInfo, MasterInfo, MinionInfo, Refusal, TargetExpression};
use crate::daemon::{Master, cluster, targeting};
use crate::store::{Member, Store};

/// How the master stands at one moment.
pub(crate) struct Census {
    pub(crate) connected: usize,
    pub(crate) masters: usize,
    pub(crate) masters_differing: usize,
    pub(crate) keys: Vec<KeyState>,
    pub(crate) open_jobs: usize,
    /// Of each minion in each open job.
    pub(crate) open_targets: Vec<Status>,
    pub(crate) store_backlog: usize,
    pub(crate) store_bytes: u64,
    pub(crate) pillar_renders: usize,
}

impl Master {
    /// The accepted minions that the caller sees, by id.
    pub(crate) async fn minions(
        self: &Arc<Self>,
        caller: &Caller,
        matching: Option<TargetExpression>,
    ) -> Result<Vec<MinionInfo>, Refusal> {
        let mut ids = self.keys.accepted();
        let reach = self.reach(caller, &ids).await?;
        ids.retain(|id| reach.sees(id));
        if let Some(target) = matching {
            ids = self.search(caller, &target, ids).await?;
        }
        let mut last_runs: HashMap<_, _> = self.read(Store::last_runs).await?.into_iter().collect();
        let mut convergence: HashMap<_, _> = self.read(Store::convergence).await?.into_iter().collect();
        let mut minions = self.dispatch.describe_minions(ids, &self.cluster.names());
        for minion in &mut minions {
            minion.convergence = convergence.remove(&minion.id).filter(|_| reach.covers("state.apply", &minion.id));
            minion.last_run = last_runs.remove(&minion.id).filter(|run| reach.covers(&run.function, &minion.id));
            if reach.0.is_some() {
                let is_covered =
                    |jid: &_| self.dispatch.job(jid).is_some_and(|job| reach.covers(&job.spec.function, &minion.id));
                minion.active_jobs.retain(is_covered);
            }
        }
        Ok(minions)
    }

    /// By name.
    pub(crate) async fn masters(self: &Arc<Self>, caller: &Caller) -> Result<Vec<MasterInfo>, Refusal> {
        caller.must_see_all("list masters")?;
        let (own, trees) = (self.store.member(), cluster::read_trees(self.clone()).await);
        let mut members = self.read(Store::members).await?;
        if members.is_empty() {
            let (name, release) = (self.name.clone(), env!("CARGO_PKG_VERSION").to_owned());
            members.push(Member { id: own, name, release, joined_us: self.started_us, beat: 0, trees });
        }
        let describe = |member: Member| MasterInfo {
            is_this: member.id == own,
            is_silent: self.cluster.is_silent(member.id),
            started_us: member.joined_us,
            minions: self.dispatch.minions_at(member.id),
            trees: if member.id == own { trees } else { member.trees },
            duties: self.cluster.duties_of(member.id),
            name: member.name,
            release: member.release,
        };
        Ok(members.into_iter().map(describe).collect())
    }

    /// `None` if it has never connected.
    pub(crate) async fn grains(self: &Arc<Self>, caller: &Caller, minion: &MinionId) -> Result<Option<Map>, Refusal> {
        if !self.reach(caller, std::slice::from_ref(minion)).await?.sees(minion) {
            return Err(caller.forbid(format!("see {minion}")));
        }
        if !self.keys.accepted().contains(minion) {
            return Err(Ground::Missing.refuse(format!("there is no accepted minion {minion}")));
        }
        Ok(self.stored_grains(minion).await?)
    }

    /// For checking the whole tree, which renders each minion's pillar.
    pub(crate) async fn all_grains(
        self: &Arc<Self>,
        caller: &Caller,
        target: &TargetExpression,
    ) -> Result<Vec<(MinionId, Option<Map>)>, Refusal> {
        caller.must_be_unlimited("check the tree")?;
        let mut all = Vec::new();
        for minion in targeting::resolve(self, target, None).await?.0 {
            // As they are stored, with the minion's settings.
            let id = minion.clone();
            let grains = self.read(move |store| store.grains(&id)).await?;
            all.push((minion, grains));
        }
        Ok(all)
    }

    pub(crate) fn list_keys(&self, caller: &Caller) -> Result<Vec<KeyInfo>, Refusal> {
        caller.must_see_all("list keys").map(|()| self.keys.list())
    }

    /// Must be awaited to its end, or jobs could stay open for a key that has gone.
    pub(crate) async fn set_keys(
        &self,
        caller: &Caller,
        keys: &[KeyInfo],
        state: Option<KeyState>,
    ) -> Result<(), Refusal> {
        caller.must_be_unlimited("change keys")?;
        self.keys.set(keys, state, &caller.name).await?;
        let cut_off = keys.iter().filter(|key| key.state == KeyState::Accepted && state != Some(KeyState::Accepted));
        Ok(self.dispatch.abandon(&cut_off.map(|key| key.id.clone()).collect::<Vec<_>>()).await?)
    }

    pub(crate) async fn census(&self, caller: &Caller) -> Result<Census, Refusal> {
        caller.must_see_all("read metrics")?;
        let jobs = self.dispatch.open_jobs();
        let mut open_targets = Vec::new();
        for job in &jobs {
            open_targets.extend(job.state.lock().targets.values().map(|target| target.status));
        }
        let names = self.cluster.names();
        let minions = self.dispatch.describe_minions(self.keys.accepted(), &names);
        Ok(Census {
            connected: minions.iter().filter(|minion| minion.connected).count(),
            masters: names.len().max(1),
            masters_differing: self.cluster.differences().len(),
            keys: self.keys.list().into_iter().map(|key| key.state).collect(),
            open_jobs: jobs.len(),
            open_targets,
            store_backlog: self.writer.backlog(),
            store_bytes: self.read(Store::size).await?,
            pillar_renders: self.pillar_pool.busy(),
        })
    }
}
