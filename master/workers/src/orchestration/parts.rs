//! The parts of the core that an orchestration's steps can reach.

use std::sync::Arc;

use brine_core::Core;
use brine_core::config::LiveConfig;
use brine_core::database::Database;
use brine_core::dispatch::Dispatch;
use brine_core::events::Feed;
use brine_core::fleet::{Machines, Targeting};
use brine_core::jobs::{Jobs, Reports, Sealer, Submitter};
use brine_core::pillar::PillarPool;
use brine_core::runners::Runners;
use brine_core::sharing::Exchange;
use brine_core::trees::Trees;
use brine_master_api::WordHint;
use tokio::sync::Semaphore;

const REACTION_PROCESSES: usize = 32;

pub(crate) struct Parts {
    pub(super) master_name: String,
    pub(super) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(super) trees: Arc<Trees>,
    pub(super) pillar_pool: Arc<PillarPool>,
    pub(super) targeting: Arc<Targeting>,
    pub(super) exchange: Arc<Exchange>,
    pub(super) runners: Arc<Runners>,
    /// Each orchestration or runner that a reaction has started holds one of these.
    pub(super) reaction_slots: Semaphore,
    pub(super) sealer: Arc<Sealer>,
    pub(super) submitter: Arc<Submitter>,
    pub(super) jobs: Arc<Jobs>,
    pub(super) reports: Arc<Reports>,
    pub(super) feed: Arc<Feed>,
    pub(super) machines: Arc<Machines>,
    pub(super) word_hint: WordHint,
}

impl Parts {
    pub(crate) fn of(core: &Core, word_hint: WordHint) -> Self {
        Self {
            master_name: core.cluster.own_name().to_owned(),
            config: core.config.clone(),
            database: core.database.clone(),
            dispatch: core.dispatch.clone(),
            trees: core.trees.clone(),
            pillar_pool: core.pillar_pool.clone(),
            targeting: core.targeting.clone(),
            exchange: core.minions.exchange.clone(),
            runners: core.service.runners.clone(),
            reaction_slots: Semaphore::new(REACTION_PROCESSES),
            sealer: core.sealer.clone(),
            submitter: core.service.submitter.clone(),
            jobs: core.service.jobs.clone(),
            reports: core.minions.reports.clone(),
            feed: core.feed.clone(),
            machines: core.minions.machines.clone(),
            word_hint,
        }
    }
}
