//! A job that some minion may still run or report on.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use brine_profile::Pace;
use brine_proto::MinionId;
use brine_proto::job::{Activity, JobSpec, Status};
use brine_proto::wire::OutputLines;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use crate::control::Progress;
use crate::store::OpenTarget;

const STRAGGLERS_SHOWN: usize = 10;
/// Pieces of command output that a slow watcher may fall behind by.
const OUTPUT_BACKLOG: usize = 256;
/// How often a master tells the others that it has a watcher of output.
pub(super) const FOLLOW_REMINDER: Duration = Duration::from_secs(2);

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
    /// Whether this master has taken up its rollout or orchestration.
    pub(super) is_driven: AtomicBool,
}

#[derive(Default)]
pub(super) struct LiveState {
    pub(super) targets: HashMap<MinionId, LiveTarget>,
    /// Each minion whose status has changed, in order. Watchers keep their own place in it.
    pub(super) news: Vec<MinionId>,
    /// Made for the first watcher that follows output.
    pub(super) output: Option<broadcast::Sender<(MinionId, OutputLines)>>,
    followed_elsewhere: Option<Instant>,
}

pub(super) struct LiveTarget {
    pub(super) status: Status,
    pub(super) reason: Option<String>,
    /// The minion is known to have the job.
    pub(super) received: bool,
    pub(super) kill_requested: bool,
    pub(super) away_since: Option<Instant>,
    /// When the minion last reported progress, or this master opened the job.
    pub(super) heard_at: Instant,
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
    pub(super) fn new(spec: JobSpec, order: Option<Arc<[u8]>>, targets: Vec<OpenTarget>, age: Duration) -> Arc<Self> {
        let breadth = targets.len();
        let targets = targets.into_iter().map(|open| {
            let OpenTarget { minion, status, reason, has_events, kill_requested } = open;
            (
                minion,
                LiveTarget {
                    status,
                    reason,
                    received: has_events,
                    kill_requested,
                    away_since: None,
                    heard_at: Instant::now(),
                    activity: None,
                },
            )
        });
        let state = Mutex::new(LiveState { targets: targets.collect(), ..LiveState::default() });
        let (changed, is_driven) = Default::default();
        Arc::new(Self { spec, order, breadth, age_at: (age, Instant::now()), state, changed, is_driven })
    }

    pub(super) fn needs_owner(&self) -> bool {
        self.spec.rollout.is_gradual() || self.spec.is_orchestration()
    }

    /// `None` unless the job is open for the minion.
    pub(super) fn status_of(&self, minion: &MinionId) -> Option<Status> {
        self.state.lock().targets.get(minion).map(|target| target.status)
    }

    pub(super) fn is_killed_on(&self, minion: &MinionId) -> bool {
        self.state.lock().targets.get(minion).is_some_and(|target| target.kill_requested)
    }

    pub(super) fn set_standing(&self, minion: &MinionId, status: Status, reason: Option<String>) {
        let state = &mut *self.state.lock();
        let Some(target) = state.targets.get_mut(minion) else { return };
        (target.status, target.reason) = (status, reason);
        target.received |= status == Status::Running;
        if status == Status::Lost {
            self.announce(state, minion);
        }
    }

    /// Passes on to watchers what a minion says of its progress.
    pub(super) fn show(&self, minion: &MinionId, activity: Option<Activity>, output: Vec<OutputLines>) {
        let state = &mut *self.state.lock();
        let Some(target) = state.targets.get_mut(minion) else { return };
        (target.received, target.heard_at) = (true, Instant::now());
        if let Some(activity) = activity {
            target.activity = Some(Box::new((activity, Instant::now())));
        }
        for (watchers, lines) in state.output.iter().cycle().zip(output) {
            let _ = watchers.send((minion.clone(), lines));
        }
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
        let state = self.state.lock();
        state.output.as_ref().is_some_and(|watchers| watchers.receiver_count() > 0)
            || state.followed_elsewhere.is_some_and(|told| told.elapsed() < 5 * FOLLOW_REMINDER)
    }

    pub(super) fn note_followed_elsewhere(&self) {
        self.state.lock().followed_elsewhere = Some(Instant::now());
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
