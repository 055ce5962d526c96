//! Runs an orchestration's worker process to its end, and stores the ending.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_console::describe_call;
use brine_core::cluster::{Next, Worker};
use brine_core::dispatch::LiveJob;
use brine_core::process::{FromWorker, RenderSettings, Sender, WorkerProcess, encoded};
use brine_core::trees::content_folder;
use brine_master_api::Refusal;
use brine_proto::duration::{describe, micros};
use brine_proto::job::{Ending, Event, Status};
use brine_proto::{Arguments, MinionId};
use brine_store::tables::cluster::Lease;
use brine_store::tables::orchestrations::Checkpoint;
use tokio::time::Instant;

use super::coordinator::Coordinator;
use super::messages::{Assignment, Order, Report};
use super::parts::Parts;
use super::process::{GRACE_PERIOD, OrchestrationProcess};
use super::record::{History, Record, STORE_RETRY, cause_to_stop};

const TICK: Duration = Duration::from_millis(50);
/// An orchestration that had no master for this long may no longer be wanted, or may come from a restored backup.
const LONGEST_GAP: Duration = Duration::from_secs(15 * 60);
const SIGN_OF_LIFE_INTERVAL: Duration = Duration::from_secs(60);
/// A worker that is told to stop is killed after this long.
const KILL_AFTER: Duration = GRACE_PERIOD.saturating_add(Duration::from_secs(2));

pub(crate) struct Orchestration {
    parts: Arc<Parts>,
    job: Arc<LiveJob>,
    /// The ending, from when it is known until it is stored.
    ended: Option<(Arc<Record>, Ending)>,
}

impl Orchestration {
    pub(crate) fn new(parts: Arc<Parts>, job: Arc<LiveJob>) -> Self {
        Self { parts, job, ended: None }
    }

    async fn run(&self) -> Result<(Arc<Record>, Ending), Refusal> {
        let (Parts { database, sealer, .. }, job) = (&*self.parts, self.job.clone());
        // A burst of events must not start a process for each at once.
        let (is_limited, parts) = (job.spec.is_reaction() && job.spec.parent.is_none(), &self.parts);
        let _slot = tokio::select! {
            biased;
            slot = parts.reaction_slots.acquire(), if is_limited => slot.ok(),
            () = await_stop(&job), if is_limited => None,
            else => None,
        };
        let mut history = database.read(move |store| History::read(store, &job)).await?;
        let arguments = sealer.unseal(&self.job.spec, history.sealed.take()).map(|real| real.arguments);
        let record = Record::new(self.parts.clone(), self.job.clone(), history);
        let ending = match arguments {
            _ if record.history.driven_us.is_some_and(|at_us| database.clock().since(at_us) > LONGEST_GAP) => {
                cannot_resume(&record, &format!("that was more than {} ago", describe(LONGEST_GAP)))
            }
            _ if let Some((status, reason)) =
                cause_to_stop(&self.job).filter(|_| is_limited && record.history.events == 0) =>
            {
                Ending::aborted(status, reason)
            }
            Some(arguments) => run_process(&record, arguments).await,
            None => cannot_resume(&record, "its arguments cannot be decrypted"),
        };
        Ok((record, ending))
    }
}

impl Worker for Orchestration {
    fn lease(&self) -> Lease {
        Lease::job(&self.job.spec.jid)
    }

    fn describe(&self) -> String {
        format!("go on with the orchestration {}", self.job.spec.jid)
    }

    fn is_wanted(&self) -> bool {
        self.parts.dispatch.job(&self.job.spec.jid).is_some()
    }

    async fn step(&mut self) -> Result<Next, Refusal> {
        if let Some((record, ending)) = &self.ended {
            return Ok(record.store(None, Some(ending)).await.map(|()| Next::Done)?);
        }
        self.ended = Some(self.run().await?);
        Ok(Next::Step)
    }

    /// No step asks to idle.
    async fn idle(&mut self) {}
}

pub(super) async fn await_stop(job: &LiveJob) {
    while cause_to_stop(job).is_none() {
        tokio::time::sleep(TICK * 10).await;
    }
}

async fn run_process(record: &Arc<Record>, arguments: Arguments) -> Ending {
    let Record { parts, job, history, .. } = &**record;
    if history.events > 0 {
        tracing::info!("going on with the orchestration {}", job.spec.jid);
        record
            .backlog
            .lock()
            .push(Event::Warning(format!("its master stopped, and {} went on with it", parts.master_name)));
    }
    let config = parts.config.get();
    let assignment = Assignment {
        jid: job.spec.jid.clone(),
        runner: job.spec.function.strip_prefix(brine_proto::job::RUNNER_PREFIX).map(str::to_owned),
        arguments,
        settings: RenderSettings::of(&config),
        failhard: config.failhard.0,
        config_dir: config.folder.clone(),
        content: content_folder(&config),
        snapshot: job.spec.snapshot,
        age: job.age(),
        is_followed: job.is_followed(),
        accounted: history.accounted,
        steps_ended: history.ended.len(),
    };
    let worker = match WorkerProcess::start(assignment).await {
        Ok(worker) => worker,
        Err(cause) => return Ending::aborted(Status::Failed, cause),
    };
    // This runs in a task of its own, so that the worker is heard and can be killed while the store takes its time.
    tokio::spawn(keep_storing(record.clone(), worker.sender.clone()));
    let (sender, mut stopped) = (worker.sender.clone(), None);
    let outcome = tokio::select! {
        outcome = serve(Arc::new(Coordinator::new(record.clone())), worker) => outcome,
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
async fn serve(
    coordinator: Arc<Coordinator>,
    mut worker: WorkerProcess<OrchestrationProcess>,
) -> Result<Ending, String> {
    let Record { parts, job, backlog, .. } = &*coordinator.record;
    loop {
        let (message, sender, own) = (worker.receive().await?, worker.sender.clone(), coordinator.clone());
        match message {
            FromWorker::Report(Report::Ended(ending)) => return Ok(ending),
            FromWorker::Report(Report::Progress(activity, output)) => {
                parts.reports.progress(job, &MinionId::master(), true, Some(activity), output).await;
            }
            FromWorker::Report(Report::Event(mut event)) => {
                if let Event::State(step) = &mut event {
                    step.job = coordinator.children.lock().remove(&step.schedule.index);
                }
                backlog.lock().push(event);
            }
            FromWorker::Question(number, question) => {
                tokio::spawn(async move {
                    let answer = own.answer(question).await.map_err(|refusal| refusal.worded(own.parts.word_hint));
                    sender.answer(number, answer).await;
                });
            }
            FromWorker::Fetch(number, wanted) => {
                tokio::spawn(async move {
                    let brought = own.through_outages(|| own.record.parts.trees.bring_content(wanted.clone())).await;
                    sender.answer(number, brought.map(encoded)).await;
                });
            }
        }
    }
}

/// Tells the worker when to stop, and notes why. It returns once the worker is to be killed.
async fn supervise(job: &LiveJob, worker: &Sender<OrchestrationProcess>, stopped: &mut Option<(Status, String)>) {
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
async fn keep_storing(record: Arc<Record>, worker: Sender<OrchestrationProcess>) {
    let (mut next_sign, mut was_followed, mut last_trouble) = (Instant::now(), None, None);
    while !record.is_over.load(Ordering::Relaxed) {
        let is_followed = record.job.is_followed();
        if was_followed.replace(is_followed) != Some(is_followed) {
            worker.order(Order::Follow(is_followed)).await;
        }
        let sign =
            (Instant::now() >= next_sign).then(|| Checkpoint::Driven { at_us: record.parts.database.clock().now_us() });
        let is_signing = sign.is_some();
        let trouble = record.store(sign, None).await.err().map(|error| format!("the next step waits, because {error}"));
        if is_signing && trouble.is_none() {
            next_sign = Instant::now() + SIGN_OF_LIFE_INTERVAL;
        }
        if trouble != last_trouble {
            worker.order(Order::Trouble(trouble.clone())).await;
        }
        tokio::time::sleep(if trouble.is_some() { STORE_RETRY } else { TICK }).await;
        last_trouble = trouble;
    }
}

fn open_steps(Record { parts, job, .. }: &Record) -> impl Iterator<Item = Arc<LiveJob>> {
    parts.dispatch.open_jobs().into_iter().filter(|step| step.spec.parent.as_ref() == Some(&job.spec.jid))
}

/// Kills the jobs that no step could kill, because an earlier master started them or the database was unreachable.
async fn kill_leftovers(record: &Record) {
    for step in open_steps(record) {
        let minions = step.active_minions();
        while !minions.is_empty() && record.parts.dispatch.kill(&step, &minions, &record.job.spec.user).await.is_err() {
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
