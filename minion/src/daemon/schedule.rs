//! Starts the jobs of the minion's own schedule when they are due, and what it runs at its start.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use brine_builtin::schedule::{Entry, Kind};
use brine_proto::Arguments;
use brine_proto::job::Cause;
use brine_proto::wire::Sharing;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::definitions::report_invalid;
use super::own_jobs::OwnJob;
use super::state::Daemon;

/// The clock may be set at any time, so it is read this often.
const LOOK_INTERVAL: Duration = Duration::from_secs(30);

/// Tells the master of the start, and runs `startup_states`.
pub(super) async fn start_up(daemon: Arc<Daemon>) {
    daemon.share(Sharing::Started).await;
    let config = &daemon.configured().config;
    let arguments = match config.startup_states.as_str() {
        _ if brine_api::standby::is_on(&config.data_dir) => return,
        "highstate" => Arguments::default(),
        "sls" => Arguments::positional([config.sls_list.0.join(",")]),
        _ => return,
    };
    sleep(config.startup_splay.map_or(Duration::ZERO, |splay| splay.0.mul_f64(fastrand::f64()))).await;
    OwnJob { function: "state.apply".to_owned(), arguments, cause: Some(Cause::Startup), drift: None }
        .run(&daemon)
        .await;
}

/// Keeps one task for each enabled job. A job whose definition is unchanged keeps its task, and so its rhythm.
pub(super) async fn follow(daemon: Arc<Daemon>) {
    let mut definitions = daemon.definitions.schedule.subscribe();
    let mut tasks: HashMap<String, (String, Option<JoinHandle<()>>)> = HashMap::new();
    loop {
        let (all, mut earlier) = (definitions.borrow_and_update().clone(), std::mem::take(&mut tasks));
        for (name, _) in all.enabled() {
            let entry = all.entry(name);
            let (meaning, old) = (format!("{entry:?}"), earlier.remove(name));
            let is_new = old.is_none();
            let task = match (old, entry) {
                (Some((same, task)), _) if same == meaning => task,
                (old, entry) => {
                    old.and_then(|(_, task)| task).inspect(JoinHandle::abort);
                    let entry =
                        entry.inspect_err(|error| report_invalid(&daemon, Kind::Schedule, name, &error.to_string()));
                    entry.ok().map(|entry| tokio::spawn(keep_starting(daemon.clone(), entry, is_new)))
                }
            };
            tasks.insert(name.to_owned(), (meaning, task));
        }
        earlier.into_values().filter_map(|(_, task)| task).for_each(|task| task.abort());
        drop(all);
        if definitions.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_starting(daemon: Arc<Daemon>, entry: Entry, is_new: bool) {
    let (delay, began) = (entry.delay(daemon.configured().settings.id.as_str()), Instant::now());
    let start_if_allowed = || {
        if entry.may_run(Timestamp::now().to_zoned_datetime(TimeZone::system()).datetime()) {
            start(&daemon, &entry).unwrap_or_else(|cause| tracing::info!("{cause}"));
        }
    };
    if entry.runs_on_start && is_new {
        sleep(delay).await;
        start_if_allowed();
    }
    if let Some(interval) = entry.interval() {
        let mut next = began + delay + interval;
        loop {
            sleep_until(next).await;
            start_if_allowed();
            next = (next + interval).max(Instant::now() + interval / 2);
        }
    }
    // This is the clock as it is seen from behind the host's delay.
    let delayed_now = || Timestamp::now().checked_sub(delay).unwrap_or_default();
    let mut last = None;
    loop {
        // A time that has been run does not come again if the clock goes back.
        let after = last.map_or(delayed_now(), |last: Timestamp| last.max(delayed_now()));
        let Some(next) = entry.next_time(&after.to_zoned_datetime(TimeZone::system())) else { return };
        let left = |now: Timestamp| Duration::try_from(next.duration_since(now)).unwrap_or_default();
        sleep(left(delayed_now()).min(LOOK_INTERVAL) + Duration::from_millis(1)).await;
        if left(delayed_now()).is_zero() {
            last = Some(next);
            start_if_allowed();
        }
    }
}

fn start(daemon: &Arc<Daemon>, entry: &Entry) -> Result<(), String> {
    let name = entry.name.clone();
    // Each run holds a clone, so the count of references is that of the runs.
    let run = daemon.jobs.scheduled.lock().entry(name.clone()).or_default().clone();
    if Arc::strong_count(&run) - 2 >= entry.max_running {
        return Err(format!("the scheduled job `{name}` is not started, since it has not ended the last time"));
    }
    let cause = entry.is_recorded.then(|| Cause::Schedule { name, due_us: Timestamp::now().as_microsecond() });
    let (job, daemon) = (
        OwnJob { function: entry.function.clone(), arguments: entry.arguments.clone(), cause, drift: None },
        daemon.clone(),
    );
    tokio::spawn(async move {
        job.run(&daemon).await;
        drop(run);
    });
    Ok(())
}

pub(super) fn run_now(daemon: &Arc<Daemon>, name: &str) -> Result<(), String> {
    let entry = daemon.definitions.schedule.borrow().entry(name);
    start(
        daemon,
        &entry.map_err(|error| format!("{error}\nhint: if it is new in the pillar, run `saltutil.refresh_pillar`"))?,
    )
}
