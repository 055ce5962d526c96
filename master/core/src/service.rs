//! The two ways into the core: one for operators and their programs, and one for minions.

use std::sync::Arc;

use crate::config::LiveConfig;
use crate::database::Database;
use crate::diff::Diffs;
use crate::dispatch::Dispatch;
use crate::events::Events;
use crate::fleet::{Enrolment, Findings, Grains, Inventory, KeyAdmin, Machines, MasterKeys, Tokens};
use crate::health::Health;
use crate::jobs::schedule::Schedules;
use crate::jobs::{Calls, History, Jobs, Profiles, Reports, Submitter};
use crate::pillar::PillarRequests;
use crate::runners::Runners;
use crate::sharing::Exchange;
use crate::trees::Trees;

/// Everything that an operator or a program can ask of the master.
///
/// The local socket and HTTP only find out who is asking. The methods of these parts take that
/// [`Caller`](brine_master_api::Caller), and are the only place where its scope is checked.
pub struct Service {
    pub submitter: Arc<Submitter>,
    pub jobs: Arc<Jobs>,
    pub profiles: Profiles,
    pub history: History,
    pub schedules: Schedules,
    pub inventory: Arc<Inventory>,
    pub findings: Findings,
    pub grains: Arc<Grains>,
    pub keys: Arc<KeyAdmin>,
    pub tokens: Tokens,
    pub events: Events,
    pub health: Arc<Health>,
    pub runners: Arc<Runners>,
    pub diffs: Diffs,
}

/// Everything that a minion's connection needs. The gateway passes these parts only ids that TLS has proven.
pub struct MinionService {
    pub config: LiveConfig,
    pub database: Database,
    pub master_keys: Arc<MasterKeys>,
    pub enrolment: Arc<Enrolment>,
    pub submitter: Arc<Submitter>,
    pub dispatch: Arc<Dispatch>,
    pub reports: Arc<Reports>,
    pub calls: Calls,
    pub grains: Arc<Grains>,
    pub pillar: PillarRequests,
    pub trees: Arc<Trees>,
    pub exchange: Arc<Exchange>,
    pub machines: Arc<Machines>,
}
