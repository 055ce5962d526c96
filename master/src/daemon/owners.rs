//! Gives each rollout and each orchestration one master that drives it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::live::LiveJob;
use super::{Master, orchestration, rollout};
use crate::store::Duty;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// Takes up those that have no owner: after a start, or after another master has gone.
pub(super) async fn adopt_orphans(master: Arc<Master>) {
    loop {
        for job in master.dispatch.open_jobs() {
            take_up(&master, &job).await;
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

pub(super) async fn take_up(master: &Arc<Master>, job: &Arc<LiveJob>) {
    if job.needs_owner()
        && master.cluster.claim(&Duty::job(&job.spec.jid)).await
        && !job.is_driven.swap(true, Ordering::Relaxed)
    {
        drive(master.clone(), job.clone());
    }
}

fn drive(master: Arc<Master>, job: Arc<LiveJob>) {
    if job.spec.is_orchestration() {
        tokio::spawn(orchestration::run(master, job));
    } else {
        tokio::spawn(rollout::drive(master, job));
    }
}
