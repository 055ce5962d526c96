//! Gives each rollout and each orchestration a worker, on every master. The one that holds the job's lease runs it, and
//! the others stand by until the job ends.

use std::sync::Arc;

use brine_core::Core;
use brine_core::cluster::run_worker;
use brine_core::jobs::Rollout;
use brine_master_api::WordHint;

use crate::orchestration::{Orchestration, Parts};

/// A master that takes no connections of minions runs the rollouts `only_over_ssh`.
pub fn start(core: &Core, word_hint: WordHint, only_over_ssh: bool) {
    let (mut opened, cluster, parts) =
        (core.dispatch.opened_jobs(), core.cluster.clone(), Arc::new(Parts::of(core, word_hint)));
    tokio::spawn(async move {
        while let Some(job) = opened.recv().await {
            if only_over_ssh && !job.spec.over_ssh {
                continue;
            }
            if job.spec.is_orchestration() {
                tokio::spawn(run_worker(cluster.clone(), Orchestration::new(parts.clone(), job)));
            } else if job.needs_lease() {
                tokio::spawn(run_worker(
                    cluster.clone(),
                    Rollout::new(parts.database.clone(), parts.dispatch.clone(), job),
                ));
            }
        }
    });
}
