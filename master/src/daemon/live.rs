//! A job that some minion may still run or report on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_profile::Pace;
use brine_proto::MinionId;
use brine_proto::job::{Activity, JobSpec, Status};
use brine_proto::wire::OutputLines;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use crate::control::Progress;
use crate::now_us;
use crate::store::OpenTarget;

const STRAGGLERS_SHOWN: usize = 10;
/// Pieces of command output that a slow watcher may fall behind by.
const OUTPUT_BACKLOG: usize = 256;

pub(super) struct LiveJob {
    pub(super) spec: JobSpec,
    /// The order to run it, encoded once for all minions. `None` if it can no longer be sent.
    pub(super) order: Option<Arc<[u8]>>,
    /// How many minions it was open for at first.
    pub(super) breadth: usize,
    /// Its age at a moment of this process's monotonic clock.
    age_at: (Duration, Instant),
    pub(super) state: Mutex<LiveState>,
    pub(super) changed: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct LiveState {
    pub(super) targets: HashMap<MinionId, LiveTarget>,
    /// Each minion whose status has changed, in order. Watchers keep their own place in it.
    pub(super) news: Vec<MinionId>,
    /// Made for the first watcher that follows output.
    pub(super) output: Option<broadcast::Sender<(MinionId, OutputLines)>>,
}

pub(super) struct LiveTarget {
    pub(super) status: Status,
    pub(super) reason: Option<String>,
    /// The minion is known to have the job.
    pub(super) received: bool,
    pub(super) kill_requested: bool,
    pub(super) away_since: Option<Instant>,
    pub(super) activity: Option<Box<(Activity, Instant)>>,
}

impl LiveTarget {
    pub(super) fn is_awaited(&self, await_offline: bool) -> bool {
        self.status.is_active() || (await_offline && self.status == Status::Offline)
    }

    pub(super) fn current_activity(&self) -> Option<Activity> {
        let (activity, at) = self.activity.as_deref()?;
        Some(activity.clone().aged(at.elapsed().as_millis() as u64))
    }

    /// How long it has been on one thing.
    fn stuck_ms(&self) -> u64 {
        let Some((activity, at)) = self.activity.as_deref() else { return 0 };
        let reported = activity.running.first().map_or(activity.phase_ms, |running| running.elapsed_ms);
        reported.saturating_add(at.elapsed().as_millis() as u64)
    }
}

impl LiveJob {
    pub(super) fn new(spec: JobSpec, order: Option<Arc<[u8]>>, targets: Vec<OpenTarget>) -> Arc<Self> {
        let age = Duration::from_micros((now_us() - spec.created_us).max(0).cast_unsigned());
        let breadth = targets.len();
        let targets = targets.into_iter().map(|open| {
            let OpenTarget { minion, status, reason, has_events, kill_requested } = open;
            (
                minion,
                LiveTarget { status, reason, received: has_events, kill_requested, away_since: None, activity: None },
            )
        });
        let state = Mutex::new(LiveState { targets: targets.collect(), ..LiveState::default() });
        Arc::new(Self { spec, order, breadth, age_at: (age, Instant::now()), state, changed: watch::Sender::new(()) })
    }

    pub(super) fn age(&self) -> Duration {
        self.age_at.0 + self.age_at.1.elapsed()
    }

    /// Whether some minion is at work on it, or may yet be sent it.
    pub(super) fn is_under_way(&self) -> bool {
        self.state.lock().targets.values().any(|target| target.is_awaited(true))
    }

    pub(super) fn announce(&self, state: &mut LiveState, minion: &MinionId) {
        state.news.push(minion.clone());
        self.changed.send_replace(());
    }

    pub(super) fn subscribe_to_output(&self) -> broadcast::Receiver<(MinionId, OutputLines)> {
        self.state.lock().output.get_or_insert_with(|| broadcast::Sender::new(OUTPUT_BACKLOG)).subscribe()
    }

    pub(super) fn is_followed(&self) -> bool {
        self.state.lock().output.as_ref().is_some_and(|watchers| watchers.receiver_count() > 0)
    }

    pub(super) fn progress(
        &self,
        among: &[MinionId],
        await_offline: bool,
        paces: &HashMap<MinionId, Pace>,
    ) -> Progress {
        let state = self.state.lock();
        let open = among.iter().filter_map(|minion| state.targets.get_key_value(minion));
        let mut awaited: Vec<_> = open.filter(|(_, target)| target.is_awaited(await_offline)).collect();
        let mut progress = Progress { awaited: awaited.len(), ..Progress::default() };
        awaited.retain(|(_, target)| target.status != Status::Waiting);
        progress.waiting = progress.awaited - awaited.len();
        for (activity, _) in awaited.iter().filter_map(|(_, target)| target.activity.as_deref()) {
            progress.states_done += u64::from(activity.states_done);
            progress.states_total += u64::from(activity.states_total);
        }
        let remaining =
            |(minion, target): &(&MinionId, &LiveTarget)| paces.get(*minion)?.remaining_ms(&target.current_activity()?);
        progress.remaining_ms = awaited.iter().filter_map(remaining).max().filter(|_| progress.waiting == 0);
        awaited.sort_by_cached_key(|&(minion, target)| (std::cmp::Reverse(target.stuck_ms()), minion));
        awaited.truncate(STRAGGLERS_SHOWN);
        awaited.sort_by_key(|&(minion, _)| minion);
        for (minion, target) in awaited {
            let mut activity = target.current_activity();
            if let Some(since) = target.away_since {
                let phase_ms = since.elapsed().as_millis() as u64;
                activity = Some(Activity { phase: "not connected".to_owned(), phase_ms, ..Activity::default() });
            }
            progress.stragglers.push((minion.clone(), target.status, activity));
        }
        progress
    }
}
