//! The jobs that the daemon starts by itself. The master records each as it does a `minion call`: at once if it can, and
//! otherwise from the job's journal, later.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::job::{Cause, REPAIR};
use brine_proto::text::one_line;
use brine_proto::wire::{Call, JobOrder, PROTOCOL_WITH_UPLOADS, Recording, Reply, Request, TreeSettings};
use brine_proto::{Arguments, Digest, JobId};
use brine_transport::blocking;
use tokio::sync::oneshot;

use super::jobs::{self, Start};
use super::launch::{self, Journal};
use super::state::Daemon;
use crate::call::without_secrets;
use crate::clock::Moment;
use crate::drift::Task;
use crate::registry::REGISTRY;
use crate::uplink::ask;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The most journals that may wait for the master. Beyond that, the oldest is dropped.
const MAX_WAITING: usize = 2000;

pub(super) struct OwnJob {
    pub(super) function: String,
    pub(super) arguments: Arguments,
    /// `None` for a job that the master is not to hear of.
    pub(super) cause: Option<Cause>,
    /// What a job that works on the baseline is to do, and the tree of that baseline.
    pub(super) drift: Option<(Task, Digest, TreeSettings)>,
}

/// What the master has said about a job, or would have.
struct Opening {
    recording: Option<Recording>,
    snapshot: Option<Digest>,
    tree: TreeSettings,
}

impl OwnJob {
    /// The arguments may come from the pillar, so the master's record does not have them.
    fn claim(&self) -> Option<Call> {
        let user = match self.cause.as_ref()? {
            Cause::Schedule { .. } => "schedule",
            Cause::Drift { .. } => "drift",
            Cause::Startup | Cause::Event { .. } => "startup_states",
        };
        let (function, arguments, user, cause) =
            (self.function.clone(), self.arguments.clone(), user.to_owned(), self.cause.clone());
        let call = Call {
            id: crate::request_id(),
            function,
            arguments,
            user,
            time_limit_us: None,
            has_ended: false,
            cause,
            parent: None,
        };
        Some(Call { has_ended: false, ..without_secrets(call) })
    }

    /// A run of the tree's states waits for the master. Any other job runs without it, on the tree that it last gave.
    async fn open(&self, daemon: &Daemon, claim: Option<&Call>) -> Result<Opening, String> {
        let needs_master = self.function.starts_with("state.") && self.drift.is_none();
        let needs_tree = self.drift.is_none() && REGISTRY.function(&self.function).is_none();
        let without_master = || {
            let (snapshot, tree) = daemon.jobs.last_tree.lock().clone();
            Opening { recording: claim.map(|_| Recording::Later(String::new())), snapshot, tree }
        };
        loop {
            let link = if needs_master { Some(daemon.uplink.connected().await) } else { daemon.uplink.current() };
            let Some(link) = link else { return Ok(without_master()) };
            let request = match claim.filter(|_| link.protocol >= PROTOCOL_WITH_UPLOADS) {
                Some(call) => Request::Call(Box::new(call.clone())),
                None if needs_tree => Request::Snapshot,
                None => return Ok(without_master()),
            };
            let opening = match tokio::time::timeout(ANSWER_TIMEOUT, ask(&link.connection, &request)).await {
                Ok(Ok(Reply::Called { recording, snapshot, tree, .. })) => {
                    Opening { recording: Some(recording), snapshot, tree }
                }
                Ok(Ok(Reply::Snapshot { snapshot, tree })) => {
                    Opening { recording: None, snapshot: Some(snapshot), tree }
                }
                Ok(Ok(Reply::Failed(cause))) => return Err(cause),
                _ if needs_master => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    continue;
                }
                _ => return Ok(without_master()),
            };
            let mut last = daemon.jobs.last_tree.lock();
            *last = (opening.snapshot.or(last.0), opening.tree.clone());
            return Ok(opening);
        }
    }

    /// Returns once the job's work is done, whether or not the master has its result.
    pub(super) async fn run(self, daemon: &Arc<Daemon>) {
        let what = self.cause.as_ref().map_or(self.function.clone(), |cause| format!("{} for {cause}", self.function));
        if let Err(cause) = Box::pin(self.try_run(daemon)).await {
            tracing::warn!("{what} was not started: {}", one_line(&cause, 500));
        }
        daemon.worked.notify_one();
    }

    async fn try_run(self, daemon: &Arc<Daemon>) -> Result<(), String> {
        let claim = self.claim();
        let Opening { recording, mut snapshot, mut tree } = self.open(daemon, claim.as_ref()).await?;
        let drift = self.drift.map(|(task, its_snapshot, its_tree)| {
            (snapshot, tree) = (Some(its_snapshot), its_tree);
            task
        });
        let order = |jid| JobOrder {
            jid,
            function: self.function.clone(),
            arguments: if self.function == REPAIR { Arguments::default() } else { self.arguments.clone() },
            snapshot,
            time_limit_us: matches!(drift, Some(Task::Check { .. } | Task::Recompile(_)))
                .then_some(CHECK_TIME_LIMIT_US),
            tree: tree.clone(),
            follow: false,
            secrets: daemon.definitions.secrets(),
            is_reaction: false,
        };
        let journal = match (recording, claim) {
            (Some(Recording::Job(jid)), _) => {
                let (has_ended, ended) = oneshot::channel();
                jobs::take(
                    daemon,
                    jid.clone(),
                    false,
                    Some(Start { order: Box::new(order(jid)), drift, has_ended: Some(has_ended) }),
                );
                let _ = ended.await;
                return Ok(());
            }
            (Some(Recording::Later(_)), Some(call)) => Journal::Call(Some(Box::new(Call { has_ended: true, ..call }))),
            (Some(Recording::Never(cause)), _) => return Err(cause),
            _ if drift.is_some() => Journal::None,
            _ => Journal::Call(None),
        };
        let (order, is_kept) =
            (order(JobId::after(None, jiff::Timestamp::now())), matches!(journal, Journal::Call(Some(_))));
        let (name, own) = (order.jid.clone(), daemon.clone());
        daemon.jobs.not_to_report.lock().extend((!is_kept).then(|| name.clone()));
        let launched = blocking(move || {
            own.check_data_dir()?;
            if let Some(oldest) = Some(own.journals.calls()).filter(|calls| is_kept && calls.len() >= MAX_WAITING) {
                tracing::warn!("the master will not hear of the oldest of {MAX_WAITING} jobs that wait for it");
                oldest.iter().min().inspect(|oldest| drop(std::fs::remove_file(own.journals.call_path(oldest))));
            }
            launch::launch(&own, &order, Moment::now(), &journal, drift.as_ref()).map_err(|error| error.to_string())
        });
        let launched = match launched.await {
            Ok(worker) => {
                worker.await_exit().await;
                Ok(())
            }
            Err(cause) => Err(cause),
        };
        if !is_kept {
            let _ = std::fs::remove_file(daemon.journals.call_path(&name));
            daemon.jobs.not_to_report.lock().remove(&name);
        }
        launched
    }
}

/// A check may be waiting for the master, and holds up all others.
const CHECK_TIME_LIMIT_US: u64 = 120_000_000;
