//! What an orchestration's steps need of the master. Nearly all of it is a question to the daemon.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brine_api::cloud::Cloud;
use brine_api::orchestration::{ChildJob, FleetEvent, Orchestrator, Part};
use brine_api::reactions::{PendingReaction, ReactionStore};
use brine_api::{Context, Job, PillarRequest, Result, Services};
use brine_cloud::{Clouds, Records};
use brine_core::process::{Daemon, Role};
use brine_core::runners::Unredacted;
use brine_core::trees::Roots;
use brine_master_api::machines::{CloudSetup, Machine, MachineStatus};
use brine_master_api::runners::{Effect, Runner};
use brine_proto::target::TargetKind;
use brine_proto::text::count;
use brine_proto::wire::{Pillar, PillarQuery, Sharing};
use brine_proto::{Arguments, Digest, JobId, Map, MinionId, Value};
use brine_run::{Checkpoints, Resumption, RunSettings};
use brine_tree::Tree;

use super::messages::Question;

const STOP_POLL: Duration = Duration::from_millis(100);
const DATABASE_POLL: Duration = Duration::from_millis(500);
/// How long a step that is stopped waits for its job to end.
const KILL_TIMEOUT: Duration = Duration::from_secs(8);

/// Detects the master's own grains, given its configuration folder and its data folder.
pub(crate) type CollectGrains = fn(&Path, &Path) -> Map;

pub(super) struct StepServices<R> {
    pub(super) daemon: Arc<Daemon<R>>,
    pub(super) runs: RunSettings,
    pub(super) roots: Roots,
    pub(super) config_dir: PathBuf,
    pub(super) collect_grains: CollectGrains,
    pub(super) clouds: Arc<Clouds>,
}

/// The records of cloud machines, which the daemon keeps.
pub(super) struct DaemonsRecords<R>(pub(super) Arc<Daemon<R>>);

impl<R: Role<Question = Question>> Records for DaemonsRecords<R> {
    fn setup(&self) -> Result<CloudSetup> {
        self.0.ask(Question::CloudSetup)
    }

    fn all(&self) -> Result<Vec<Machine>> {
        self.0.ask(Question::Machines)
    }

    fn status(&self, name: &MinionId) -> Result<MachineStatus> {
        self.0.ask(Question::MachineStatus(name.clone()))
    }

    fn is_id_taken(&self, minion: &MinionId) -> Result<bool> {
        self.0.ask(Question::IsIdTaken(minion.clone()))
    }

    fn save(&self, machine: Machine) -> Result<bool> {
        self.0.ask(Question::SaveMachine(Box::new(machine)))
    }
}

fn step_of(context: &Context) -> Option<u32> {
    context.host.task.map(|step| step as u32)
}

impl<R: Role<Question = Question>> Services for StepServices<R> {
    fn pillar(&self, context: &Context, request: &PillarRequest) -> Result<Pillar> {
        let grains = context.grains().as_map().cloned().unwrap_or_default();
        let saltenv = context.opts.get("saltenv").and_then(Value::as_str).map(str::to_owned);
        let PillarRequest { pillarenv, overrides, explain } = request.clone();
        self.daemon.ask(Question::Pillar(PillarQuery { jid: None, grains, pillarenv, overrides, saltenv, explain }))
    }

    fn extension_tree(&self, job: &Job) -> Option<Arc<dyn Tree>> {
        Some(self.roots.with_extension_modules(job.tree.clone()))
    }

    fn grains(&self, context: &Context) -> Result<Map> {
        Ok((self.collect_grains)(&self.config_dir, &context.job.settings.data_dir))
    }

    fn call(&self, context: &Context, function: &str, arguments: Arguments) -> Option<Result<Value>> {
        brine_run::call_nested(context, &self.runs, function, arguments)
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        brine_run::documented_functions()
    }

    fn share(&self, sharing: Sharing) -> Result<Map> {
        self.daemon.ask(Question::Share(sharing))
    }

    fn runner(&self, context: &Context, name: &str, arguments: &Arguments) -> Result<Option<(Value, bool)>> {
        let Some(runner) = Runner::named(name) else { return Ok(None) };
        let only_plans = name.starts_with("cloud.") && arguments.named.get("test") == Some(&true.into());
        if runner.effect == Effect::Acts && brine_api::dry_run::is_preview(context) && !only_plans {
            brine_api::fail!("the runner `{name}` would act, and this is a dry run");
        }
        if name == "event.send"
            && context
                .job
                .secrets
                .are_in(&arguments.positional.iter().chain(arguments.named.values()).cloned().collect())
        {
            brine_api::fail!("the event was not sent: it holds a secret, and events are stored and shown as they are");
        }
        let secrets = context.job.secrets.within_call(arguments).into_iter().map(Into::into).collect();
        let question = Question::Runner { name: name.to_owned(), arguments: arguments.clone(), secrets };
        let ran: Unredacted = context.waiting_for(&format!("the runner {name}"), || self.daemon.ask(question))?;
        ran.note_secrets(&context.job.secrets, &context.opts);
        Ok(Some((ran.returned.value, ran.returned.succeeded)))
    }

    fn reaction_store(&self) -> Option<&dyn ReactionStore> {
        Some(self)
    }

    /// A master may have been paused since the step began, so it first makes sure that no other has taken over.
    fn before_change(&self, context: &Context) -> Result<()> {
        while !self.daemon.ask::<bool>(Question::IsDatabaseReachable)? {
            context.waiting_for("the database", || context.sleep(DATABASE_POLL))?;
        }
        Ok(())
    }

    fn orchestrator(&self) -> Option<&dyn Orchestrator> {
        Some(self)
    }

    fn cloud(&self) -> Option<&dyn Cloud> {
        Some(&*self.clouds)
    }
}

impl<R: Role<Question = Question>> StepServices<R> {
    /// Ends the job if the step is stopped.
    fn await_job(&self, context: &Context, jid: &JobId) -> Result<()> {
        let has_ended = |timeout| self.daemon.ask::<bool>(Question::AwaitJob(jid.clone(), timeout));
        while !has_ended(STOP_POLL)? {
            if let Err(reason) = context.check_running() {
                self.daemon.ask::<()>(Question::KillJob(jid.clone()))?;
                has_ended(KILL_TIMEOUT)?;
                return Err(reason);
            }
        }
        Ok(())
    }
}

impl<R: Role<Question = Question>> Orchestrator for StepServices<R> {
    fn has_match(&self, kind: TargetKind, target: &str) -> Result<bool> {
        self.daemon.ask(Question::HasMatch(kind, target.to_owned()))
    }

    fn run_job(&self, context: &Context, job: ChildJob) -> Result<(JobId, Vec<Part>)> {
        context.job.note_secret_arguments(&job.function, &job.arguments);
        let searched = job.arguments.clone().with("", job.target.as_str());
        let secrets = context.job.secrets.within_call(&searched).into_iter().map(Into::into).collect();
        let start = Question::StartJob { step: step_of(context), job: Box::new(job), secrets };
        let (jid, minions, warnings): (JobId, usize, Vec<String>) = self.daemon.ask(start)?;
        warnings.iter().for_each(|warning| context.warn(warning));
        let reason = format!("job {jid} on {}", count(minions, "minion"));
        context.waiting_for(&reason, || self.await_job(context, &jid))?;
        let parts = self.daemon.ask(Question::Parts(jid.clone()))?;
        Ok((jid, parts))
    }

    fn is_connected(&self, minion: &MinionId) -> bool {
        self.daemon.ask(Question::IsConnected(minion.clone())).unwrap_or(false)
    }

    fn next_events(&self, position: &mut Option<u64>) -> Result<Option<Vec<FleetEvent>>> {
        let found: Option<(u64, Vec<FleetEvent>)> = self.daemon.ask(Question::NextEvents(*position))?;
        Ok(found.map(|(last, events)| {
            *position = Some(last);
            events
        }))
    }

    fn used_events(&self) -> HashSet<u64> {
        self.daemon.ask(Question::UsedEvents).unwrap_or_default()
    }

    fn use_events(&self, context: &Context, positions: Vec<u64>) -> Result<()> {
        self.daemon.ask(Question::UseEvents { step: step_of(context), positions })
    }
}

impl<R: Role<Question = Question>> ReactionStore for StepServices<R> {
    fn variant(&self, arguments: &Map) -> Option<Digest> {
        self.daemon.ask(Question::Variant(arguments.clone())).ok()
    }

    fn pending(&self) -> Result<Vec<PendingReaction>> {
        self.daemon.ask(Question::PendingReactions)
    }

    fn add_pending(&self, names: Vec<String>, trigger: &[u8]) -> Result<Vec<String>> {
        self.daemon.ask(Question::AddReactions(names, trigger.to_vec()))
    }

    fn remove_pending(&self, names: Vec<String>) -> Result<()> {
        self.daemon.ask(Question::RemoveReactions(names))
    }
}

impl<R: Role<Question = Question>> Checkpoints for StepServices<R> {
    fn confirm(&self, plan: Digest) -> bool {
        self.daemon.ask(Question::Confirm(plan)).unwrap_or(false)
    }

    fn before(&self, step: u32, is_resumable: bool) -> Resumption {
        let answer = self.daemon.ask(Question::Before(step, is_resumable));
        answer.unwrap_or_else(|error| Resumption::Refuse(error.to_string()))
    }

    fn had_begun(&self, step: u32) -> bool {
        self.daemon.ask(Question::HadBegun(step)).unwrap_or(false)
    }
}
