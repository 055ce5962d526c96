//! What the daemon's tasks share.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brine_proto::JobId;
use brine_proto::job::Ending;
use brine_setup::RetentionClock;
use brine_transport::blocking;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::configured::Configured;
use super::data_dir::Claim;
use super::grains::Grains;
use crate::journal::Journals;
use crate::uplink::Uplink;

/// How often the data folder is looked at.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Daemon {
    pub(super) claim: Claim,
    pub(super) retention: RetentionClock,
    pub(super) configured: Mutex<Arc<Configured>>,
    pub(super) journals: Journals,
    pub(super) uplink: Uplink,
    pub(super) grains: Grains,
    pub(super) jobs: Jobs,
    /// Notified when the master has confirmed a journal.
    pub(super) needs_tidying: tokio::sync::Notify,
    /// Notified after any work that allocates memory for a while.
    pub(super) worked: tokio::sync::Notify,
}

impl Daemon {
    pub(super) fn configured(&self) -> Arc<Configured> {
        self.configured.lock().clone()
    }

    pub(super) async fn has_data_dir(self: &Arc<Self>) -> bool {
        let daemon = self.clone();
        blocking(move || daemon.claim.check()).await.is_ok()
    }

    /// Waits for the data folder. Connecting without it would make a new key and pin whichever master answers.
    pub(super) async fn await_data_dir(self: &Arc<Self>) {
        while !self.has_data_dir().await {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// The watchdog's check: returns once the job intake and the data folder have both responded.
    pub(super) async fn await_sign_of_life(self: Arc<Self>) {
        self.jobs.await_intake().await;
        self.has_data_dir().await;
    }
}

#[derive(Default)]
pub(super) struct Jobs {
    /// Whether each job is to be killed.
    pub(super) tracked: Mutex<HashMap<JobId, watch::Sender<bool>>>,
    /// Jobs that were reported as not started, and so must not start on a repeated order.
    pub(super) refused: Mutex<VecDeque<(JobId, Ending)>>,
    /// Held while a job is started. The lock is fair, so jobs join the queue in the order in which they came.
    pub(super) intake: tokio::sync::Mutex<()>,
}

impl Jobs {
    /// Returns once no job is being started.
    pub(super) async fn await_intake(&self) {
        drop(self.intake.lock().await);
    }
}
