//! Presents a [`State`] to the lifecycle.

use std::marker::PhantomData;

use brine_host::{Error, Result, fail};
use brine_proto::{Map, map};

use crate::arguments::{Field, Parameter, Reader};
use crate::context::Context;
use crate::dry_run;
use crate::handle::{ReadHandle, WriteHandle};
use crate::hints::{Kind, closest_hint, how_to_add_salt, is_left_to_salt};
use crate::inputs::{CheckedInputs, Inputs};
use crate::offline::Offline;
use crate::outcome::{Neighbour, Outcome, Resource, StateCall};
use crate::plan::Plan;
use crate::state::{self, Documented, Installs, Prefetched, Prepared, PreparedState, StateFunction};
use crate::typed::State;

/// The [`State`] `S` under a name, with an example for the reference.
pub struct Declared<S> {
    name: &'static str,
    example: &'static str,
    positions: Option<&'static str>,
    state: PhantomData<fn() -> S>,
}

impl<S> Declared<S> {
    pub const fn new(name: &'static str, example: &'static str) -> Self {
        Self { name, example, positions: None, state: PhantomData }
    }

    /// Names Salt's first parameters after `name`, with spaces between them. Without this, the required parameters
    /// are the ones that can be given by position.
    pub const fn by_position(self, parameters: &'static str) -> Self {
        Self { positions: Some(parameters), ..self }
    }
}

impl<S: State> Documented for Declared<S> {
    fn doc(&self) -> &'static str {
        S::DOC
    }

    fn example(&self) -> &'static str {
        self.example
    }

    fn parameters(&self) -> Vec<Parameter> {
        S::parameters()
    }

    fn positions(&self) -> Vec<&'static str> {
        if let Some(listed) = self.positions {
            return listed.split(' ').collect();
        }
        let after_name = S::parameters().into_iter().filter(|parameter| parameter.name != "name");
        after_name.take_while(|parameter| parameter.required).map(|parameter| parameter.name).collect()
    }

    fn offline(&self) -> Offline {
        S::OFFLINE
    }

    fn lacks(&self) -> &'static [&'static str] {
        S::LACKS
    }

    fn inert(&self) -> &'static [&'static str] {
        S::INERT
    }
}

impl<S: State> StateFunction for Declared<S> {
    fn name(&self) -> &str {
        self.name
    }

    fn owns(&self, argument: &str) -> bool {
        S::OWNS.contains(&argument)
    }

    fn prepare(&self, call: &StateCall, strict: bool) -> Result<Prepared> {
        let function = self.name;
        let mut reader = Reader::new(function, &call.arguments);
        let mut state = <S as Field>::take(&mut reader, "", None)?;
        let (mut unknown, mut warnings) = (Vec::new(), Vec::new());
        for (key, value) in reader.left_over() {
            let key = key.to_string();
            if S::LACKS.contains(&key.as_str()) {
                if !value.is_truthy() {
                    continue;
                }
                return Err(lacking_argument(function, &key));
            }
            if key == "name" || key.starts_with("__") || key.starts_with("win_") || S::INERT.contains(&key.as_str()) {
                continue;
            }
            let hint = closest_hint("argument", &key, S::parameters().iter().map(|parameter| parameter.name));
            unknown.push(key.clone());
            let variables = state.takes_variables().map(|variables| variables.underlay(map! {&key => value.clone()}));
            let fate = match variables {
                // Trees pass variables this way on purpose, so only a likely misspelling gets a warning.
                Some(()) if hint.is_empty() => continue,
                Some(()) => "only its template gets it",
                None => "it is ignored",
            };
            if strict {
                fail!("`{function}` has no argument `{key}`{hint}");
            }
            warnings.push(format!("`{function}` has no argument `{key}`, so {fate}{hint}"));
        }
        state.validate(&unknown)?;
        let call = StateCall {
            id: call.id.clone(),
            sls: call.sls.clone(),
            arguments: Map::new(),
            dependants: call.dependants.clone(),
            dependencies: call.dependencies.clone(),
            earlier_changes_pending: call.earlier_changes_pending,
        };
        Ok(Prepared { state: Box::new(Bound { state, call, inputs: Inputs::default() }), warnings })
    }
}

/// The error for an argument that only Salt's version of a state has.
pub fn lacking_argument(function: &str, argument: &str) -> Error {
    let hint =
        format!("\nhint: a minion that has Salt leaves such a state to it; to get Salt, {}", how_to_add_salt(false));
    let hint = if is_left_to_salt(Kind::State, function) { &hint } else { "" };
    Error::new(format!("Brine does not support the argument `{argument}` of `{function}`{hint}"))
}

struct Bound<S> {
    state: S,
    call: StateCall,
    inputs: Inputs,
}

impl<S: State> PreparedState for Bound<S> {
    fn resources(&self) -> Vec<Resource> {
        self.state.resources()
    }

    fn plan(&self, context: &Context) -> Result<Box<dyn state::Plan + '_>> {
        self.planned(context, None)
    }

    fn prefetch(&self, context: &Context) -> Result<Prefetched> {
        self.state.prefetch(&ReadHandle::of_state(context, &self.call))
    }

    fn check_inputs(&self, context: &Context) -> CheckedInputs {
        let inputs = Inputs::default();
        let results = self.state.check_inputs(&ReadHandle::of_state(context, &self.call).remembering(&inputs));
        CheckedInputs {
            errors: results.into_iter().filter_map(Result::err).collect(),
            supplied: inputs.supplied.into_inner(),
        }
    }

    fn reacts(&self) -> bool {
        S::REACTS
    }

    fn plan_reaction(&self, context: &Context, triggers: &[Neighbour]) -> Result<Box<dyn state::Plan + '_>> {
        self.planned(context, Some(triggers.to_vec()))
    }
}

impl<S: State> Bound<S> {
    fn check_and_plan(&self, context: &Context, triggers: Option<&[Neighbour]>) -> Result<Plan> {
        let host = ReadHandle::of_state(context, &self.call).remembering(&self.inputs);
        match triggers {
            Some(triggers) => self.state.react(&host, triggers),
            None => self.state.plan(self.state.check(&host)?),
        }
    }

    /// A check that fails for lack of something still gives a plan, because a dry run may excuse the lack.
    fn planned(&self, context: &Context, triggers: Option<Vec<Neighbour>>) -> Result<Box<dyn state::Plan + '_>> {
        match self.check_and_plan(context, triggers.as_deref()) {
            Err(error) if error.lack().is_none() => Err(error),
            plan => Ok(Box::new(Planned { bound: self, triggers, plan })),
        }
    }
}

struct Planned<'a, S> {
    bound: &'a Bound<S>,
    /// Present for a reaction.
    triggers: Option<Vec<Neighbour>>,
    plan: Result<Plan>,
}

impl<S: State> state::Plan for Planned<'_, S> {
    fn prepare(&mut self, context: &Context) {
        let plan = std::mem::replace(&mut self.plan, Ok(Plan::nothing("")));
        let replan = || self.bound.check_and_plan(context, self.triggers.as_deref());
        // A preparation is made only once, even if the new plan asks for it again.
        self.plan = plan.and_then(|plan| plan.prepared(&WriteHandle::new(context), replan)).map(|mut plan| {
            plan.take_preparation();
            plan
        });
    }

    fn installs(&self) -> Installs {
        self.plan.as_ref().map_or(Installs::Other, Plan::installs)
    }

    fn is_empty(&self) -> bool {
        self.plan.as_ref().map_or(true, Plan::is_empty)
    }

    fn steps(&self) -> Vec<String> {
        self.plan.as_ref().map(Plan::describe).unwrap_or_default()
    }

    fn predict(self: Box<Self>, context: &Context) -> Outcome {
        dry_run::predict(context, &self.bound.call, &self.bound.state.resources(), self.plan)
    }

    fn apply(mut self: Box<Self>, context: &Context) -> Outcome {
        self.prepare(context);
        match self.plan {
            // A reaction is confirmed by the ordinary check: a service that was restarted must be running.
            Ok(plan) => plan.apply_and_confirm(&WriteHandle::new(context), || self.bound.check_and_plan(context, None)),
            Err(error) => Outcome::failed(error.to_string()),
        }
    }
}
