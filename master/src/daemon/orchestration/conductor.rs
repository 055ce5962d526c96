//! Answers the questions of an orchestration's worker, and starts its steps' jobs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use brine_api::orchestration::{ChildJob, FleetEvent, Part};
use brine_proto::job::StateResult;
use brine_proto::wire::Pillar;
use brine_proto::{Digest, JobId, Map, MinionId, frame};
use brine_tree::Snapshot;
use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use tokio::sync::OnceCell;

use super::record::{Record, STORE_RETRY};
use crate::control::{Ground, JobRef, Refusal, Submission, TargetExpression};
use crate::daemon::Master;
use crate::daemon::service::Caller;
use crate::daemon::submit::{Circumstances, Step, submit};
use crate::daemon::targeting::{self, Basis};
use crate::daemon::workers::encoded;
use crate::orchestration::messages::Question;
use crate::pillar::worker::Render;
use crate::store::{Checkpoint, FeedEntry, Happening};

/// Of its job's returns, a step's result holds this much, and as much again of those that failed.
const KEPT_RETURN_BYTES: usize = 1 << 20;
const RECORDS_PER_READ: usize = 64;
const ENTRIES_PER_READ: usize = 1024;
/// The step under which a template's jobs and waits are noted.
const NO_STEP: u32 = u32::MAX;

pub(super) struct Conductor {
    pub(super) record: Arc<Record>,
    master: Arc<Master>,
    caller: Caller,
    snapshot: OnceCell<Option<Snapshot>>,
    /// The job that each running step has started.
    pub(super) children: Mutex<HashMap<u32, JobId>>,
    /// Of each job that a step still waits for.
    minions: Mutex<HashMap<JobId, Arc<[MinionId]>>>,
    /// How many jobs each step has asked this master for, in dry runs and in real ones.
    asked: Mutex<HashMap<(u32, bool), usize>>,
    used_events: Mutex<HashSet<u64>>,
}

impl Conductor {
    pub(super) fn new(record: Arc<Record>) -> Self {
        // Only a caller without limits may start an orchestration.
        let (caller, used_events) = (Caller::own(&record.job.spec.user), record.history.used_events.clone().into());
        let (snapshot, children, minions, asked) = Default::default();
        Self { master: record.master.clone(), record, caller, snapshot, children, minions, asked, used_events }
    }

    pub(super) async fn answer(&self, question: Question) -> Result<Vec<u8>, Refusal> {
        let (master, record) = (&self.master, &self.record);
        Ok(match question {
            Question::Pillar { grains, pillarenv, overrides } => {
                encoded(self.pillar(grains, pillarenv, overrides).await?)
            }
            Question::Share(sharing) => {
                // A write that the database did not confirm is made again.
                let (jid, id) = (Some(&record.job.spec.jid), Some(Digest::of(&fastrand::u128(..).to_le_bytes())));
                encoded(self.patiently(|| master.share(MinionId::master(), jid.cloned(), sharing.clone(), id)).await?)
            }
            Question::HasMatch(kind, text) => {
                let basis = Basis { snapshot: self.snapshot().await?, ..Basis::default() };
                let target = TargetExpression { kind, text };
                let matching = || targeting::filter_on(master, &target, master.keys.accepted(), basis);
                encoded(!self.patiently(matching).await?.0.is_empty())
            }
            Question::StartJob { step, job, secrets } => {
                encoded(self.start_job(step.unwrap_or(NO_STEP), *job, &secrets).await?)
            }
            Question::AwaitJob(jid, timeout) => encoded(master.await_job(&jid, &self.minions_of(&jid), timeout).await),
            Question::KillJob(jid) => encoded(master.kill(&self.caller, JobRef::Id(jid), None).await.map(drop)?),
            Question::Parts(jid) => encoded(self.parts(&jid).await?),
            Question::IsInTouch => encoded(master.store.is_in_touch()),
            Question::IsConnected(minion) => encoded(master.dispatch.is_connected(&minion)),
            Question::NextEvents(position) => encoded(self.next_events(position).await?),
            Question::UsedEvents => encoded(&*self.used_events.lock()),
            Question::UseEvents { step, positions } => {
                self.used_events.lock().extend(&positions);
                let used = Checkpoint::UsedEvents { step: step.unwrap_or(NO_STEP), positions };
                encoded(record.note(&used).await.map_err(Refusal::unable)?)
            }
            Question::Variant(arguments) => encoded(self.variant(&arguments)),
            Question::Debts => encoded(self.debts().await?),
            Question::AddDebts(names, trigger) => encoded(self.add_debts(&names, &trigger).await?),
            Question::RemoveDebts(names) => encoded(self.remove_debts(&names).await?),
            Question::Confirm(plan) => encoded(record.confirm(plan).await),
            Question::HadBegun(step) => encoded(record.had_begun(step)),
            Question::Before(step, is_resumable) => encoded(record.before(step, is_resumable).await),
        })
    }

    /// Tries again for as long as the database is away, unless the orchestration is to stop.
    pub(super) async fn patiently<T, E: Into<Refusal>, F: Future<Output = Result<T, E>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Refusal> {
        loop {
            match attempt().await.map_err(Into::into) {
                Err(Refusal { ground: Ground::Outage, .. }) if super::cause_to_stop(&self.record.job).is_none() => {}
                done => return done,
            }
            tokio::time::sleep(STORE_RETRY).await;
        }
    }

    async fn snapshot(&self) -> Result<Option<Snapshot>, Refusal> {
        let find = || self.patiently(|| self.master.snapshot_of(&self.record.job.spec));
        self.snapshot.get_or_try_init(find).await.copied()
    }

    async fn pillar(&self, grains: Map, pillarenv: Option<String>, overrides: Map) -> Result<Pillar, Refusal> {
        let snapshot = self.snapshot().await?.ok_or_else(|| Refusal::unable("this job has no snapshot"))?;
        let render = Render { minion: MinionId::master(), grains, pillarenv, overrides, snapshot };
        self.patiently(|| async {
            self.master.own_pillar(render.clone()).await.map_err(|errors| match errors {
                _ if errors.is_outage => Ground::Outage.refuse(errors.summary),
                _ if errors.is_whole => Refusal::unable(errors.summary),
                _ => Refusal::unable(format!("{}: {}", errors.summary, errors.detail)),
            })
        })
        .await
    }

    async fn start_job(
        &self,
        step: u32,
        job: ChildJob,
        secrets: &[ByteBuf],
    ) -> Result<(JobId, usize, Vec<String>), Refusal> {
        let kind = (step, brine_proto::job::is_dry(&job.function, &job.arguments));
        let number = *self.asked.lock().entry(kind).and_modify(|asked| *asked += 1).or_default();
        let (jid, minions, warnings) =
            self.patiently(|| self.start_once(job.clone(), secrets.to_vec(), kind, number)).await?;
        self.children.lock().insert(step, jid.clone());
        self.minions.lock().insert(jid.clone(), minions.as_slice().into());
        Ok((jid, minions.len(), warnings))
    }

    /// The step's job of this number, which this or an earlier master may have started already, with its minions.
    async fn start_once(
        &self,
        job: ChildJob,
        secrets: Vec<ByteBuf>,
        (step, dry): (u32, bool),
        number: usize,
    ) -> Result<(JobId, Vec<MinionId>, Vec<String>), Refusal> {
        let (master, spec) = (&self.master, &self.record.job.spec);
        master.catch_up().await?;
        let parent = spec.jid.clone();
        let earlier = master.read(move |store| {
            let mut own = store.checkpoints(&parent)?.into_iter().filter_map(|checkpoint| match checkpoint {
                Checkpoint::Child { step: its, dry: is_dry, jid } if (its, is_dry) == (step, dry) => Some(jid),
                _ => None,
            });
            own.nth(number).map(|jid| store.targets(&jid).map(|minions| (jid, minions))).transpose()
        });
        match earlier.await? {
            Some((jid, minions)) if minions.is_empty() => {
                return Err(Ground::Missing.refuse(format!("job {jid} is no longer kept")));
            }
            Some((jid, minions)) => return Ok((jid, minions, Vec::new())),
            None => {}
        }
        let ChildJob { target, kind, function, arguments, rollout, subset, time_limit, excused } = job;
        let plain = Submission::plain(TargetExpression { kind, text: target }, &function, arguments);
        let step = Some(Step { parent: spec.jid.clone(), number: step, dry });
        let circumstances =
            Circumstances { snapshot: self.snapshot().await?, step, excused, secrets, ..Circumstances::default() };
        let submitted =
            submit(master, Submission { time_limit, rollout, subset, ..plain }, &self.caller, circumstances).await?;
        Ok((submitted.job.spec.jid.clone(), submitted.minions, submitted.warnings))
    }

    fn minions_of(&self, jid: &JobId) -> Arc<[MinionId]> {
        self.minions.lock().get(jid).cloned().unwrap_or_default()
    }

    async fn parts(&self, jid: &JobId) -> Result<Vec<Part>, Refusal> {
        let minions = self.minions.lock().remove(jid).unwrap_or_default();
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for batch in minions.chunks(RECORDS_PER_READ) {
            for (minion, record) in self.patiently(|| self.master.records(jid, batch.to_vec())).await? {
                let changed = record.states.iter().any(|state| state.has_changes() || state.result.is_none());
                let room = KEPT_RETURN_BYTES * if record.status.is_failure() { 2 } else { 1 };
                let mut returned = record.return_or_status();
                let size = frame::to_bytes(&returned).len();
                if bytes + size > room {
                    returned = format!("see job {jid}").into();
                } else if changed || record.planned.is_none() || record.states.iter().any(StateResult::has_failed) {
                    bytes += size;
                }
                let returned_false = record.value == Some(false.into());
                parts.push(Part { minion, status: record.status, changed, returned, returned_false });
            }
        }
        if parts.len() < minions.len() {
            return Err(Ground::Missing.refuse(format!("job {jid} is no longer kept")));
        }
        Ok(parts)
    }

    async fn next_events(&self, position: Option<u64>) -> Result<Option<(u64, Vec<FleetEvent>)>, Refusal> {
        let after = position.unwrap_or(self.record.history.feed_start);
        let entries = self.patiently(|| self.master.read(move |store| store.feed(after, ENTRIES_PER_READ))).await?;
        let event = |FeedEntry { position, minion, happening, .. }: FeedEntry| {
            let origin = minion?;
            let (tag, data) = match happening {
                Happening::Sent { tag, data } => (tag, data),
                Happening::MinionConnected => (format!("salt/minion/{origin}/start"), Map::new()),
                _ => return None,
            };
            Some(FleetEvent { position, origin, tag, data })
        };
        let last = entries.last().map(|entry| entry.position);
        Ok(last.map(|last| (last, entries.into_iter().filter_map(event).collect())))
    }
}
