//! The master that `master ssh` starts when none is running. It opens no port, starts no job by itself, and ends with
//! its last client.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_core::Core;
use brine_master_api::Refusal;
use brine_master_api::local::{Envelope, Request};
use brine_proto::frame;
use brine_transport::{DataDir, blocking};
use tokio::sync::watch;

use crate::socket_path::local_socket;

/// The command that started this master has this long to connect.
const FIRST_CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const YIELD_TIMEOUT: Duration = Duration::from_secs(10);
const TIDY_INTERVAL: Duration = Duration::from_secs(86_400);

/// This file exists while a store has only ever been served on demand. Any command then starts a master for itself.
pub(crate) fn marker(config: &MasterConfig) -> PathBuf {
    config.data_dir.join("on-demand")
}

/// Counts the connections to the local socket.
#[derive(Clone)]
pub(super) struct Clients {
    core: Arc<Core>,
    /// Whether a command has used the settings and the git commits that this master began with.
    is_stale: Arc<tokio::sync::Mutex<bool>>,
    count: watch::Sender<usize>,
    /// A command looks for the socket before it asks anything, and that must not count as its visit.
    has_served: watch::Sender<bool>,
    must_yield: watch::Sender<bool>,
}

pub(super) struct Counted(watch::Sender<usize>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Clients {
    pub(super) fn new(core: Arc<Core>) -> Self {
        let (is_stale, count, has_served, must_yield) = Default::default();
        Self { core, is_stale, count, has_served, must_yield }
    }

    /// A command must get what a master of its own would have read, even while another's job keeps this one running.
    pub(super) async fn refresh_for(&self, folder: &Path) -> Result<(), Refusal> {
        let (first, core) = (self.core.config.get(), self.core.clone());
        if folder.canonicalize().ok() != first.folder.canonicalize().ok() {
            let (store, own) = (first.data_dir.display(), first.folder.display());
            return Err(Refusal::unable(format!(
                "a command with the configuration in {own} is using the store in {store}"
            ))
            .hint("wait for its job to end, or give each configuration a `data_dir` of its own"));
        }
        let mut is_stale = self.is_stale.lock().await;
        if std::mem::replace(&mut *is_stale, true) {
            let reload = move || -> Result<(), Failure> {
                let mut config = MasterConfig::load(Some(&*first.folder).filter(|folder| folder.is_dir()))?;
                config.data_dir = first.data_dir.clone();
                super::validate(&config).map(|()| core.reload(config))
            };
            blocking(reload).await.map_err(|failure| Refusal::invalid(failure.message))?;
            self.core.fetch_remotes().await;
        }
        Ok(())
    }

    pub(super) fn add(&self) -> Counted {
        self.count.send_modify(|count| *count += 1);
        Counted(self.count.clone())
    }

    pub(super) fn note_request(&self) {
        self.has_served.send_replace(true);
    }

    pub(super) fn make_yield(&self) {
        self.must_yield.send_replace(true);
    }

    /// Resolves when the last client has gone, or `master serve` wants the folder.
    pub(super) async fn await_end(&self) {
        let (mut count, mut must_yield) = (self.count.subscribe(), self.must_yield.subscribe());
        let mut has_served = self.has_served.subscribe();
        let unused = async {
            let _ = tokio::time::timeout(FIRST_CLIENT_TIMEOUT, has_served.wait_for(|has| *has)).await.map(drop);
            let _ = count.wait_for(|count| *count == 0).await;
        };
        tokio::select! {
            () = unused => {}
            _ = must_yield.wait_for(|must| *must) => {}
        }
    }
}

/// Claims the folder for `master serve`. A master that runs on demand gives it up, and its clients come back.
pub(super) fn take_over(config: &MasterConfig) -> std::io::Result<DataDir> {
    let claim = || DataDir::claim(&config.data_dir, "master");
    let claimed = claim().or_else(|error| {
        let yields = local_socket(config).connect_within(YIELD_TIMEOUT).is_ok_and(|mut stream| {
            let _ = stream.set_read_timeout(Some(YIELD_TIMEOUT));
            let _ = frame::write(&mut stream, &Envelope { request: Request::Yield, sudo_user: None });
            matches!(frame::read(&mut stream, frame::MAX_FRAME_BYTES), Ok(brine_master_api::local::Response::Done))
        });
        let (asked, mut claimed) = (Instant::now(), Err(error));
        while yields && claimed.is_err() && asked.elapsed() < YIELD_TIMEOUT {
            std::thread::sleep(Duration::from_millis(20));
            claimed = claim();
        }
        claimed
    })?;
    let _ = std::fs::remove_file(marker(config));
    Ok(claimed)
}

/// The service's user could not reach the socket of one that root has started.
pub(crate) fn end_if_running(config: &MasterConfig) {
    if local_socket(config).connect().is_ok() {
        drop(take_over(config));
    }
}

/// No daemon keeps this store within its limits, so that is done here once a day. A fleet's store is left to its daemon.
pub(super) async fn tidy_if_due(core: &Core) {
    let marker = marker(&core.config.get());
    let age = marker.metadata().and_then(|file| file.modified()).map(|time| time.elapsed().unwrap_or_default());
    if core.keys.accepted().is_empty() && age.as_ref().is_ok_and(|age| *age >= TIDY_INTERVAL) {
        let _ = std::fs::write(marker, b"\n");
        brine_workers::tidy_once(core).await;
    }
}
