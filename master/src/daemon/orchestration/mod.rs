//! Runs an orchestration: a state run on the master, stored as a job whose one minion is the master itself.
//!
//! It runs on threads of the daemon, so it outlives the command line. It does not outlive the daemon: the next one
//! ends it as interrupted, since nobody can know how far a command had got.

mod conductor;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_console::describe_call;
use brine_modules::function::Reach;
use brine_modules::process::{self, KILL_GRACE};
use brine_modules::{Context, Services};
use brine_proto::duration::{describe, micros};
use brine_proto::job::{Ending, Event, Status, Transit, phase};
use brine_proto::{Arguments, JobId, Map, MinionId, Value};
use brine_run::{Monitor, RunSettings};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::conductor::Conductor;
use super::Master;
use super::live::LiveJob;
use super::service::Caller;
use crate::pillar::StandIn;
use crate::store::Write;

const TICK: Duration = Duration::from_millis(50);
const STORE_RETRY: Duration = Duration::from_secs(2);
/// How long a stopped orchestration may take to end its commands and its jobs.
const WIND_UP: Duration = KILL_GRACE.saturating_add(Duration::from_secs(10));

/// The job that each running step has started, by the step's place in the graph.
type Children = Arc<Mutex<HashMap<usize, JobId>>>;

/// The events that the store does not have yet.
#[derive(Default)]
struct Backlog {
    stored: u64,
    events: Vec<Event>,
}

/// `job` is stored and open. `arguments` are for `state.sls`.
pub(super) async fn run(master: Arc<Master>, job: Arc<LiveJob>, caller: Caller, arguments: Arguments, feed_start: u64) {
    let (backlog, children) = (Arc::new(Mutex::new(Backlog::default())), Children::default());
    let clock = {
        let job = job.clone();
        move || job.age()
    };
    let monitor = Arc::new(Monitor::new(clock, job.is_followed(), {
        let (backlog, children) = (backlog.clone(), children.clone());
        move |mut event| {
            if let Event::State(step) = &mut event {
                step.job = children.lock().remove(&(step.schedule.index as usize));
            }
            backlog.lock().events.push(event);
        }
    }));
    let runtime = tokio::runtime::Handle::current();
    let conductor = Conductor { master: master.clone(), runtime, spec: job.spec.clone(), caller, children, feed_start };
    let (context, settings) = (context(&master, conductor, &monitor), run_settings(&master.config()));
    if let Some(overrides) = arguments.named.get("pillar").and_then(Value::as_map) {
        context.job.secrets.add_from_pillar(overrides, &context.opts);
    }
    process::set_job_variable(&context, "BRINE_JOB", Some(job.spec.jid.as_str()));

    let (sender, mut outcome) = oneshot::channel();
    let (work, observed) = (context.clone(), monitor.clone());
    let failed = |error: brine_modules::Error| Ending::aborted(Status::Failed, error.to_string());
    let spawned = brine_run::spawn_with_stack(move || {
        let ending = catch_unwind(AssertUnwindSafe(|| perform(&work, &settings, &observed, arguments)));
        let _ = sender.send(ending.unwrap_or_else(|panic| failed(brine_run::panic_error(&*panic))));
    });

    let mut stopped: Option<(Status, String, Instant)> = None;
    let mut ending = loop {
        if let Ok(ending) = tokio::time::timeout(TICK, &mut outcome).await {
            break ending.unwrap_or_else(|_| spawned.err().map(failed).unwrap_or_default());
        }
        show_progress(&master, &job, &monitor);
        store(&master, &job, &backlog, None).await;
        if stopped.as_ref().is_some_and(|(.., since)| since.elapsed() >= WIND_UP) {
            break Ending::default();
        }
        if let Some((status, reason)) = cause_to_stop(&job).filter(|_| stopped.is_none()) {
            context.job.stop(&reason);
            stopped = Some((status, reason, Instant::now()));
        }
    };
    if let Some((status, reason, _)) = stopped {
        (ending.status, ending.error) = (status, Some(reason));
    }
    show_progress(&master, &job, &monitor);
    ending.elapsed_us = monitor.close(ending.error.as_deref().unwrap_or("the orchestration ended"));
    end(&master, &job, &backlog, monitor.redacted(ending)).await;
}

/// For an orchestration that an earlier daemon left.
pub(super) async fn end_as_interrupted(master: Arc<Master>, job: Arc<LiveJob>) {
    let mut reason = "the master stopped during the orchestration. The steps shown had ended; others may have begun, \
                      and none is run again"
        .to_owned();
    for step in master.dispatch.open_jobs().iter().filter(|step| step.spec.parent.as_ref() == Some(&job.spec.jid)) {
        reason += &format!("\nIts job {} ({}) goes on", step.spec.jid, describe_call(&step.spec, 60));
    }
    end(&master, &job, &Mutex::default(), Ending::aborted(Status::Interrupted, reason)).await;
}

fn run_settings(config: &brine_config::MasterConfig) -> RunSettings {
    RunSettings { failhard: config.failhard.0, ..RunSettings::default() }
}

/// Its grains are still to be set.
fn context(master: &Master, conductor: Conductor, monitor: &Arc<Monitor>) -> Context {
    let (config, minion) = (master.config(), MinionId::master());
    let tree = master.files.tree(conductor.spec.snapshot);
    let services: Arc<dyn Services> = Arc::new(conductor);
    let stand_in =
        StandIn { config: &config, minion: &minion, grains: Map::new(), reach: Reach::Acts, opts: config.opts() };
    stand_in.into_context(tree, services, monitor.clone())
}

fn perform(context: &Context, settings: &RunSettings, monitor: &Monitor, arguments: Arguments) -> Ending {
    monitor.emit(Event::Started);
    monitor.switch_phase(phase::GRAINS);
    context.set_grains(context.job.services.grains(context).unwrap_or_default());
    monitor.switch_phase(phase::COMPILE);
    let returned = brine_run::call(context, settings, monitor, "state.sls", arguments);
    let (succeeded, value) = returned.map_or((false, None), |returned| (returned.succeeded, returned.value));
    Ending { value, ..Ending::returned(succeeded, Value::Null) }
}

fn cause_to_stop(job: &LiveJob) -> Option<(Status, String)> {
    if job.state.lock().targets.values().any(|target| target.kill_requested) {
        return Some((Status::Killed, "an operator killed the orchestration".to_owned()));
    }
    let limit_us = job.spec.time_limit_us.filter(|&limit_us| limit_us > 0 && micros(job.age()) >= limit_us)?;
    let limit = describe(Duration::from_micros(limit_us));
    Some((Status::TimedOut, format!("the orchestration reached its time limit of {limit}")))
}

fn show_progress(master: &Master, job: &LiveJob, monitor: &Monitor) {
    monitor.set_follow(job.is_followed());
    let (activity, output) = monitor.progress();
    master.dispatch.heard(job, &MinionId::master(), true, Some(activity), output);
}

/// Returns whether the store has it all. If not, the backlog stays.
async fn store(master: &Master, job: &LiveJob, backlog: &Mutex<Backlog>, ending: Option<&Ending>) -> bool {
    let (first, events) = {
        let backlog = backlog.lock();
        (backlog.stored, backlog.events.clone())
    };
    let sent = events.len();
    if sent == 0 && ending.is_none() {
        return true;
    }
    let ending = ending.map(|ending| Box::new((ending.clone(), Transit::default())));
    let report = Write::Report { jid: job.spec.jid.clone(), minion: MinionId::master(), first, events, ending };
    if master.writer.write(vec![report]).await.is_err() {
        tokio::time::sleep(STORE_RETRY).await;
        return false;
    }
    let mut backlog = backlog.lock();
    backlog.events.drain(..sent);
    backlog.stored += sent as u64;
    true
}

async fn end(master: &Master, job: &LiveJob, backlog: &Mutex<Backlog>, ending: Ending) {
    while !store(master, job, backlog, Some(&ending)).await {}
    master.dispatch.close(job, &MinionId::master());
}
