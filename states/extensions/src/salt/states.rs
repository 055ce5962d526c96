//! Salt's states in the lifecycle: with locks, and in place of a built-in state that lacks an argument.

use std::path::Path;
use std::sync::Arc;

use brine_api::hints::Kind;
use brine_api::state::{Documented, Prepared, StateFunction};
use brine_api::{Context, Resource, Result, StateCall, fail};
use brine_proto::Value;

use super::lookup::{describe, may_act, may_serve};
use super::note_need;
use crate::provided::Provided;
use crate::state::ExtensionState;

/// It takes the locks that Brine's own states of its module take, and that of its path.
pub(crate) struct SaltState {
    state: ExtensionState,
    resources: fn(&str) -> Vec<Resource>,
}

impl SaltState {
    pub(crate) fn new(context: &Context, provided: Provided) -> Self {
        let resources = context.job.registry.traits.of(provided.module()).resources;
        Self { state: ExtensionState(provided), resources }
    }
}

impl StateFunction for SaltState {
    fn name(&self) -> &str {
        self.state.name()
    }

    fn owns(&self, argument: &str) -> bool {
        self.state.owns(argument) || (argument == "check_cmd" && self.state.0.signature.has(argument))
    }

    /// Salt's states refuse or pass on what their `**kwargs` get, so they get only what they name.
    fn shares(&self, argument: &str) -> bool {
        self.state.0.signature.has(argument)
    }

    fn prepare(&self, call: &StateCall, _strict: bool) -> Result<Prepared> {
        let name = call.arguments.get("name").map(Value::to_string).unwrap_or_default();
        let mut resources = (self.resources)(&name);
        resources.extend(Path::new(&name).is_absolute().then(|| Resource::Path(name.into())));
        self.state.bind(call, resources)
    }
}

/// A built-in state, which leaves a call to Salt if that has an argument which Brine lacks.
struct WithFallback {
    built_in: &'static dyn Documented,
    context: Context,
}

/// `None` if the built-in state would never fall back.
pub(crate) fn with_fallback(context: &Context, name: &str) -> Option<Arc<dyn StateFunction>> {
    let built_in = context.job.registry.state(name).filter(|state| !state.lacks().is_empty())?;
    let may_fall_back = may_act(context) && may_serve(context, Kind::State, name);
    may_fall_back.then(|| Arc::new(WithFallback { built_in, context: context.clone() }) as _)
}

impl StateFunction for WithFallback {
    fn name(&self) -> &str {
        self.built_in.name()
    }

    fn owns(&self, argument: &str) -> bool {
        self.built_in.owns(argument)
    }

    fn prepare(&self, call: &StateCall, strict: bool) -> Result<Prepared> {
        let (name, is_given) = (self.name(), |key: &&&str| call.arguments.get(key).is_some_and(Value::is_truthy));
        let Some(lacking) = self.built_in.lacks().iter().find(is_given) else {
            return self.built_in.prepare(call, strict);
        };
        match describe(&self.context, Kind::State, name)? {
            Ok(provided) => {
                note_need(&self.context, format!("the argument `{lacking}` of the state `{name}`"));
                SaltState::new(&self.context, provided).prepare(call, strict)
            }
            Err(reasons) => fail!("Brine does not support the argument `{lacking}` of `{name}`{reasons}"),
        }
    }
}
