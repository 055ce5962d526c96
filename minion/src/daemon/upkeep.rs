//! The daemon's periodic work: watching its data folder, removing old files, and detecting grains.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_transport::blocking;

use super::calls;
use super::state::{CHECK_INTERVAL, Daemon};

const LONGEST_TIDY_INTERVAL: Duration = Duration::from_secs(300);

const UNUSED_CACHE_LIFE: Duration = Duration::from_secs(30 * 86_400);

/// A pending restart this old belongs to a state that has left the tree.
const PENDING_REACTION_LIFE: Duration = Duration::from_secs(90 * 86_400);
const DETECT_INTERVAL: Duration = Duration::from_secs(600);

pub(super) async fn keep_checking(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        daemon.retention.tick();
        if daemon.has_data_dir().await {
            calls::adopt(&daemon).await;
        }
    }
}

/// Removes old journals, and with `sweep` also what is no longer used of the cache. This blocks.
pub(super) fn tidy(daemon: &Daemon, sweep: bool) {
    let (Daemon { journals, retention, .. }, config) = (daemon, &daemon.configured().config);
    journals.tidy(retention.safe_age(config.keep_jobs.0), config.max_journal_size.0);
    if sweep {
        crate::job::cache(&config.data_dir)
            .sweep(&std::collections::HashSet::new(), retention.safe_age(UNUSED_CACHE_LIFE));
        brine_run::forget_pending_reactions(&config.data_dir, retention.safe_age(PENDING_REACTION_LIFE));
    }
    retention.save_if_due();
}

pub(super) async fn keep_tidy(daemon: Arc<Daemon>) {
    let mut last_sweep = Instant::now();
    loop {
        daemon.await_data_dir().await;
        let (keep, tidied) = (daemon.configured().config.keep_jobs.0, daemon.clone());
        let sweep = last_sweep.elapsed() >= Duration::from_secs(3600);
        if sweep {
            last_sweep = Instant::now();
        }
        let started = Instant::now();
        blocking(move || tidy(&tidied, sweep)).await;
        daemon.worked.notify_one();
        // However many journals there are, tidying takes at most a hundredth of the time.
        tokio::time::sleep((started.elapsed() * 100).clamp(Duration::from_secs(1), LONGEST_TIDY_INTERVAL)).await;
        let _ = tokio::time::timeout(keep.min(LONGEST_TIDY_INTERVAL), daemon.needs_tidying.notified()).await;
    }
}

pub(super) async fn keep_grains_fresh(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(DETECT_INTERVAL).await;
        daemon.grains.update(true, &daemon.uplink).await;
        daemon.worked.notify_one();
    }
}
