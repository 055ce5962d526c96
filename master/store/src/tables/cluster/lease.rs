//! The names of leases.

use brine_proto::JobId;
use serde::{Deserialize, Serialize};

/// The right to do some work for all masters. A master keeps a lease for as long as it is a member.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lease(pub(super) String);

impl Lease {
    /// The lease on a rollout or an orchestration, which ends with the job.
    pub fn job(jid: &JobId) -> Self {
        Self(format!("job {jid}"))
    }

    pub fn schedule(name: &str) -> Self {
        Self(format!("schedule {name}"))
    }

    pub fn returner(name: &str) -> Self {
        Self(format!("returner {name}"))
    }

    pub fn reactor() -> Self {
        Self("reactor".to_owned())
    }

    pub fn housekeeping() -> Self {
        Self("housekeeping".to_owned())
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}
