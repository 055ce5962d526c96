//! Gives up on minions that stay away. Every master does this, and the store keeps the first one's write.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::MinionId;
use brine_proto::duration::describe;
use brine_proto::job::Status;
use brine_store::tables::jobs::{JobWrite, TargetStatus};
use tokio::time::Instant;

use super::live::LiveJob;
use super::table::Dispatch;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// After an outage of the database, the masters get this long to store who is connected to them.
const RECOVERY_TIME: Duration = Duration::from_secs(5);
/// A running call reports its progress more often than this.
const CALL_SILENCE: Duration = Duration::from_secs(5);

/// A master that takes no connections of minions can judge `only_over_ssh`.
pub(crate) async fn watch(dispatch: Arc<Dispatch>, only_over_ssh: bool) {
    let (database, mut recovered_at) = (&dispatch.database, Instant::now());
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        dispatch.hand_over_left_jobs();
        if !database.is_reachable() {
            recovered_at = Instant::now() + RECOVERY_TIME;
        }
        // Without the database, a minion may be at another master and this one would not know.
        let can_judge = Instant::now() >= recovered_at && !database.store().was_interrupted_within(RECOVERY_TIME);
        for job in dispatch.open_jobs().into_iter().filter(|job| job.spec.over_ssh || !only_over_ssh) {
            if can_judge { dispatch.give_up_on_absent(&job).await } else { restart_absences(&job) }
        }
    }
}

fn restart_absences(job: &LiveJob) {
    for target in job.state.lock().targets.values_mut() {
        target.heard_at = Instant::now();
        target.away_since = target.away_since.map(|_| target.heard_at);
    }
}

impl Dispatch {
    /// Returns the minions that have been away for too long, each with a reason, and those whose time to live is over.
    fn absences(&self, job: &LiveJob) -> (Vec<(MinionId, String)>, Vec<MinionId>) {
        let (lost_after, too_late) = (self.lost_after(), job.age() >= self.delivery_window(job));
        let (presence, state) = (self.presence(), job.state.lock());
        let (mut lost, mut expired) = (Vec::new(), Vec::new());
        for (minion, target) in &state.targets {
            if job.spec.by_minion
                && target.status.is_at_work()
                && target.heard_at.elapsed() >= CALL_SILENCE + lost_after
            {
                let reason = "the call has stopped reporting; its result still counts if it comes";
                lost.push((minion.clone(), reason.to_owned()));
            }
            let Some(since) = target.away_since else { continue };
            if target.status == Status::Offline && too_late {
                expired.push(minion.clone());
            } else if target.status.is_at_work() && since.elapsed() >= target.announced_absence().unwrap_or(lost_after)
            {
                let seen = if job.spec.over_ssh {
                    "the next job over SSH also asks for this one".to_owned()
                } else {
                    presence.describe_absence(minion).unwrap_or_default()
                };
                let what = if target.announced_absence().is_some() {
                    "has not come back from its reboot"
                } else {
                    "went away during the job"
                };
                let reason = format!("{what}; {seen}; its result still counts if it returns");
                lost.push((minion.clone(), reason));
            }
        }
        (lost, expired)
    }

    async fn give_up_on_absent(&self, job: &LiveJob) {
        let (lost, expired) = self.absences(job);
        let write = |(minion, reason): &(MinionId, String)| {
            let status = TargetStatus { status: Status::Lost, reason: Some(reason.clone()), open: true };
            JobWrite::SetStatus { jid: job.spec.jid.clone(), minion: minion.clone(), status }.into()
        };
        // A full disk must not keep an operator waiting for them.
        if !lost.is_empty()
            && self.database.write_all(lost.iter().map(write).collect()).await.is_err_and(|error| !error.is_outage())
        {
            for (minion, reason) in lost {
                job.set_status(&minion, Status::Lost, Some(reason));
            }
        }
        if !expired.is_empty() {
            let window = describe(self.delivery_window(job));
            let reason = format!("did not connect within {window}, so it will not get the job");
            // After a failure they are still open, and the next round tries again.
            let _ = self.close_for(job, &expired, &TargetStatus::closed(Status::Expired, reason)).await;
        }
    }
}
