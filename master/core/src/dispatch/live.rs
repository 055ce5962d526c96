//! A job that some minion may still run or report on, as a master holds it in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use brine_master_api::Progress;
use brine_profile::Pace;
use brine_proto::MinionId;
use brine_proto::job::{Activity, JobSpec, Status};
use brine_proto::wire::{MAX_REBOOT_SECONDS, OutputLines};
use brine_store::tables::jobs::OpenTarget;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;

const STRAGGLERS_SHOWN: usize = 10;
/// A slow watcher may fall behind by this many pieces of command output.
const OUTPUT_BACKLOG: usize = 256;
/// How often a master tells the others that someone follows a job's output there.
pub(crate) const FOLLOW_REMINDER: Duration = Duration::from_secs(2);

pub type OutputFeed = broadcast::Receiver<(MinionId, OutputLines)>;

pub struct LiveJob {
    pub spec: JobSpec,
    /// The order to run the job, encoded once for all minions. It is `None` if the job can no longer be sent.
    pub(crate) order: Option<Arc<[u8]>>,
    /// How many minions the job was open for when this master loaded it.
    pub(crate) size: usize,
    /// The job's age at one moment of this process's monotonic clock.
    age_at: (Duration, Instant),
    pub(crate) state: Mutex<LiveState>,
    /// Signals when a minion is added to `news`.
    pub(crate) changed: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct LiveState {
    /// The minions that the job is still open for.
    pub(crate) targets: HashMap<MinionId, LiveTarget>,
    /// Each minion that has ended or was lost, in order. Watchers keep their own position in this list.
    pub(crate) news: Vec<MinionId>,
    /// This is made for the first watcher that follows output.
    output: Option<broadcast::Sender<(MinionId, OutputLines)>>,
    followed_elsewhere: Option<Instant>,
    /// How many processes are reaching the hosts of a job over SSH.
    pub(crate) attendants: usize,
}

pub(crate) struct LiveTarget {
    pub(crate) status: Status,
    pub(crate) reason: Option<String>,
    /// Whether the minion is known to have the job.
    pub(crate) received: bool,
    pub(super) kill_requested: bool,
    pub(crate) away_since: Option<Instant>,
    /// When the minion last reported progress, or else when this master loaded the job.
    pub(super) heard_at: Instant,
    activity: Option<Box<(Activity, Instant)>>,
    /// The host's session, in a job over SSH.
    pub(super) ssh: Option<Arc<dyn super::Session>>,
}

impl LiveTarget {
    pub(crate) fn is_awaited(&self, await_offline: bool) -> bool {
        self.status.is_active() || (await_offline && self.status == Status::Offline)
    }

    pub(crate) fn current_activity(&self) -> Option<Activity> {
        let (activity, at) = self.activity.as_deref()?;
        Some(activity.clone().aged(at.elapsed().as_millis() as u64))
    }

    /// How long the minion has said that it may be away for a reboot.
    pub(super) fn announced_absence(&self) -> Option<Duration> {
        let absence = Duration::from_millis(self.activity.as_deref()?.0.absence_ms?);
        Some(absence.min(Duration::from_secs(MAX_REBOOT_SECONDS)))
    }

    /// How long the minion has spent on what it is doing now.
    fn busy_ms(&self) -> u64 {
        let Some((activity, at)) = self.activity.as_deref() else { return 0 };
        let reported = activity.running.first().map_or(activity.phase_ms, |running| running.elapsed_ms);
        reported.saturating_add(at.elapsed().as_millis() as u64)
    }
}

impl LiveJob {
    pub(crate) fn new(spec: JobSpec, order: Option<Arc<[u8]>>, targets: Vec<OpenTarget>, age: Duration) -> Arc<Self> {
        let (size, now) = (targets.len(), Instant::now());
        let targets = targets.into_iter().map(|OpenTarget { minion, status, reason, has_events, kill_requested }| {
            let (received, away_since, activity) = (has_events, None, None);
            (
                minion,
                LiveTarget { status, reason, received, kill_requested, away_since, heard_at: now, activity, ssh: None },
            )
        });
        let state = Mutex::new(LiveState { targets: targets.collect(), ..LiveState::default() });
        Arc::new(Self { spec, order, size, age_at: (age, now), state, changed: watch::Sender::default() })
    }

    /// Whether one master must run the job under its lease, as a rollout or as an orchestration.
    pub fn needs_lease(&self) -> bool {
        self.spec.rollout.is_gradual() || self.spec.is_orchestration()
    }

    /// Whether the job goes over the connections of installed minions.
    pub(crate) fn follows_presence(&self) -> bool {
        !self.spec.by_minion && !self.spec.over_ssh
    }

    pub fn age(&self) -> Duration {
        self.age_at.0 + self.age_at.1.elapsed()
    }

    /// This is `None` unless the job is open for the minion.
    pub(crate) fn status_of(&self, minion: &MinionId) -> Option<Status> {
        self.state.lock().targets.get(minion).map(|target| target.status)
    }

    pub fn is_killed_on(&self, minion: &MinionId) -> bool {
        self.state.lock().targets.get(minion).is_some_and(|target| target.kill_requested)
    }

    /// Whether some minion is working on the job, or may yet be sent it.
    pub fn is_under_way(&self) -> bool {
        self.state.lock().targets.values().any(|target| target.is_awaited(true))
    }

    /// The minions that are working on the job, or that a rollout is holding back.
    pub fn active_minions(&self) -> Vec<MinionId> {
        let state = self.state.lock();
        state.targets.iter().filter(|(_, target)| target.status.is_active()).map(|(minion, _)| minion.clone()).collect()
    }

    pub(crate) fn set_status(&self, minion: &MinionId, status: Status, reason: Option<String>) {
        let state = &mut *self.state.lock();
        let Some(target) = state.targets.get_mut(minion) else { return };
        (target.status, target.reason) = (status, reason);
        target.received |= status == Status::Running;
        if status == Status::Lost {
            self.announce(state, minion);
        }
    }

    pub(super) fn announce(&self, state: &mut LiveState, minion: &MinionId) {
        state.news.push(minion.clone());
        self.changed.send_replace(());
    }

    /// Passes on to watchers what a minion says of its progress.
    pub(crate) fn show(&self, minion: &MinionId, activity: Option<Activity>, output: Vec<OutputLines>) {
        let state = &mut *self.state.lock();
        let Some(target) = state.targets.get_mut(minion) else { return };
        (target.received, target.heard_at) = (true, Instant::now());
        if let Some(activity) = activity {
            target.activity = Some(Box::new((activity, Instant::now())));
        }
        if let Some(watchers) = &state.output {
            for lines in output {
                let _ = watchers.send((minion.clone(), lines));
            }
        }
    }

    pub(crate) fn subscribe_to_output(&self) -> OutputFeed {
        self.state.lock().output.get_or_insert_with(|| broadcast::Sender::new(OUTPUT_BACKLOG)).subscribe()
    }

    /// Whether someone at any master follows the job's output.
    pub fn is_followed(&self) -> bool {
        let state = self.state.lock();
        state.output.as_ref().is_some_and(|watchers| watchers.receiver_count() > 0)
            || state.followed_elsewhere.is_some_and(|told| told.elapsed() < 5 * FOLLOW_REMINDER)
    }

    pub(crate) fn note_followed_elsewhere(&self) {
        self.state.lock().followed_elsewhere = Some(Instant::now());
    }

    pub(crate) fn progress(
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
        awaited.sort_by_cached_key(|&(minion, target)| (std::cmp::Reverse(target.busy_ms()), minion));
        awaited.truncate(STRAGGLERS_SHOWN);
        awaited.sort_by_key(|&(minion, _)| minion);
        for (minion, target) in awaited {
            let mut activity = target.current_activity();
            if let Some(since) = target.away_since {
                let phase_ms = since.elapsed().as_millis() as u64;
                let phase = if target.announced_absence().is_some() { "rebooting" } else { "not connected" };
                activity = Some(Activity { phase: phase.to_owned(), phase_ms, ..Activity::default() });
            }
            if self.spec.over_ssh && activity.is_none() && target.ssh.is_none() {
                activity = Some(Activity {
                    phase: "logging in".to_owned(),
                    phase_ms: target.heard_at.elapsed().as_millis() as u64,
                    ..Activity::default()
                });
            }
            progress.stragglers.push((minion.clone(), target.status, activity));
        }
        progress
    }
}
