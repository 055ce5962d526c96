//! What the daemon's tasks share.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brine_proto::job::Ending;
use brine_proto::wire::{PROTOCOL_WITH_REACTIONS, Reply, Request, Sharing, TreeSettings};
use brine_proto::{Digest, JobId};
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

/// Where the daemon's workers find it.
pub(super) enum Home {
    DataDir(Claim),
    /// The process serves one job, and others may serve other jobs from the same data folder.
    SshSession {
        folder: PathBuf,
        /// What the job's commands get besides.
        environment: Vec<(&'static str, String)>,
    },
}

pub(super) struct Daemon {
    pub(super) home: Home,
    pub(super) retention: RetentionClock,
    pub(super) configured: Mutex<Arc<Configured>>,
    pub(super) journals: Journals,
    pub(super) uplink: Uplink,
    pub(super) grains: Grains,
    pub(super) jobs: Jobs,
    pub(super) definitions: super::definitions::Sources,
    pub(super) drift: super::drift::Inbox,
    /// Notified when the master has confirmed a journal.
    pub(super) needs_tidying: tokio::sync::Notify,
    /// Notified after any work that allocates memory for a while.
    pub(super) worked: tokio::sync::Notify,
}

impl Daemon {
    pub(super) fn new(
        configured: Arc<Configured>,
        home: Home,
        grains: Grains,
        drift: super::drift::Inbox,
        uplink: Uplink,
    ) -> Self {
        let data_dir = &configured.config.data_dir;
        Self {
            journals: Journals::new(data_dir),
            retention: RetentionClock::open(data_dir),
            grains,
            home,
            uplink,
            jobs: Jobs::default(),
            definitions: super::definitions::Sources::default(),
            drift,
            needs_tidying: tokio::sync::Notify::new(),
            worked: tokio::sync::Notify::new(),
            configured: Mutex::new(configured),
        }
    }

    pub(super) fn claim(&self) -> Option<&Claim> {
        if let Home::DataDir(claim) = &self.home { Some(claim) } else { None }
    }

    /// Blocks on the disk.
    pub(super) fn check_data_dir(&self) -> Result<(), String> {
        self.claim().map_or(Ok(()), Claim::check)
    }

    pub(super) fn configured(&self) -> Arc<Configured> {
        self.configured.lock().clone()
    }

    /// Tells the master something, however many connections that takes. A master that is too old for it is not told.
    pub(super) async fn share(&self, sharing: Sharing) {
        let request = Request::Share { jid: None, sharing, id: Some(crate::request_id()) };
        let attempt = async |link: crate::uplink::Link| {
            if link.protocol < PROTOCOL_WITH_REACTIONS {
                Ok(Reply::Done)
            } else {
                crate::uplink::ask(&link.connection, &request).await
            }
        };
        self.uplink.repeat(attempt).await;
    }

    pub(super) async fn has_data_dir(self: &Arc<Self>) -> bool {
        let daemon = self.clone();
        blocking(move || daemon.check_data_dir()).await.is_ok()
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
    pub(super) reactions: super::reactions::Gate,
    /// The snapshot and the settings that the master last gave for one of the daemon's own jobs.
    pub(super) last_tree: Mutex<(Option<Digest>, TreeSettings)>,
    /// Each run of a scheduled job holds a clone of what is here under its name.
    pub(super) scheduled: Mutex<HashMap<String, Arc<()>>>,
    /// The daemon's own jobs whose journals are only there to hold their places in the queue.
    pub(super) not_to_report: Mutex<HashSet<JobId>>,
}

impl Jobs {
    /// Returns once no job is being started.
    pub(super) async fn await_intake(&self) {
        drop(self.intake.lock().await);
    }
}
