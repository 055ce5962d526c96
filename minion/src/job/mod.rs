//! Runs one job in this process, for a worker or for `minion call`, and makes sure that it ends.

mod drift;
mod execution;
mod grains;
mod master;
mod services;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use brine_host::process::KILL_GRACE;
use brine_proto::duration::{describe, micros};
use brine_proto::job::{Ending, Status};
use brine_proto::{Arguments, JobId, Map};
use brine_run::Reporter;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use crate::queue::Ticket;
use crate::settings::Settings;

pub(crate) use brine_run::Monitor;

pub(crate) use self::execution::parent_job;
pub(crate) use self::master::{DaemonGone, Dial, WaitLimit, ask_once};
pub(crate) use self::services::{Source, cache};

/// How the daemon tells a worker that an operator has killed its job.
pub(crate) const KILL_SIGNAL: rustix::process::Signal = rustix::process::Signal::USR1;
/// How long a stopped job may take to finish before its thread is abandoned.
pub(crate) const STOP_TIMEOUT: Duration = KILL_GRACE.saturating_add(Duration::from_secs(3));
const TICK: Duration = Duration::from_millis(50);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) jid: JobId,
    pub(crate) function: String,
    pub(crate) arguments: Arguments,
    /// The secrets among the arguments that the master knows of.
    pub(crate) secrets: Vec<serde_bytes::ByteBuf>,
    pub(crate) settings: Settings,
    /// The detected grains and the warnings about them, where they are known already.
    pub(crate) detected: Option<(Map, Vec<String>)>,
    pub(crate) time_limit: Option<Duration>,
    /// A state run's place in the queue.
    pub(crate) ticket: Option<Ticket>,
    /// The job whose command started this one.
    pub(crate) parent_job: Option<String>,
    /// Whether the return keeps its secrets. Set it only for a return that is neither journalled nor sent unchanged.
    #[serde(skip)]
    pub(crate) reveals: bool,
    /// Whether a daemon reports the job, and so can reboot the host before it does.
    #[serde(default)]
    pub(crate) can_reboot: bool,
    /// How long `minion call -t` waits for its turn.
    #[serde(skip)]
    pub(crate) queue_timeout: Option<Duration>,
    /// What the job does in place of calling its function.
    #[serde(default)]
    pub(crate) drift: Option<crate::drift::Task>,
    #[serde(default)]
    pub(crate) is_reaction: bool,
}

/// The last signal that asked this process to end, or 0.
#[derive(Clone)]
pub(crate) struct Signals(Arc<AtomicUsize>);

impl Signals {
    pub(crate) fn catch() -> Self {
        let caught = Arc::new(AtomicUsize::new(0));
        for signal in [SIGUSR1, SIGTERM, SIGINT, SIGHUP] {
            // Without a handler the signal ends the process, and the launchers end its commands.
            let _ = signal_hook::flag::register_usize(signal, caught.clone(), signal as usize);
        }
        Self(caught)
    }

    /// Stops the job as if the daemon had passed on a kill.
    pub(crate) fn kill(&self) {
        self.0.store(SIGUSR1 as usize, Ordering::Relaxed);
    }

    pub(crate) fn cause(&self) -> Option<(Status, String)> {
        match self.0.load(Ordering::Relaxed) as i32 {
            0 => None,
            SIGUSR1 => Some((Status::Killed, "an operator killed the job".to_owned())),
            signal => {
                let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
                Some((Status::Interrupted, format!("the job's process received {name}")))
            }
        }
    }
}

/// A context for work that is no job, and that may last as long as the daemon.
pub(crate) fn standing_context(settings: &Settings, source: Source, detected: &Map) -> brine_api::Context {
    let began = Instant::now();
    let log = |event| {
        if let brine_proto::job::Event::Warning(warning) = event {
            tracing::warn!("{warning}")
        }
    };
    let context =
        services::context(settings, source, &Arc::new(Monitor::new(move || began.elapsed(), false, log)), None);
    let detected = brine_builtin::grains::Collected { grains: detected.clone(), warnings: Vec::new() };
    grains::assemble(&context, &detected, &settings.grain_sources(), false);
    context
}

/// Runs the job on a thread of its own, while this one watches for signals and the time limit, and calls `tick`.
/// A thread that is blocked on the host may be left behind, so the process should end soon after.
pub(crate) fn run(
    assignment: Assignment,
    source: Source,
    monitor: &Arc<Monitor>,
    signals: &Signals,
    mut tick: impl FnMut(),
) -> Ending {
    let reboot: Option<Arc<OnceLock<Duration>>> = assignment.can_reboot.then(Arc::default);
    let snapshot = if let Source::Master { snapshot, .. } = &source { *snapshot } else { None };
    let context = services::context(&assignment.settings, source, monitor, reboot.clone());
    let (job, reveals) = (context.job.clone(), assignment.reveals);
    assignment.secrets.iter().for_each(|secret| job.secrets.add(secret));
    job.note_secret_arguments(&assignment.function, &assignment.arguments);
    let time_limit = assignment.time_limit.or(assignment.settings.time_limit).filter(|limit| !limit.is_zero());
    let (sender, outcome) = mpsc::channel();
    let (on_failure, observed) = (sender.clone(), monitor.clone());
    let failed = |error: brine_api::Error| Ending::aborted(Status::Failed, error.to_string());
    let spawned = brine_run::spawn_with_stack(move || {
        let executed = catch_unwind(AssertUnwindSafe(|| execution::execute(assignment, snapshot, &context, &observed)));
        let _ = sender.send(executed.unwrap_or_else(|panic| failed(brine_run::panic_error(&*panic))));
    });
    if let Err(error) = spawned {
        let _ = on_failure.send(failed(error));
    }

    let mut stopped: Option<(Status, String, Instant)> = None;
    let mut ending = loop {
        if let Ok(ending) = outcome.recv_timeout(TICK) {
            break ending;
        }
        tick();
        let overdue = time_limit.filter(|&limit| monitor.now() >= limit);
        let overdue =
            overdue.map(|limit| (Status::TimedOut, format!("the job reached its time limit of {}", describe(limit))));
        match (&stopped, signals.cause().or(overdue)) {
            (Some((.., since)), _) if since.elapsed() >= STOP_TIMEOUT => break Ending::default(),
            (None, Some((status, reason))) => {
                job.stop(&reason);
                stopped = Some((status, reason, Instant::now()));
            }
            _ => {}
        }
    };
    ending.reboot_limit_us = reboot.filter(|_| stopped.is_none()).and_then(|limit| limit.get().copied().map(micros));
    if let Some((status, reason, _)) = stopped {
        let only_the_reason =
            |value: &brine_proto::Value| matches!(value.one_or_many(), [only] if only.as_str() == Some(&reason));
        ending = Ending {
            status,
            value: ending.value.filter(|value| !only_the_reason(value)),
            error: Some(reason),
            ..ending
        };
    }
    ending.elapsed_us = monitor.close(ending.error.as_deref().unwrap_or("the job ended"));
    if reveals { ending } else { monitor.redacted(ending) }
}
