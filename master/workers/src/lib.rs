//! The master's background work: schedules, the reactor, returners, housekeeping, rollouts and orchestrations.
//!
//! Each is a [`Worker`](brine_core::cluster::Worker), and runs in the core's one lease loop. That loop decides which
//! master does the work, waits out database outages and backs off after failures. Only an orchestration also waits out
//! an outage itself, since a step that is running cannot start again.

mod housekeeping;
mod jobs;
mod orchestration;
mod reactor;
mod returners;
mod schedules;

use brine_core::Core;
use brine_core::cluster::run_worker;
use brine_master_api::{Refusal, WordHint};

pub use crate::reactor::prepare as prepare_reactor;

pub use self::housekeeping::tidy_once;
pub use self::jobs::start as start_jobs;
pub use self::orchestration::OrchestrationProcess;

pub struct Workers {
    returners: Vec<returners::Returner>,
}

impl Workers {
    /// Call this before the master serves anyone, so that a new returner misses no job.
    pub async fn prepare(core: &Core) -> Result<Self, Refusal> {
        prepare_reactor(core).await?;
        Ok(Self { returners: returners::register(core).await? })
    }

    /// `word_hint` words the hints that operators read in the log and in the results of steps.
    pub fn start(self, core: &Core, word_hint: WordHint) {
        for returner in self.returners {
            tokio::spawn(run_worker(core.cluster.clone(), returner));
        }
        jobs::start(core, word_hint, false);
        schedules::start(core, word_hint);
        reactor::start(core);
        housekeeping::start(core);
    }
}
