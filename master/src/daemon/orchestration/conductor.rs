//! What the master gives an orchestration's steps. They call it from threads of their own, so it may block.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use brine_console::count;
use brine_modules::grains::{self, GrainSources};
use brine_modules::orchestration::{ChildJob, FleetEvent, Orchestrator, Part};
use brine_modules::{Context, Error, PillarRequest, Result, Services};
use brine_proto::job::StateResult;
use brine_proto::target::TargetKind;
use brine_proto::wire::Sharing;
use brine_proto::{Arguments, JobId, Map, MinionId, Value, frame};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Children;
use super::record::{Record, STORE_RETRY};
use crate::control::{Ground, JobRef, Refusal, Submission, TargetExpression};
use crate::daemon::service::Caller;
use crate::daemon::submit::{Circumstances, Step, submit};
use crate::daemon::{Master, targeting};
use crate::pillar;
use crate::store::{Checkpoint, FeedEntry, Happening};

const STOP_POLL: Duration = Duration::from_millis(100);
/// How long a step that is stopped waits for its job to end.
const KILL_PATIENCE: Duration = Duration::from_secs(8);
/// Of its job's returns, a step's result holds this much, and as much again of those that failed.
const KEPT_RETURN_BYTES: usize = 1 << 20;
const RECORDS_PER_READ: usize = 64;
const ENTRIES_PER_READ: usize = 1024;

pub(super) struct Conductor {
    pub(super) record: Arc<Record>,
    master: Arc<Master>,
    runtime: Handle,
    caller: Caller,
    children: Children,
    /// How many jobs each step has asked this master for, in dry runs and in real ones.
    asked: Mutex<HashMap<(u32, bool), usize>>,
    used_events: Mutex<HashSet<u64>>,
}

fn refused(refusal: Refusal) -> Error {
    Error::new(refusal.message)
}

fn step_of(context: &Context) -> u32 {
    context.task.map_or(u32::MAX, |step| step as u32)
}

impl Services for Conductor {
    fn pillar(&self, context: &Context, request: &PillarRequest) -> Result<Map> {
        let grains = context.grains().as_map().cloned().unwrap_or_default();
        let (config, pillarenv) = (self.master.config(), request.pillarenv.as_deref());
        let rendered = pillar::render(&config, &MinionId::master(), grains, pillarenv, request.overrides.clone());
        let pillar = rendered.map_err(|errors| Error::new(format!("{}: {}", errors.summary, errors.detail)))?;
        pillar.secrets.iter().for_each(|secret| context.job.secrets.add(secret));
        Ok(pillar.data)
    }

    fn grains(&self, _: &Context) -> Result<Map> {
        let config = self.master.config();
        let sources = GrainSources {
            minion_id: MinionId::MASTER.to_owned(),
            config_dir: config.folder.clone(),
            data_dir: config.data_dir.clone(),
            ..GrainSources::default()
        };
        Ok(grains::collect(&sources).grains)
    }

    fn call(&self, context: &Context, function: &str, arguments: Arguments) -> Option<Result<Value>> {
        brine_run::call_nested(context, &super::run_settings(&self.master.config()), function, arguments)
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        brine_run::documented_functions()
    }

    fn share(&self, sharing: Sharing) -> Result<Map> {
        // A write that the database did not confirm is made again.
        let id = Some(brine_proto::Digest::of(&fastrand::u128(..).to_le_bytes()));
        self.patiently(|| {
            self.master.share(MinionId::master(), Some(self.record.job.spec.jid.clone()), sharing.clone(), id)
        })
    }

    fn orchestrator(&self) -> Option<&dyn Orchestrator> {
        Some(self)
    }
}

impl Conductor {
    pub(super) fn new(record: Arc<Record>, children: Children) -> Self {
        let (master, runtime) = (record.master.clone(), record.runtime.clone());
        // Only a caller without limits may start an orchestration.
        let (caller, used_events) = (Caller::own(&record.job.spec.user), record.history.used_events.clone().into());
        Self { record, master, runtime, caller, children, asked: Mutex::default(), used_events }
    }

    /// Tries again for as long as the database is away, unless the orchestration is to stop.
    pub(super) fn patiently<T, E: Into<Refusal>, F: Future<Output = Result<T, E>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        loop {
            match self.runtime.block_on(attempt()).map_err(Into::into) {
                Err(Refusal { ground: Ground::Outage, .. }) if super::cause_to_stop(&self.record.job).is_none() => {
                    std::thread::sleep(STORE_RETRY);
                }
                done => return done.map_err(refused),
            }
        }
    }

    /// The step's job of this number, which this or an earlier master may have started already, with its minions.
    async fn start_once(
        &self,
        context: &Context,
        job: ChildJob,
        (step, dry): (u32, bool),
        number: usize,
    ) -> Result<(JobId, Vec<MinionId>), Refusal> {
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
            Some(earlier) => return Ok(earlier),
            None => {}
        }
        let ChildJob { target, kind, function, arguments, rollout, subset, time_limit, excused } = job;
        // Only those in the arguments go on to the minions.
        let searched = arguments.clone().with("", target.as_str());
        let secrets = context.job.secrets.within_call(&searched).into_iter().map(Into::into).collect();
        let plain = Submission::plain(TargetExpression { kind, text: target }, &function, arguments);
        let step = Some(Step { parent: spec.jid.clone(), number: step, dry });
        let circumstances =
            Circumstances { snapshot: spec.snapshot, step, excused, secrets, ..Circumstances::default() };
        let submitted =
            submit(master, Submission { time_limit, rollout, subset, ..plain }, &self.caller, circumstances).await?;
        submitted.warnings.iter().for_each(|warning| context.warn(warning));
        Ok((submitted.job.spec.jid.clone(), submitted.minions))
    }

    /// Ends the job if the step is stopped.
    fn await_job(&self, context: &Context, jid: &JobId, minions: &[MinionId]) -> Result<()> {
        let has_ended = |patience| self.runtime.block_on(self.master.await_job(jid, minions, patience));
        while !has_ended(STOP_POLL) {
            if let Err(reason) = context.check_running() {
                self.runtime
                    .block_on(self.master.kill(&self.caller, JobRef::Id(jid.clone()), None))
                    .map_err(refused)?;
                has_ended(KILL_PATIENCE);
                return Err(reason);
            }
        }
        Ok(())
    }

    fn parts(&self, jid: &JobId, minions: &[MinionId]) -> Result<Vec<Part>> {
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for batch in minions.chunks(RECORDS_PER_READ) {
            for (minion, record) in self.patiently(|| self.master.records(jid, batch.to_vec()))? {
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
            return Err(Error::new(format!("job {jid} is no longer kept")));
        }
        Ok(parts)
    }
}

impl Orchestrator for Conductor {
    fn has_match(&self, kind: TargetKind, target: &str) -> Result<bool> {
        let target = TargetExpression { kind, text: target.to_owned() };
        Ok(!self.patiently(|| targeting::filter(&self.master, &target, self.master.keys.accepted()))?.0.is_empty())
    }

    fn run_job(&self, context: &Context, job: ChildJob) -> Result<(JobId, Vec<Part>)> {
        let ChildJob { function, arguments, .. } = &job;
        context.job.secrets.add_from_call(function, arguments);
        let kind = (step_of(context), brine_proto::job::is_dry(function, arguments));
        let number = *self.asked.lock().entry(kind).and_modify(|asked| *asked += 1).or_default();
        let (jid, minions) = self.patiently(|| self.start_once(context, job.clone(), kind, number))?;
        self.children.lock().extend(context.task.map(|step| (step, jid.clone())));
        let reason = format!("job {jid} on {}", count(minions.len(), "minion"));
        context.waiting_for(&reason, || self.await_job(context, &jid, &minions))?;
        let parts = self.parts(&jid, &minions)?;
        Ok((jid, parts))
    }

    fn await_ownership(&self, context: &Context) -> Result<()> {
        while !self.master.store.is_in_touch() {
            context.waiting_for("the database", || context.sleep(STORE_RETRY))?;
        }
        Ok(())
    }

    fn is_connected(&self, minion: &MinionId) -> bool {
        self.master.dispatch.is_connected(minion)
    }

    fn next_events(&self, position: &mut Option<u64>) -> Result<Option<Vec<FleetEvent>>> {
        let after = position.unwrap_or(self.record.history.feed_start);
        let entries = self.patiently(|| self.master.read(move |store| store.feed(after, ENTRIES_PER_READ)))?;
        let Some(last) = entries.last() else { return Ok(None) };
        *position = Some(last.position);
        let event = |FeedEntry { position, minion, happening, .. }: FeedEntry| {
            let origin = minion?;
            let (tag, data) = match happening {
                Happening::Sent { tag, data } => (tag, data),
                Happening::MinionConnected => (format!("salt/minion/{origin}/start"), Map::new()),
                _ => return None,
            };
            Some(FleetEvent { position, origin, tag, data })
        };
        Ok(Some(entries.into_iter().filter_map(event).collect()))
    }

    fn used_events(&self) -> HashSet<u64> {
        self.used_events.lock().clone()
    }

    fn use_events(&self, context: &Context, positions: Vec<u64>) -> Result<()> {
        self.used_events.lock().extend(&positions);
        self.record.note(&Checkpoint::UsedEvents { step: step_of(context), positions }).map_err(Error::new)
    }
}
