//! Who makes a request, and the checks of scope that need no knowledge of the fleet.

use std::fmt::Display;

use brine_proto::glob;

use crate::error::{ErrorKind, Hint, Refusal};
use crate::runners::Runner;
use crate::scope::{Grant, Scope};

#[derive(Clone, Debug)]
pub struct Caller {
    /// Jobs and audit entries are recorded under this name.
    pub name: String,
    pub scope: Scope,
}

impl Caller {
    /// A caller without limits, for work that the master starts by itself.
    pub fn unlimited(name: &str) -> Self {
        Self { name: name.to_owned(), scope: Scope::EVERYTHING }
    }

    /// Whether the caller is limited to some functions and minions.
    pub fn has_grants(&self) -> bool {
        self.scope.grants.is_some()
    }

    /// The caller as it calls this runner: without limits, if its scope lists the runner.
    pub fn for_runner(&self, name: &str) -> Self {
        let listed = format!("{}.{name}", if Runner::is_wheel(name) { "wheel" } else { "runner" });
        let is_listed = self.scope.runners.iter().any(|pattern| glob::matches(pattern, &listed));
        if is_listed { Self::unlimited(&self.name) } else { self.clone() }
    }

    pub fn forbid(&self, what: impl Display) -> Refusal {
        let scope = Hint::Text(format!("its scope is {}", self.scope));
        ErrorKind::Forbidden.refuse(format!("{} may not {what}", self.name)).hint(scope)
    }

    pub fn must_write(&self, what: &str) -> Result<(), Refusal> {
        if self.scope.read_only { Err(self.forbid(what)) } else { Ok(()) }
    }

    /// Guards an answer that describes the whole fleet.
    pub fn must_see_all(&self, what: &str) -> Result<(), Refusal> {
        if self.has_grants() { Err(self.forbid(what)) } else { Ok(()) }
    }

    /// Guards something that concerns every minion, which a grant on `*` may allow by this name.
    pub fn must_be_granted(&self, name: &str) -> Result<(), Refusal> {
        let allows = |grant: &Grant| grant.allows(name) && grant.target == "*";
        if self.scope.read_only || self.scope.grants.as_ref().is_some_and(|grants| !grants.iter().any(allows)) {
            return Err(self.forbid(format!("run {name}")));
        }
        Ok(())
    }

    pub fn must_be_unlimited(&self, what: &str) -> Result<(), Refusal> {
        self.must_write(what).and_then(|()| self.must_see_all(what))
    }
}
