//! Gives up on minions that stay away. Every master does, and the store keeps the first word.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_proto::MinionId;
use brine_proto::duration::describe;
use brine_proto::job::Status;

use super::Dispatch;
use super::presence::last_seen;
use crate::daemon::Master;
use crate::daemon::live::LiveJob;
use crate::store::{Standing, Write};

const ABSENCE_CHECK: Duration = Duration::from_millis(200);
/// After an outage of the database, time for the masters to note who is connected to them.
const RECOVERY: Duration = Duration::from_secs(5);
/// A call that runs reports its progress more often than this.
const CALL_SILENCE: Duration = Duration::from_secs(5);

impl Dispatch {
    /// The minions that have been away for too long, each with a reason, and those whose time to live is over.
    fn absences(&self, job: &LiveJob) -> (Vec<(MinionId, String)>, Vec<MinionId>) {
        let (table, state) = (self.table.lock(), job.state.lock());
        let (mut lost, mut expired) = (Vec::new(), Vec::new());
        let too_late = job.age() >= self.delivery_window(job);
        for (minion, target) in &state.targets {
            if job.spec.by_minion
                && target.status.is_at_work()
                && target.heard_at.elapsed() >= CALL_SILENCE + self.lost_after()
            {
                lost.push((
                    minion.clone(),
                    "the call has stopped reporting; its result still counts if it comes".to_owned(),
                ));
            }
            let Some(since) = target.away_since else { continue };
            if target.status == Status::Offline && too_late {
                expired.push(minion.clone());
            } else if target.status.is_at_work() && since.elapsed() >= self.lost_after() {
                let seen = table.last_seen.get(minion).map(last_seen).unwrap_or_default();
                lost.push((
                    minion.clone(),
                    format!("went away during the job; {seen}; its result still counts if it returns"),
                ));
            }
        }
        (lost, expired)
    }

    async fn check_absences(&self, job: &LiveJob) {
        let (lost, expired) = self.absences(job);
        let write = |(minion, reason): &(MinionId, String)| Write::Standing {
            jid: job.spec.jid.clone(),
            minion: minion.clone(),
            standing: Standing { status: Status::Lost, reason: Some(reason.clone()), open: true },
        };
        // A full disk must not keep an operator waiting for them.
        if !lost.is_empty()
            && self.writer.write(lost.iter().map(write).collect()).await.is_err_and(|error| !error.is_outage())
        {
            for (minion, reason) in lost {
                job.set_standing(&minion, Status::Lost, Some(reason));
            }
        }
        if !expired.is_empty() {
            let reason =
                format!("did not connect within {}, so it will not get the job", describe(self.delivery_window(job)));
            // After a failure they are still open, and the next round tries again.
            let _ = self
                .settle(job, &expired, &Standing { status: Status::Expired, reason: Some(reason), open: false })
                .await;
        }
    }

    /// While the database is away, a minion may be at another master without this one knowing.
    fn excuse_absences(&self) {
        for job in self.open_jobs() {
            for target in job.state.lock().targets.values_mut() {
                target.heard_at = Instant::now();
                target.away_since = target.away_since.map(|_| target.heard_at);
            }
        }
    }
}

pub(in crate::daemon) async fn watch_absences(master: Arc<Master>) {
    let mut blind_until = Instant::now();
    loop {
        tokio::time::sleep(ABSENCE_CHECK).await;
        if !master.store.is_in_touch() {
            blind_until = Instant::now() + RECOVERY;
        }
        if Instant::now() < blind_until || master.store.was_interrupted_within(RECOVERY) {
            master.dispatch.excuse_absences();
            continue;
        }
        for job in master.dispatch.open_jobs() {
            master.dispatch.check_absences(&job).await;
        }
    }
}
