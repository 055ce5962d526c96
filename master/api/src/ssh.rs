//! Jobs for hosts that have no minion. The operator's own `ssh` reaches them, and carries their sessions to the master.

use brine_proto::{JobId, MinionId};
use serde::{Deserialize, Serialize};

/// One host's part in such a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SshTarget {
    pub jid: JobId,
    pub minion: MinionId,
    /// The host as it is named to `ssh`.
    pub address: String,
}

/// Why a host has not been given its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SshFailure {
    /// Nothing answered. Otherwise the host has refused, or is unfit.
    pub is_unreachable: bool,
    pub reason: String,
}
