//! Obeys the master's orders. Each job has one task, from its order until the master has confirmed its ending.

use std::sync::Arc;

use brine_proto::JobId;
use brine_proto::duration::micros;
use brine_proto::job::{Ending, Status};
use brine_proto::wire::{JobOrder, Order, Report, Request};
use brine_transport::blocking;
use tokio::sync::{oneshot, watch};

use super::launch::{Journal, await_end, launch};
use super::report;
use super::state::Daemon;
use crate::clock::Moment;
use crate::drift::Task;

/// The most jobs that may be running, queued, or waiting for the master's confirmation.
const MAX_JOBS: usize = 256;
const REFUSALS_REMEMBERED: usize = 1024;

/// A job that is to be started, unless its journal shows that it has been.
pub(super) struct Start {
    pub(super) order: Box<JobOrder>,
    pub(super) drift: Option<Task>,
    /// This is dropped when the job's work is done.
    pub(super) has_ended: Option<oneshot::Sender<()>>,
}

/// Resumes the jobs that an earlier daemon left, whether or not their workers still run.
pub(super) fn resume(daemon: &Arc<Daemon>) {
    for jid in daemon.journals.active() {
        handle_order(daemon, Order::Collect { jid });
    }
}

pub(super) fn handle_order(daemon: &Arc<Daemon>, order: Order) {
    match order {
        Order::Run(order) => {
            take(daemon, order.jid.clone(), false, Some(Start { order, drift: None, has_ended: None }))
        }
        Order::Collect { jid } => take(daemon, jid, false, None),
        Order::Kill { jid } => take(daemon, jid, true, None),
        Order::Upkeep(_) => {}
    }
}

pub(super) fn take(daemon: &Arc<Daemon>, jid: JobId, kill: bool, start: Option<Start>) {
    let received = Moment::now();
    daemon.retention.tick();
    let mut tracked = daemon.jobs.tracked.lock();
    if let Some(killed) = tracked.get(&jid) {
        killed.send_if_modified(|killed| kill && !std::mem::replace(killed, true));
        return;
    }
    let (sender, killed) = watch::channel(kill);
    tracked.insert(jid.clone(), sender);
    // The reactions that wait have a limit of their own.
    let is_reaction = start.as_ref().is_some_and(|start| start.order.is_reaction);
    let (daemon, crowded) =
        (daemon.clone(), !is_reaction && tracked.len().saturating_sub(daemon.jobs.reactions.waiting()) > MAX_JOBS);
    tokio::spawn(async move {
        if let Some(ending) = run_and_report(&daemon, &jid, start, received, killed, crowded).await {
            let report = |age_us| Report {
                jid: jid.clone(),
                first: 0,
                events: Vec::new(),
                ending: Some(ending.clone()),
                age_us,
            };
            daemon.uplink.ask_until_answered(|| Request::Report(report(Some(micros(received.elapsed()))))).await;
        }
        daemon.jobs.tracked.lock().remove(&jid);
        daemon.worked.notify_one();
    });
}

/// Starts the job if it is new and reports from its journal, or returns why it was not started.
async fn run_and_report(
    daemon: &Arc<Daemon>,
    jid: &JobId,
    mut start: Option<Start>,
    received: Moment,
    mut killed: watch::Receiver<bool>,
    crowded: bool,
) -> Option<Ending> {
    let (mut refusal, mut _slot) = (crowded.then(|| format!("the minion already has {MAX_JOBS} jobs")), None);
    if let Some(Start { order, .. }) = start.as_ref().filter(|start| start.order.is_reaction) {
        match daemon.jobs.reactions.enter(order, &mut killed).await {
            Ok(slot) => _slot = slot,
            Err(cause) => refusal = Some(cause),
        }
    }
    let has_ended = start.as_mut().and_then(|start| start.has_ended.take());
    let turn = daemon.jobs.intake.lock().await;
    if let Some((_, ending)) = daemon.jobs.refused.lock().iter().find(|(refused, _)| refused == jid) {
        return Some(ending.clone());
    }
    let is_killed = *killed.borrow();
    let (started, own, own_jid) = (daemon.clone(), start.filter(|_| !is_killed), jid.clone());
    let found = blocking(move || match (started.check_data_dir().map(|()| started.journals.find(&own_jid)), own) {
        (Err(cause), Some(_)) => Err(not_started(&cause)),
        (Err(cause), None) => Err((Status::Interrupted, cause)),
        (Ok(Some(journal)), _) => Ok((journal, None)),
        (Ok(None), None) if is_killed => Err((Status::Killed, "killed before it started".to_owned())),
        (Ok(None), None) => {
            Err((Status::Expired, "the job did not reach this minion in time, and has not run".to_owned()))
        }
        (Ok(None), Some(_)) if let Some(cause) = &refusal => Err(not_started(cause)),
        (Ok(None), Some(Start { order, drift, .. })) => {
            match launch(&started, &order, received, &Journal::Job, drift.as_ref()) {
                Ok(worker) => Ok((started.journals.path(&own_jid), Some(worker))),
                Err(error) => Err(not_started(&format!(
                    "cannot journal it in {}: {error}",
                    started.configured().config.data_dir.display()
                ))),
            }
        }
    });
    match found.await {
        Ok((journal, worker)) => {
            drop(turn);
            if let Some((has_ended, socket)) =
                has_ended.zip(worker.as_ref().and_then(|worker| worker.socket.try_clone().ok()))
            {
                tokio::spawn(async move {
                    await_end(socket).await;
                    drop(has_ended);
                });
            }
            report::forward(daemon, jid, &journal, worker, killed).await
        }
        Err((status, cause)) => {
            tracing::warn!("job {jid}: {cause}");
            let ending = Ending::aborted(status, cause);
            let mut refused = daemon.jobs.refused.lock();
            refused.truncate(REFUSALS_REMEMBERED - 1);
            refused.push_front((jid.clone(), ending.clone()));
            Some(ending)
        }
    }
}

fn not_started(cause: &str) -> (Status, String) {
    (Status::Failed, format!("the job was not started: {cause}"))
}
