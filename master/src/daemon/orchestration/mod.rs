//! Drives an orchestration, which is stored as a job whose one minion is the master itself.
//!
//! It runs in a [worker process](crate::orchestration) of the daemon, so it outlives the command line and can be
//! killed. If the daemon stops, whichever master takes it up compiles it again and goes on from its [`record`].

mod conductor;
mod debts;
mod record;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use brine_console::describe_call;
use brine_proto::duration::{describe, micros};
use brine_proto::job::{Ending, Event, Status};
use brine_proto::{Arguments, MinionId};

use self::conductor::Conductor;
use self::record::{History, Record, STORE_RETRY};
use super::live::LiveJob;
use super::workers::{Sender, Worker, encoded};
use super::{Master, files, sealing};
use crate::orchestration::messages::{Assignment, Order, Report};
use crate::orchestration::{OrchestrationWorker, WIND_UP};
use crate::stand_in::Settings;
use crate::store::Checkpoint;
use crate::worker::FromWorker;
use crate::{ago_us, now_us};

const TICK: Duration = Duration::from_millis(50);
/// After this long without a master it may no longer be wanted, or be from a backup and have ended since.
const LONGEST_GAP: Duration = Duration::from_secs(15 * 60);
const SIGN_OF_LIFE: Duration = Duration::from_secs(60);
/// A worker that is told to stop is killed after this long.
const KILL_AFTER: Duration = WIND_UP.saturating_add(Duration::from_secs(2));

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
            cannot_resume(&record, &format!("that was more than {} ago", describe(LONGEST_GAP)))
        }
        Some(arguments) => conduct(&record, arguments).await,
        None => cannot_resume(&record, "its arguments cannot be decrypted"),
    };
    while record.store(None, Some(&ending)).await.is_err() {
        tokio::time::sleep(STORE_RETRY).await;
    }
}

/// `arguments` are for `state.sls`.
async fn conduct(record: &Arc<Record>, arguments: Arguments) -> Ending {
    let Record { master, job, history, .. } = &**record;
    if history.events > 0 {
        tracing::info!("going on with the orchestration {}", job.spec.jid);
        record.backlog.lock().push(Event::Warning(format!("its master stopped, and {} went on with it", master.name)));
    }
    let config = master.config();
    let assignment = Assignment {
        jid: job.spec.jid.clone(),
        arguments,
        settings: Settings::of(&config),
        failhard: config.failhard.0,
        config_dir: config.folder.clone(),
        content: files::content_folder(&config),
        snapshot: job.spec.snapshot,
        age: job.age(),
        is_followed: job.is_followed(),
        accounted: history.accounted,
        steps_ended: history.ended.len(),
    };
    let worker = match Worker::start(assignment).await {
        Ok(worker) => worker,
        Err(cause) => return Ending::aborted(Status::Failed, cause),
    };
    // In a task of its own, so that the worker is heard and can be killed while the store takes its time.
    tokio::spawn(keep_storing(record.clone(), worker.sender.clone()));
    let (sender, mut stopped) = (worker.sender.clone(), None);
    let outcome = tokio::select! {
        outcome = serve(Arc::new(Conductor::new(record.clone())), worker) => outcome,
        () = supervise(job, &sender, &mut stopped) => Err("its worker process was killed".to_owned()),
    };
    record.is_over.store(true, Ordering::Relaxed);

    let mut ending =
        outcome.unwrap_or_else(|cause| interrupted(record, &format!("the orchestration cannot go on, since {cause}")));
    if let Some((status, reason)) =
        stopped.or_else(|| cause_to_stop(job).filter(|_| ending.status != Status::Succeeded))
    {
        (ending.status, ending.error) = (status, Some(reason));
        kill_leftovers(record).await;
    } else if record.has_other_plan.load(Ordering::Relaxed) {
        ending = cannot_resume(record, "it now compiles to other steps");
    }
    ending
}

/// Takes the worker's reports and answers its questions, until it ends. The error says how it died.
async fn serve(conductor: Arc<Conductor>, mut worker: Worker<OrchestrationWorker>) -> Result<Ending, String> {
    let Record { master, job, backlog, .. } = &*conductor.record;
    loop {
        let (message, sender, own) = (worker.receive().await?, worker.sender.clone(), conductor.clone());
        match message {
            FromWorker::Report(Report::Ended(ending)) => return Ok(ending),
            FromWorker::Report(Report::Progress(activity, output)) => {
                master.hear_progress(job, &MinionId::master(), true, Some(activity), output).await;
            }
            FromWorker::Report(Report::Event(mut event)) => {
                if let Event::State(step) = &mut event {
                    step.job = conductor.children.lock().remove(&step.schedule.index);
                }
                backlog.lock().push(event);
            }
            FromWorker::Question(number, question) => {
                tokio::spawn(async move { sender.answer(number, own.answer(question).await).await });
            }
            FromWorker::Fetch(number, wanted) => {
                tokio::spawn(async move {
                    let brought = own.patiently(|| own.record.master.bring_content(wanted.clone())).await;
                    sender.answer(number, brought.map(encoded)).await;
                });
            }
        }
    }
}

/// Tells the worker when to stop, and notes why. It returns once the worker is to be killed.
async fn supervise(job: &LiveJob, worker: &Sender<OrchestrationWorker>, stopped: &mut Option<(Status, String)>) {
    let reason = loop {
        if let Some(cause) = cause_to_stop(job) {
            break stopped.insert(cause).1.clone();
        }
        tokio::time::sleep(TICK).await;
    };
    let order = async {
        worker.order(Order::Stop(reason)).await;
        std::future::pending::<()>().await;
    };
    let _ = tokio::time::timeout(KILL_AFTER, order).await;
}

/// Stores the worker's events as they come, and tells it what it needs to show.
async fn keep_storing(record: Arc<Record>, worker: Sender<OrchestrationWorker>) {
    let (mut next_sign, mut was_followed, mut last_trouble) = (Instant::now(), None, None);
    while !record.is_over.load(Ordering::Relaxed) {
        let is_followed = record.job.is_followed();
        if was_followed.replace(is_followed) != Some(is_followed) {
            worker.order(Order::Follow(is_followed)).await;
        }
        let sign = (Instant::now() >= next_sign).then(|| Checkpoint::Driven { at_us: now_us() });
        let is_signing = sign.is_some();
        let trouble = record.store(sign, None).await.err().map(|error| format!("the next step waits, because {error}"));
        if is_signing && trouble.is_none() {
            next_sign = Instant::now() + SIGN_OF_LIFE;
        }
        if trouble != last_trouble {
            worker.order(Order::Trouble(trouble.clone())).await;
        }
        tokio::time::sleep(if trouble.is_some() { STORE_RETRY } else { TICK }).await;
        last_trouble = trouble;
    }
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

fn cannot_resume(record: &Record, cause: &str) -> Ending {
    interrupted(record, &format!("the master stopped during the orchestration, which cannot go on since {cause}"))
}

fn interrupted(record: &Record, cause: &str) -> Ending {
    let mut reason = format!("{cause}. The steps shown had ended; others may have begun, and none is run again");
    for step in open_steps(record) {
        reason += &format!("\nIts job {} ({}) goes on", step.spec.jid, describe_call(&step.spec, 60));
    }
    Ending { elapsed_us: micros(record.job.age()), ..Ending::aborted(Status::Interrupted, reason) }
}

fn cause_to_stop(job: &LiveJob) -> Option<(Status, String)> {
    if job.state.lock().targets.values().any(|target| target.kill_requested) {
        return Some((Status::Killed, "an operator killed the orchestration".to_owned()));
    }
    let limit_us = job.spec.time_limit_us.filter(|&limit_us| limit_us > 0 && micros(job.age()) >= limit_us)?;
    let limit = describe(Duration::from_micros(limit_us));
    Some((Status::TimedOut, format!("the orchestration reached its time limit of {limit}")))
}
