//! A state function as the lifecycle sees it: prepare, plan, then predict or apply.

use brine_host::Result;
use brine_host::packages::Installation;

use crate::arguments::Parameter;
use crate::context::Context;
use crate::inputs::CheckedInputs;
use crate::offline::Offline;
use crate::outcome::{Neighbour, Outcome, Resource, StateCall};

pub trait StateFunction: Send + Sync {
    /// `file.managed`
    fn name(&self) -> &str;

    /// Whether the function gives its own meaning to an argument that is otherwise the lifecycle's, as `file.managed`
    /// does to `check_cmd` and `cmd.run` to `timeout`.
    fn owns(&self, argument: &str) -> bool;

    /// Whether the function is given an argument that the lifecycle acts on too.
    fn shares(&self, _argument: &str) -> bool {
        false
    }

    /// Turns the arguments into types, without looking at the host.
    fn prepare(&self, call: &StateCall, strict: bool) -> Result<Prepared>;
}

pub struct Prepared {
    pub state: Box<dyn PreparedState>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefetched {
    Done,
    /// Something must happen first, such as a refresh of the package lists.
    NotYet,
}

pub trait PreparedState: Send + Sync {
    /// Downloads into a cache what the state will need. It runs beside earlier states, and holds no lock.
    fn prefetch(&self, _context: &Context) -> Result<Prefetched> {
        Ok(Prefetched::Done)
    }

    fn resources(&self) -> Vec<Resource>;

    /// Waits for the state's resources, which stay locked until the result is dropped.
    fn lock_resources(&self, context: &Context) -> Result<Option<std::fs::File>> {
        brine_host::locks::acquire(&context.host, self.resources().iter().map(Resource::to_string).collect())
    }

    /// Checks the host and decides what to do. Changes nothing.
    fn plan(&self, context: &Context) -> Result<Box<dyn Plan + '_>>;

    /// Reads the state's files in the tree, its templates and its pillar keys. It looks at no host.
    fn check_inputs(&self, _context: &Context) -> CheckedInputs {
        CheckedInputs::default()
    }

    /// Whether the function has a reaction to `watch` and `listen`. Without one, `watch` is `require`.
    fn reacts(&self) -> bool;

    /// Plans that reaction. Under `watch` it is called only when [`PreparedState::plan`] found nothing to change or
    /// its outcome has [`Outcome::still_reacts`]. `triggers` are the watched states that changed.
    fn plan_reaction(&self, context: &Context, triggers: &[Neighbour]) -> Result<Box<dyn Plan + '_>>;
}

/// A plan, as a joint transaction sees it.
pub enum Installs {
    Nothing,
    Only(Box<Installation>),
    /// It does something else, or its check cannot tell yet.
    Other,
}

pub trait Plan {
    /// Does the work after which the check sees more, such as refreshing package lists, and plans again. Otherwise
    /// [`Plan::apply`] does that. A failure is kept for it to report.
    fn prepare(&mut self, _context: &Context) {}

    fn installs(&self) -> Installs {
        Installs::Other
    }

    /// Whether it is certain that applying the plan would change nothing.
    fn is_empty(&self) -> bool {
        false
    }

    /// Each step in one line. An opaque state has none to show.
    fn steps(&self) -> Vec<String> {
        Vec::new()
    }

    /// What a dry run reports. Only an opaque state, such as a `stateful` command, does any work here.
    fn predict(self: Box<Self>, context: &Context) -> Outcome;

    /// Makes the changes, and reports those that happened even when a later one fails.
    fn apply(self: Box<Self>, context: &Context) -> Outcome;
}

/// A built-in state function, with what the reference says of it.
pub trait Documented: StateFunction {
    fn doc(&self) -> &'static str;
    /// Arguments, as the inside of a YAML flow mapping.
    fn example(&self) -> &'static str;
    fn parameters(&self) -> Vec<Parameter>;
    /// The parameters after `name`, in the order in which an extension may give them by position.
    fn positions(&self) -> Vec<&'static str>;
    fn offline(&self) -> Offline;
    fn lacks(&self) -> &'static [&'static str];
    fn inert(&self) -> &'static [&'static str];
}
