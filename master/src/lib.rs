//! The `master` program: the operator's command line, and `master serve`, which wires the daemon together.
//!
//! Most commands reach the daemon through the messages of [`brine_master_api::local`]. Only `check`, `diff`, `store` and
//! `key fingerprint` use the core directly, since they must work without a daemon.

pub mod cli;
mod refusals;
mod registry;
mod serve;
mod socket_path;

use brine_builtin::grains::{self, GrainSources};
use brine_core::diff::DiffWorker;
use brine_core::pillar::PillarWorker;
use brine_core::process::work_if;
use brine_core::reactions::ReactionWorker;
use brine_proto::MinionId;
use brine_workers::OrchestrationProcess;

use self::registry::REGISTRY;

/// Call this early in `main`. It does not return in a process that the daemon started as a worker.
pub fn work_if_worker() {
    brine_ssh::work_if_helper();
    brine_http::salt_api::serve_if_pam_helper();
    work_if(|| PillarWorker { registry: &REGISTRY });
    work_if(|| ReactionWorker { registry: &REGISTRY });
    work_if(|| DiffWorker { registry: &REGISTRY });
    work_if(|| OrchestrationProcess {
        registry: &REGISTRY,
        collect_grains: |config_dir, data_dir| {
            let (minion_id, config_dir, data_dir) = (MinionId::MASTER.to_owned(), config_dir.into(), data_dir.into());
            grains::collect(&GrainSources { minion_id, config_dir, data_dir, ..GrainSources::default() }).grains
        },
    });
}
