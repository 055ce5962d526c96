//! The shape of every built-in state: typed arguments, a check through a read-only [`Host`], a pure plan, and
//! changes that alone are handed a [`Writer`](crate::host::Writer). After a change, the check and the plan are made
//! again, and must find nothing to do.

mod adapter;
mod arguments;
mod plan;
mod types;

pub(crate) use adapter::{Declared, Documented, foresee_anything};
pub(crate) use arguments::{Argument, Field, Fields, Others, Parameter, Reader, arguments, choice};
pub(crate) use plan::{Change, Effect, Plan, Report};
pub(crate) use types::{AbsolutePath, Line, Mode, Word};

use crate::Result;
use crate::host::Host;
use crate::host::source::Variables;
use crate::state::{Neighbour, Resource};

pub(crate) trait State: Fields + Send + Sync + 'static {
    /// What [`State::check`] saw.
    type Facts;

    /// Arguments that Salt has and Brine lacks. All are off by default, and turning one on is an error.
    const LACKS: &[&str] = &[];
    /// Arguments that are accepted because they change no result on Linux.
    const INERT: &[&str] = &[];
    /// The lifecycle's arguments to which this function gives a meaning of its own.
    const OWNS: &[&str] = &[];
    /// Whether [`State::react`] is implemented.
    const REACTS: bool = false;

    /// Refuses combinations that make no sense. `unknown` are the arguments that neither Salt nor Brine has.
    fn validate(&self, _unknown: &[String]) -> Result<()> {
        Ok(())
    }

    /// Where those arguments go, if Salt hands them to this state's template.
    fn takes_variables(&mut self) -> Option<&mut Variables> {
        None
    }

    fn resources(&self) -> Vec<Resource> {
        Vec::new()
    }

    /// For `master check`: reads and renders what the state takes from the tree and the pillar, as [`State::check`]
    /// would, and nothing else.
    fn check_inputs(&self, _host: &Host) -> Vec<Result<()>> {
        Vec::new()
    }

    fn check(&self, host: &Host) -> Result<Self::Facts>;

    fn plan(&self, facts: Self::Facts) -> Result<Plan>;

    /// Checks and plans the reaction to `watch` and `listen`.
    fn react(&self, host: &Host, _triggers: &[Neighbour]) -> Result<Plan> {
        self.plan(self.check(host)?)
    }
}
