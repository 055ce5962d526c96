//! Runs an orchestration: a state run on the master, stored as a job whose one minion is the master itself.
//!
//! It runs on threads of the daemon, so it outlives the command line. If the daemon stops, whichever master takes it
//! up compiles it again and goes on from its [`record`].

mod conductor;
mod debts;
mod record;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use brine_console::describe_call;
use brine_modules::function::Reach;
use brine_modules::process::{self, KILL_GRACE};
use brine_modules::{Context, Services};
use brine_proto::duration::{describe, micros};
use brine_proto::job::{Ending, Event, Status, phase};
use brine_proto::{Arguments, JobId, Map, MinionId, Value};
use brine_run::{Monitor, RunSettings};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::conductor::Conductor;
use self::record::{History, Record, STORE_RETRY};
use super::live::LiveJob;
use super::{Master, sealing};
use crate::pillar::StandIn;
use crate::store::Checkpoint;
use crate::{ago_us, now_us};

const TICK: Duration = Duration::from_millis(50);
/// After this long without a master it may no longer be wanted, or be from a backup and have ended since.
const LONGEST_GAP: Duration = Duration::from_secs(15 * 60);
const SIGN_OF_LIFE: Duration = Duration::from_secs(60);
/// How long a stopped orchestration may take to end its commands and its jobs.
const WIND_UP: Duration = KILL_GRACE.saturating_add(Duration::from_secs(10));

/// The job that each running step has started, by the step's place in the graph.
type Children = Arc<Mutex<HashMap<usize, JobId>>>;

pub(super) async fn run(master: Arc<Master>, job: Arc<LiveJob>) {
    let mut history = loop {
        let job = job.clone();
        match master.read(move |store| History::read(store, &job)).await {
            Ok(history) => break history,
            Err(error) => tracing::debug!("an orchestration waits for its record: {error}"),
        }
        tokio::time::sleep(STORE_RETRY).await;
    };
    let arguments = sealing::unseal(&master.secret, &job.spec, history.sealed.take()).map(|real| real.arguments);
    let record = Record::new(master, job, history);
    let ending = match arguments {
        _ if record.history.driven_us.is_some_and(|driven_us| driven_us < ago_us(LONGEST_GAP)) => {
            interrupted(&record, &format!("that was more than {} ago", describe(LONGEST_GAP)))
        }
        Some(arguments) => conduct(&record, arguments).await,
        None => interrupted(&record, "its arguments cannot be decrypted"),
    };
    while record.store(None, Some(&ending)).await.is_err() {
        tokio::time::sleep(STORE_RETRY).await;
    }
}

/// `arguments` are for `state.sls`.
async fn conduct(record: &Arc<Record>, arguments: Arguments) -> Ending {
    let (Record { master, job, history, .. }, children) = (&**record, Children::default());
    let clock = {
        let job = job.clone();
        move || job.age()
    };
    let monitor = Monitor::new(clock, job.is_followed(), {
        let (record, children) = (record.clone(), children.clone());
        move |mut event| {
            if let Event::State(step) = &mut event {
                step.job = children.lock().remove(&(step.schedule.index as usize));
            }
            record.backlog.lock().push(event);
        }
    });
    let monitor = Arc::new(monitor.with_checkpoints(record.clone(), history.accounted, history.ended.len()));
    if history.events > 0 {
        tracing::info!("going on with the orchestration {}", job.spec.jid);
        monitor.emit(Event::Warning(format!("its master stopped, and {} went on with it", master.name)));
    }
    let conductor = Conductor::new(record.clone(), children);
    let (context, settings) = (context(master, conductor, &monitor), run_settings(&master.config()));
    context.job.secrets.add_from_call(&job.spec.function, &arguments);
    process::set_job_variable(&context, "BRINE_JOB", Some(job.spec.jid.as_str()));

    let (sender, mut outcome) = oneshot::channel();
    let (work, observed) = (context.clone(), monitor.clone());
    let failed = |error: brine_modules::Error| Ending::aborted(Status::Failed, error.to_string());
    let spawned = brine_run::spawn_with_stack(move || {
        let ending = catch_unwind(AssertUnwindSafe(|| perform(&work, &settings, &observed, arguments)));
        let _ = sender.send(ending.unwrap_or_else(|panic| failed(brine_run::panic_error(&*panic))));
    });

    let mut stopped: Option<(Status, String, Instant)> = None;
    let mut next_sign = Instant::now();
    let mut ending = loop {
        if let Ok(ending) = tokio::time::timeout(TICK, &mut outcome).await {
            break ending.unwrap_or_else(|_| spawned.err().map(failed).unwrap_or_default());
        }
        show_progress(master, job, &monitor).await;
        let sign = (Instant::now() >= next_sign).then(|| Checkpoint::Driven { at_us: now_us() });
        let is_signing = sign.is_some();
        let trouble = record.store(sign, None).await.err().map(|error| format!("the next step waits, because {error}"));
        if trouble.is_some() {
            tokio::time::sleep(STORE_RETRY).await;
        } else if is_signing {
            next_sign = Instant::now() + SIGN_OF_LIFE;
        }
        monitor.set_trouble(trouble);
        if stopped.as_ref().is_some_and(|(.., since)| since.elapsed() >= WIND_UP) {
            break Ending::default();
        }
        if let Some((status, reason)) = cause_to_stop(job).filter(|_| stopped.is_none()) {
            context.job.stop(&reason);
            stopped = Some((status, reason, Instant::now()));
        }
    };
    if let Some((status, reason)) = stopped
        .map(|(status, reason, _)| (status, reason))
        .or_else(|| cause_to_stop(job).filter(|_| ending.status != Status::Succeeded))
    {
        (ending.status, ending.error) = (status, Some(reason));
        kill_leftovers(record).await;
    } else if record.has_other_plan.load(Ordering::Relaxed) {
        ending = interrupted(record, "it now compiles to other steps");
    }
    show_progress(master, job, &monitor).await;
    ending.elapsed_us = monitor.close(ending.error.as_deref().unwrap_or("the orchestration ended"));
    monitor.redacted(ending)
}

fn open_steps(Record { master, job, .. }: &Record) -> impl Iterator<Item = Arc<LiveJob>> {
    master.dispatch.open_jobs().into_iter().filter(|step| step.spec.parent.as_ref() == Some(&job.spec.jid))
}

/// The jobs that no step could kill: an earlier owner started them, or the database was away.
async fn kill_leftovers(record: &Record) {
    for step in open_steps(record) {
        let minions: Vec<_> = {
            let state = step.state.lock();
            let spared = state.targets.iter().filter(|(_, target)| target.status.is_active());
            spared.map(|(minion, _)| minion.clone()).collect()
        };
        while !minions.is_empty() && record.master.dispatch.kill(&step, &minions, &record.job.spec.user).await.is_err()
        {
            tokio::time::sleep(STORE_RETRY).await;
        }
    }
}

fn interrupted(record: &Record, cause: &str) -> Ending {
    let mut reason = format!(
        "the master stopped during the orchestration, which cannot go on since {cause}. The steps shown had ended; \
         others may have begun, and none is run again"
    );
    for step in open_steps(record) {
        reason += &format!("\nIts job {} ({}) goes on", step.spec.jid, describe_call(&step.spec, 60));
    }
    Ending::aborted(Status::Interrupted, reason)
}

fn run_settings(config: &brine_config::MasterConfig) -> RunSettings {
    RunSettings { failhard: config.failhard.0, ..RunSettings::default() }
}

/// Its grains are still to be set.
fn context(master: &Master, conductor: Conductor, monitor: &Arc<Monitor>) -> Context {
    let (config, minion) = (master.config(), MinionId::master());
    let tree = master.files.tree(conductor.record.job.spec.snapshot);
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

async fn show_progress(master: &Master, job: &LiveJob, monitor: &Monitor) {
    monitor.set_follow(job.is_followed());
    if monitor.has_news() || monitor.has_output() {
        let (activity, output) = monitor.progress();
        master.hear_progress(job, &MinionId::master(), true, Some(activity), output).await;
    }
}
