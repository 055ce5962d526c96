//! Answers the questions of an orchestration's worker, and starts its steps' jobs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use brine_api::orchestration::{ChildJob, FleetEvent, Part};
use brine_api::reactions::PendingReaction;
use brine_core::fleet::{Basis, Origin};
use brine_core::jobs::SubmitOptions;
use brine_core::pillar::Render;
use brine_core::process::encoded;
use brine_core::runners::Unredacted;
use brine_master_api::machines::Machine;
use brine_master_api::runners::Runner;
use brine_master_api::{Caller, ErrorKind, JobRef, Refusal, Submission, TargetExpression};
use brine_proto::job::StateResult;
use brine_proto::wire::{Pillar, PillarQuery};
use brine_proto::{Arguments, Digest, JobId, Map, MinionId, frame};
use brine_store::tables::feed::{FeedEntry, FeedEvent};
use brine_store::tables::orchestrations::{self, Checkpoint, OrchestrationWrite};
use brine_tree::Snapshot;
use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use tokio::sync::OnceCell;

use super::messages::Question;
use super::parts::Parts;
use super::record::{Record, STORE_RETRY, cause_to_stop};

/// A step's result holds this much of its job's returns, and as much again of those that failed.
const KEPT_RETURN_BYTES: usize = 1 << 20;
const RECORDS_PER_READ: usize = 64;
const ENTRIES_PER_READ: usize = 1024;
/// The step under which a template's jobs and waits are noted.
const NO_STEP: u32 = u32::MAX;

pub(super) struct Coordinator {
    pub(super) record: Arc<Record>,
    pub(super) parts: Arc<Parts>,
    caller: Caller,
    snapshot: OnceCell<Option<Snapshot>>,
    /// The job that each running step has started.
    pub(super) children: Mutex<HashMap<u32, JobId>>,
    /// The minions of each job that a step still waits for.
    minions: Mutex<HashMap<JobId, Arc<[MinionId]>>>,
    /// How many jobs each step has asked this master for, in dry runs and in real ones.
    asked: Mutex<HashMap<(u32, bool), usize>>,
    used_events: Mutex<HashSet<u64>>,
}

impl Coordinator {
    pub(super) fn new(record: Arc<Record>) -> Self {
        // Only a caller without limits may start an orchestration.
        let (caller, used_events) =
            (Caller::unlimited(&record.job.spec.user), record.history.used_events.clone().into());
        let (snapshot, children, minions, asked) = Default::default();
        Self { parts: record.parts.clone(), record, caller, snapshot, children, minions, asked, used_events }
    }

    pub(super) async fn answer(&self, question: Question) -> Result<Vec<u8>, Refusal> {
        let (parts, record) = (&self.parts, &self.record);
        Ok(match question {
            Question::Pillar(query) => encoded(self.pillar(query).await?),
            Question::Share(sharing) => {
                // A write that the database did not confirm is made again.
                let request = Some(Digest::of(&fastrand::u128(..).to_le_bytes()));
                let origin = Origin { request, ..Origin::master(Some(record.job.spec.jid.clone())) };
                encoded(self.through_outages(|| parts.exchange.share(&origin, sharing.clone())).await?)
            }
            Question::HasMatch(kind, text) => {
                let basis = Basis { snapshot: self.snapshot().await?, ..Basis::default() };
                let target = TargetExpression { kind, text };
                let matching = || parts.targeting.matching(&target, basis);
                encoded(!self.through_outages(matching).await?.minions.is_empty())
            }
            Question::StartJob { step, job, secrets } => {
                encoded(self.start_job(step.unwrap_or(NO_STEP), *job, &secrets).await?)
            }
            Question::Runner { name, arguments, secrets } => {
                encoded(self.call_runner(&name, arguments, secrets).await?)
            }
            Question::AwaitJob(jid, timeout) => {
                encoded(parts.jobs.records.await_end(&jid, &self.minions_of(&jid), timeout).await)
            }
            Question::KillJob(jid) => encoded(parts.jobs.kill(&self.caller, JobRef::Id(jid), None).await.map(drop)?),
            Question::Parts(jid) => encoded(self.results(&jid).await?),
            Question::IsDatabaseReachable => encoded(parts.database.is_reachable()),
            Question::IsConnected(minion) => encoded(parts.dispatch.is_connected(&minion)),
            Question::NextEvents(position) => encoded(self.next_events(position).await?),
            Question::UsedEvents => encoded(&*self.used_events.lock()),
            Question::UseEvents { step, positions } => {
                self.used_events.lock().extend(&positions);
                let used = Checkpoint::UsedEvents { step: step.unwrap_or(NO_STEP), positions };
                encoded(record.note(&used).await.map_err(Refusal::unable)?)
            }
            Question::Variant(arguments) => {
                // One SLS file serves many targets through its `pillar=`, and each has reactions of its own.
                encoded(parts.sealer.keyed_hash("brine owed reaction 1", &arguments))
            }
            Question::PendingReactions => encoded(self.pending_reactions().await?),
            Question::AddReactions(names, trigger) => encoded(self.add_reactions(&names, &trigger).await?),
            Question::RemoveReactions(names) => encoded(self.remove_reactions(&names).await?),
            Question::Confirm(plan) => encoded(record.confirm(plan).await),
            Question::HadBegun(step) => encoded(record.had_begun(step)),
            Question::Before(step, is_resumable) => encoded(record.before(step, is_resumable).await),
            Question::CloudSetup => encoded(parts.machines.setup()),
            Question::Machines => encoded(self.through_outages(|| parts.machines.all()).await?),
            Question::MachineStatus(name) => {
                encoded(self.through_outages(|| parts.machines.status(name.clone())).await?)
            }
            Question::IsIdTaken(minion) => encoded(self.through_outages(|| parts.machines.is_id_taken(&minion)).await?),
            Question::SaveMachine(machine) => {
                encoded(self.through_outages(|| parts.machines.save(&self.caller, Machine::clone(&machine))).await?)
            }
        })
    }

    /// Tries again for as long as the database is unreachable, unless the orchestration must stop. A step that
    /// is running cannot leave this to the lease loop.
    pub(super) async fn through_outages<T, E: Into<Refusal>, F: Future<Output = Result<T, E>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Refusal> {
        loop {
            match attempt().await.map_err(Into::into) {
                Err(refusal) if refusal.is_outage() && cause_to_stop(&self.record.job).is_none() => {}
                done => return done,
            }
            tokio::time::sleep(STORE_RETRY).await;
        }
    }

    async fn snapshot(&self) -> Result<Option<Snapshot>, Refusal> {
        let find = || self.through_outages(|| self.parts.trees.snapshot_of(&self.record.job.spec));
        self.snapshot.get_or_try_init(find).await.copied()
    }

    async fn pillar(&self, query: PillarQuery) -> Result<Pillar, Refusal> {
        let snapshot = self.snapshot().await?.ok_or_else(|| Refusal::unable("this job has no snapshot"))?;
        let render = Render::new(MinionId::master(), query, snapshot);
        self.through_outages(|| async {
            self.parts.pillar_pool.render_unchecked(render.clone()).await.map_err(|errors| match errors {
                _ if errors.is_outage => ErrorKind::Outage.refuse(errors.summary),
                _ if errors.is_whole => Refusal::unable(errors.summary),
                _ => Refusal::unable(format!("{}: {}", errors.summary, errors.detail)),
            })
        })
        .await
    }

    async fn options_of_step(&self, secrets: Vec<ByteBuf>) -> Result<SubmitOptions, Refusal> {
        let spec = &self.record.job.spec;
        let (remotes, parent, cause) = (spec.remotes.clone(), Some(spec.jid.clone()), spec.cause.clone());
        Ok(SubmitOptions {
            snapshot: self.snapshot().await?,
            remotes,
            parent,
            cause,
            secrets,
            ..SubmitOptions::default()
        })
    }

    async fn call_runner(
        &self,
        name: &str,
        arguments: Arguments,
        secrets: Vec<ByteBuf>,
    ) -> Result<Unredacted, Refusal> {
        let runner = Runner::named(name).ok_or_else(|| Refusal::invalid(format!("there is no runner `{name}`")))?;
        let (runners, caller, options) =
            (self.parts.runners.clone(), self.caller.clone(), self.options_of_step(secrets).await?);
        // This runs in a task of its own, so that a kill cannot cut a change short.
        let called = tokio::spawn(async move { runners.run_own(&caller, runner, arguments, options).await });
        tokio::select! {
            called = called => called.map_err(Refusal::unable)?,
            () = super::driver::await_stop(&self.record.job) => Err(Refusal::unable("the orchestration was stopped")),
        }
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
            self.through_outages(|| self.start_once(job.clone(), secrets.to_vec(), kind, number)).await?;
        self.children.lock().insert(step, jid.clone());
        self.minions.lock().insert(jid.clone(), minions.as_slice().into());
        Ok((jid, minions.len(), warnings))
    }

    /// Starts the step's job with this number, unless this or an earlier master has started it already.
    async fn start_once(
        &self,
        job: ChildJob,
        secrets: Vec<ByteBuf>,
        (step, dry): (u32, bool),
        number: usize,
    ) -> Result<(JobId, Vec<MinionId>, Vec<String>), Refusal> {
        let (database, spec) = (&self.parts.database, &self.record.job.spec);
        database.catch_up().await?;
        let parent = spec.jid.clone();
        let earlier = database.read(move |store| {
            let mut own = store.checkpoints(&parent)?.into_iter().filter_map(|checkpoint| match checkpoint {
                Checkpoint::Child { step: its, dry: is_dry, jid } if (its, is_dry) == (step, dry) => Some(jid),
                _ => None,
            });
            own.nth(number).map(|jid| store.targets(&jid).map(|minions| (jid, minions))).transpose()
        });
        match earlier.await? {
            Some((jid, minions)) if minions.is_empty() => {
                return Err(ErrorKind::Missing.refuse(format!("job {jid} is no longer kept")));
            }
            Some((jid, minions)) => return Ok((jid, minions, Vec::new())),
            None => {}
        }
        let ChildJob { target, kind, function, arguments, rollout, subset, time_limit, excused } = job;
        let plain = Submission::plain(TargetExpression { kind, text: target }, &function, arguments);
        let parent = spec.jid.clone();
        // The checkpoint is committed with the job, so that the step starts the job exactly once.
        let with_job = move |jid| {
            OrchestrationWrite::Checkpoint { jid: parent.clone(), checkpoint: Checkpoint::Child { step, dry, jid } }
                .into()
        };
        let options =
            SubmitOptions { with_job: Some(Box::new(with_job)), excused, ..self.options_of_step(secrets).await? };
        let submitted = self
            .parts
            .submitter
            .submit(&self.caller, Submission { time_limit, rollout, subset, ..plain }, options)
            .await?;
        Ok((submitted.job.spec.jid.clone(), submitted.minions, submitted.warnings))
    }

    fn minions_of(&self, jid: &JobId) -> Arc<[MinionId]> {
        self.minions.lock().get(jid).cloned().unwrap_or_default()
    }

    async fn results(&self, jid: &JobId) -> Result<Vec<Part>, Refusal> {
        let minions = self.minions.lock().remove(jid).unwrap_or_default();
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for batch in minions.chunks(RECORDS_PER_READ) {
            for (minion, record) in self.through_outages(|| self.parts.jobs.records.read(jid, batch.to_vec())).await? {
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
            return Err(ErrorKind::Missing.refuse(format!("job {jid} is no longer kept")));
        }
        Ok(parts)
    }

    async fn pending_reactions(&self) -> Result<Vec<PendingReaction>, Refusal> {
        let own = &self.record.job.spec.jid;
        let stored = self.through_outages(|| {
            let own = own.clone();
            self.parts.database.read(move |store| store.pending_reactions(&own))
        });
        let convert = |orchestrations::PendingReaction { name, jid, trigger }| PendingReaction {
            name,
            trigger,
            is_own: jid == *own,
        };
        Ok(stored.await?.into_iter().map(convert).collect())
    }

    /// Returns the names that the reactions are stored under.
    async fn add_reactions(&self, names: &[String], trigger: &[u8]) -> Result<Vec<String>, Refusal> {
        let jid = &self.record.job.spec.jid;
        let names: Vec<_> = names.iter().map(|name| format!("{name}-{jid}")).collect();
        let add = |name| {
            OrchestrationWrite::AddReaction(orchestrations::PendingReaction {
                name,
                jid: jid.clone(),
                trigger: trigger.into(),
            })
        };
        self.write_each(&names, add).await?;
        Ok(names)
    }

    async fn remove_reactions(&self, names: &[String]) -> Result<(), Refusal> {
        self.write_each(names, |name| OrchestrationWrite::DeleteReaction { name }).await
    }

    async fn write_each(&self, names: &[String], write: impl Fn(String) -> OrchestrationWrite) -> Result<(), Refusal> {
        let writes = || names.iter().map(|name| write(name.clone()).into()).collect();
        self.through_outages(|| self.parts.database.write_all(writes())).await.map(drop)
    }

    async fn next_events(&self, position: Option<u64>) -> Result<Option<(u64, Vec<FleetEvent>)>, Refusal> {
        let after = position.unwrap_or(self.record.history.feed_start);
        let entries = self
            .through_outages(|| async { self.parts.feed.reader_after(after).read(ENTRIES_PER_READ).await })
            .await?
            .entries;
        let event = |FeedEntry { position, minion, event, .. }: FeedEntry| {
            let origin = minion?;
            let (tag, data) = match event {
                FeedEvent::Sent { tag, data, .. } => (tag, data),
                FeedEvent::MinionConnected => (format!("salt/minion/{origin}/start"), Map::new()),
                _ => return None,
            };
            Some(FleetEvent { position, origin, tag, data })
        };
        let last = entries.last().map(|entry| entry.position);
        Ok(last.map(|last| (last, entries.into_iter().filter_map(event).collect())))
    }
}
