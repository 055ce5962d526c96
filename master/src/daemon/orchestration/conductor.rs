//! What the master gives an orchestration's steps. They call it from threads of their own, so it may block.

use std::sync::Arc;
use std::time::Duration;

use brine_console::count;
use brine_modules::grains::{self, GrainSources};
use brine_modules::orchestration::{ChildJob, FleetEvent, Orchestrator, Part};
use brine_modules::{Context, Error, PillarRequest, Result, Services};
use brine_proto::job::{JobSpec, StateResult};
use brine_proto::target::TargetKind;
use brine_proto::wire::Sharing;
use brine_proto::{Arguments, JobId, Map, MinionId, Value, frame};
use tokio::runtime::Handle;

use super::Children;
use crate::control::{JobRef, Refusal, Submission, TargetExpression};
use crate::daemon::service::Caller;
use crate::daemon::submit::{Circumstances, Submitted};
use crate::daemon::{Master, targeting};
use crate::pillar;
use crate::store::{FeedEntry, Happening, StoreError};

const STOP_POLL: Duration = Duration::from_millis(100);
/// How long a step that is stopped waits for its job to end.
const KILL_PATIENCE: Duration = Duration::from_secs(8);
/// Of its job's returns, a step's result holds this much, and as much again of those that failed.
const KEPT_RETURN_BYTES: usize = 1 << 20;
const RECORDS_PER_READ: usize = 64;
const ENTRIES_PER_READ: usize = 1024;

pub(super) struct Conductor {
    pub(super) master: Arc<Master>,
    pub(super) runtime: Handle,
    pub(super) spec: JobSpec,
    pub(super) caller: Caller,
    pub(super) children: Children,
    /// Where the feed stood when the orchestration began.
    pub(super) feed_start: u64,
}

fn refused(refusal: Refusal) -> Error {
    Error::new(refusal.message)
}

fn unstored(error: StoreError) -> Error {
    refused(error.into())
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
        let shared = self.master.share(MinionId::master(), Some(self.spec.jid.clone()), sharing);
        self.runtime.block_on(shared).map_err(Error::new)
    }

    fn orchestrator(&self) -> Option<&dyn Orchestrator> {
        Some(self)
    }
}

impl Conductor {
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
            for (minion, record) in self.runtime.block_on(self.master.records(jid, batch.to_vec())).map_err(unstored)? {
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
        let matched = self.runtime.block_on(targeting::filter(&self.master, &target, self.master.keys.accepted()));
        Ok(!matched.map_err(refused)?.0.is_empty())
    }

    fn run_job(&self, context: &Context, job: ChildJob) -> Result<(JobId, Vec<Part>)> {
        let ChildJob { target, kind, function, arguments, rollout, subset, time_limit, excused } = job;
        let shown = arguments.named.iter().filter(|(name, _)| name.as_str() != Some("pillar")).map(|(_, value)| value);
        if arguments
            .positional
            .iter()
            .chain(shown)
            .map(ToString::to_string)
            .any(|text| context.job.secrets.redact(&text) != text)
        {
            context.warn(&format!("an argument of `{function}` holds a secret, and is stored and shown with its job"));
        }
        let plain = Submission::plain(TargetExpression { kind, text: target }, &function, arguments);
        let request = Submission { time_limit, rollout, subset, ..plain };
        let (snapshot, parent) = (self.spec.snapshot, Some(self.spec.jid.clone()));
        let circumstances = Circumstances { snapshot, parent, excused, ..Circumstances::default() };
        let submitted = self.runtime.block_on(self.master.submit(&self.caller, request, circumstances));
        let (Submitted { job, minions, warnings }, _) = submitted.map_err(refused)?;
        let jid = job.spec.jid.clone();
        warnings.iter().for_each(|warning| context.warn(warning));
        self.children.lock().extend(context.task.map(|step| (step, jid.clone())));
        let reason = format!("job {jid} on {}", count(minions.len(), "minion"));
        context.waiting_for(&reason, || self.await_job(context, &jid, &minions))?;
        let parts = self.parts(&jid, &minions)?;
        Ok((jid, parts))
    }

    fn is_connected(&self, minion: &MinionId) -> bool {
        self.master.dispatch.is_connected(minion)
    }

    fn next_events(&self, position: &mut Option<u64>) -> Result<Option<Vec<FleetEvent>>> {
        let entries =
            self.master.store.feed(position.unwrap_or(self.feed_start), ENTRIES_PER_READ).map_err(unstored)?;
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
}
