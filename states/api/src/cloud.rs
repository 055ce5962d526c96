//! What the `cloud.*` states need of the master that runs them.

use brine_host::{Error, Result};
use brine_proto::{Map, MinionId};

use crate::context::Context;
use crate::plan::Report;

pub fn machine_name(name: &str) -> Result<MinionId> {
    name.parse().map_err(|error| Error::new(format!("a machine's name must be fit for its minion, and {error}")))
}

#[derive(Clone)]
pub enum Goal {
    Present(Blueprint),
    Absent,
}

/// What a machine is made from. It names a provider, a profile, or both.
#[derive(Clone, Default)]
pub struct Blueprint {
    pub provider: Option<String>,
    pub profile: Option<String>,
    /// These are laid over the settings of the provider and the profile.
    pub settings: Map,
}

pub struct Verdict {
    /// Whether anything is to be done.
    pub is_pending: bool,
    /// What is to be done, or else why nothing is.
    pub comment: String,
}

pub trait Cloud {
    /// Changes nothing at the provider.
    fn check(&self, context: &Context, name: &MinionId, goal: &Goal) -> Result<Verdict>;

    /// Returns once it has seen that the goal holds. An error says whether the machine exists.
    fn apply(&self, context: &Context, name: &MinionId, goal: &Goal, report: &mut Report) -> Result<()>;
}
