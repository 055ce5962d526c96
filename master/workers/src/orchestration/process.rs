//! The process that runs one orchestration: a state run on the master, whose `salt.*` steps start jobs on minions.
//!
//! It keeps nothing. The daemon stores its events, starts its jobs, and says how far an earlier process had come.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use brine_api::{Context, Reach, Registry};
use brine_cloud::{Clouds, Task};
use brine_core::process::{Daemon, Role, SimulatedMinion, StoredSnapshot};
use brine_host::process::{self, KILL_GRACE};
use brine_master_api::runners::Runner;
use brine_proto::job::{Ending, Event, ORCHESTRATE, Status, phase};
use brine_proto::{Arguments, Map, MinionId, Value};
use brine_run::{Monitor, RunSettings};
use brine_tree::{BlobStore, SnapshotTree};

use super::messages::{Assignment, Order, Question, Report};
use super::services::{CollectGrains, DaemonsRecords, StepServices};

const TICK: Duration = Duration::from_millis(50);
/// How long the steps of a stopped orchestration may take to end their commands and their jobs.
pub(super) const GRACE_PERIOD: Duration = KILL_GRACE.saturating_add(Duration::from_secs(10));
/// Before its first step an orchestration has no job to end, so it gets less time.
const EARLY_GRACE_PERIOD: Duration = Duration::from_secs(1);

pub struct OrchestrationProcess {
    pub registry: &'static Registry,
    pub collect_grains: CollectGrains,
}

impl Role for OrchestrationProcess {
    const NAME: &str = "brine-orchestration";
    type Setup = Assignment;
    type Order = Order;
    type Question = Question;
    type Report = Report;

    fn work(self, assignment: Assignment, daemon: &Arc<Daemon<Self>>, orders: &mpsc::Receiver<Order>) {
        let Assignment { jid, runner, arguments, settings, failhard, config_dir, content, snapshot, age, .. } =
            assignment;
        let (began, runs) = (Instant::now(), RunSettings { failhard, ..RunSettings::default() });
        let clouds = Arc::new(Clouds::new(jid.clone(), DaemonsRecords(daemon.clone())));
        let services = Arc::new(StepServices {
            daemon: daemon.clone(),
            runs: runs.clone(),
            roots: settings.roots.clone(),
            config_dir,
            clouds: clouds.clone(),
            collect_grains: self.collect_grains,
        });
        let monitor = Monitor::new(move || age + began.elapsed(), assignment.is_followed, {
            let daemon = daemon.clone();
            move |event| drop(daemon.report(Report::Event(event)))
        });
        let monitor =
            Arc::new(monitor.with_checkpoints(services.clone(), assignment.accounted, assignment.steps_ended));
        let tree = SnapshotTree::new(StoredSnapshot { snapshot, daemon: daemon.clone() }, BlobStore::new(content));
        let simulated = SimulatedMinion {
            settings: &settings,
            registry: self.registry,
            minion: &MinionId::master(),
            grains: Map::new(),
            reach: Reach::Acts,
        };
        let context = simulated.into_context(Arc::new(tree), services, monitor.clone());
        context.job.note_secret_arguments(runner.as_deref().unwrap_or(ORCHESTRATE), &arguments);
        process::set_job_variable(&context.host, "BRINE_JOB", Some(jid.as_str()));

        let ((sender, outcome), work, observed) = (mpsc::channel(), context.clone(), monitor.clone());
        let failed = |error: brine_api::Error| Ending::aborted(Status::Failed, error.to_string());
        let on_failure = sender.clone();
        let spawned = brine_run::spawn_with_stack(move || {
            let ending =
                catch_unwind(AssertUnwindSafe(|| perform(&work, &runs, &observed, &clouds, runner, arguments)));
            let _ = sender.send(ending.unwrap_or_else(|panic| failed(brine_run::panic_error(&*panic))));
        });
        if let Err(error) = spawned {
            let _ = on_failure.send(failed(error));
        }

        let (mut give_up_at, mut has_steps) = (None, false);
        let mut ending = loop {
            let ending = outcome.recv_timeout(TICK).ok();
            if monitor.has_news() || monitor.has_output() {
                let (activity, output) = monitor.progress();
                has_steps |= activity.states_total > 0;
                let _ = daemon.report(Report::Progress(activity, output));
            }
            for order in orders.try_iter() {
                match order {
                    Order::Follow(follow) => monitor.set_follow(follow),
                    Order::Trouble(trouble) => monitor.set_trouble(trouble),
                    Order::Stop(reason) => {
                        context.job.stop(&reason);
                        give_up_at = Some(Instant::now() + if has_steps { GRACE_PERIOD } else { EARLY_GRACE_PERIOD });
                    }
                }
            }
            if let Some(ending) =
                ending.or_else(|| give_up_at.filter(|at| Instant::now() >= *at).map(|_| Ending::default()))
            {
                break ending;
            }
        };
        let reason = context.job.stop_reason().or_else(|| ending.error.clone());
        ending.elapsed_us = monitor.close(reason.as_deref().unwrap_or("the orchestration ended"));
        let _ = daemon.report(Report::Ended(monitor.redacted(ending)));
    }
}

fn perform(
    context: &Context,
    settings: &RunSettings,
    monitor: &Monitor,
    clouds: &Clouds,
    runner: Option<String>,
    arguments: Arguments,
) -> Ending {
    monitor.emit(Event::Started);
    monitor.switch_phase(phase::GRAINS);
    context.set_grains(context.job.services.grains(context).unwrap_or_default());
    let run_states = |function, arguments| {
        monitor.switch_phase(phase::COMPILE);
        let returned = brine_run::call(context, settings, monitor, function, arguments);
        let (succeeded, value) = returned.map_or((false, None), |returned| (returned.succeeded, returned.value));
        Ending { value, ..Ending::returned(succeeded, Value::Null) }
    };
    let ending = match runner {
        None => run_states("state.sls", arguments),
        Some(name) if name.starts_with("cloud.") && Runner::named(&name).is_some() => {
            monitor.switch_phase(phase::FUNCTION);
            match clouds.run(context, &name, arguments) {
                Ok(Task::States(arguments)) => run_states("state.high", arguments),
                Ok(Task::Done(value)) => Ending::returned(!context.has_failed(), value),
                Err(error) => Ending::returned(false, error.to_string().into()),
            }
        }
        Some(name) => super::runner::perform(context, monitor, &name, arguments),
    };
    brine_extensions::finish(context);
    ending
}
