//! The shape of every built-in state: typed arguments, a check through a [`ReadHandle`], a pure plan, and changes
//! that alone are given a [`WriteHandle`].

use brine_host::{Result, fail};
use brine_proto::{Map, Value};

use crate::arguments::{Fields, Reader};
use crate::call::Call;
use crate::context::Context;
use crate::handle::{ReadHandle, WriteHandle};
use crate::hints::closest_hint;
use crate::inputs::Inputs;
use crate::offline::Offline;
use crate::outcome::{Neighbour, Resource};
use crate::plan::Plan;
use crate::source::Variables;

/// A built-in state. After a change, the engine repeats the check and the plan, which must find nothing to do.
pub trait State: Fields + Send + Sync + 'static {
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
    const OFFLINE: Offline = Offline::NONE;

    /// Refuses combinations that make no sense. `unknown` are the arguments that neither Salt nor Brine has.
    fn validate(&self, _unknown: &[String]) -> Result<()> {
        Ok(())
    }

    /// Where the unknown arguments go, if Salt passes them to this state's template.
    fn takes_variables(&mut self) -> Option<&mut Variables> {
        None
    }

    fn resources(&self) -> Vec<Resource> {
        Vec::new()
    }

    /// For `master check`: reads and renders what the state takes from the tree and the pillar, as [`State::check`]
    /// would, and nothing else.
    fn check_inputs(&self, _host: &ReadHandle) -> Vec<Result<()>> {
        Vec::new()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts>;

    fn plan(&self, facts: Self::Facts) -> Result<Plan>;

    /// Checks and plans the reaction to `watch` and `listen`.
    fn react(&self, host: &ReadHandle, _triggers: &[Neighbour]) -> Result<Plan> {
        self.plan(self.check(host)?)
    }
}

/// Does what the state `S` does with `arguments`, and returns its changes.
pub fn apply_state<S: State>(context: &Context, call: &Call, arguments: &Map) -> Result<Map> {
    let state = parse_strictly::<S>(call, arguments)?;
    state.validate(&[])?;
    let host = WriteHandle::new(context);
    let inputs = Inputs::default();
    let plan = || state.plan(state.check(&host.remembering(&inputs))?);
    plan()?.prepared(&host, plan)?.apply_and_confirm(&host, plan).into_changes()
}

/// Parses `arguments`, of which none may be unknown.
pub fn parse_strictly<T: Fields>(call: &Call, arguments: &Map) -> Result<T> {
    let mut reader = Reader::new(call.function, arguments);
    let parsed = T::take(&mut reader, "", None)?;
    if let Some(key) = reader.left_over().map(|(key, _)| key.to_string()).find(|key| !key.starts_with("__")) {
        let hint = closest_hint("argument", &key, T::parameters().iter().map(|parameter| parameter.name));
        fail!("`{}` has no argument `{key}`{hint}", call.function);
    }
    Ok(parsed)
}

/// An execution function that does what the state `S` does with the same arguments, and returns true.
pub fn run_state<S: State>(context: &Context, call: &Call) -> Result<Value> {
    apply_state::<S>(context, call, &call.named).map(|_| true.into())
}
