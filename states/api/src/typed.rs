//! The shape of every built-in state: typed arguments, a check through a [`ReadHandle`], a pure plan, and changes
//! that alone are given a [`WriteHandle`].

use brine_host::{Error, Result, fail};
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
use crate::state::Prefetched;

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

    /// See [`PreparedState::prefetch`](crate::state::PreparedState::prefetch). It is called only if the module's
    /// [`Traits::may_download`](crate::Traits::may_download) says so.
    fn prefetch(&self, _host: &ReadHandle) -> Result<Prefetched> {
        Ok(Prefetched::Done)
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
    apply::<S>(context, call, arguments).map_err(|error| worded_for_function::<S>(&error, context, call, arguments))
}

/// Gives an argument in the error of the state `S` the name that the function has for it, and drops a hint about an
/// argument that only the state takes.
fn worded_for_function<S: State>(error: &Error, context: &Context, call: &Call, arguments: &Map) -> Error {
    let (mut message, function) = (error.to_string(), call.function);
    let is_renamed = |name: &Value, value: &Value, other: &Map| other.get(&name.to_string()) != Some(value);
    let blamed = arguments.iter().find(|(name, _)| message.starts_with(&format!("`{name}` of `{function}`")));
    if let Some((name, value)) = blamed.filter(|(name, value)| is_renamed(name, value, &call.named)) {
        let has_value =
            |own: &Value, given: &Value| given.to_string() == value.to_string() && is_renamed(own, given, arguments);
        if let Some((own, _)) = call.named.iter().find(|(own, given)| has_value(own, given)) {
            message = message.replacen(&format!("`{name}`"), &format!("`{own}`"), 1);
        }
    }
    let declared = context.job.registry.parameters(function).unwrap_or_default();
    let takes =
        |name: &str| declared.split(", ").any(|own| own.starts_with("**") || own.split('=').next() == Some(name));
    if let Some((cause, hint)) = message.rsplit_once("\nhint: ") {
        let mut quoted = hint.split('`').skip(1).step_by(2).filter_map(|text| text.split(':').next());
        if quoted.any(|name| !takes(name) && S::parameters().iter().any(|parameter| parameter.name == name)) {
            message.truncate(cause.len());
        }
    }
    match error.lack() {
        Some(lack) => Error::lacking(lack.clone(), message),
        None => Error::new(message),
    }
}

fn apply<S: State>(context: &Context, call: &Call, arguments: &Map) -> Result<Map> {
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
