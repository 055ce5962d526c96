//! Presents a [`State`] to the lifecycle.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use brine_proto::{Map, map};
use parking_lot::Mutex;

use super::{Effect, Field, Parameter, Plan, Reader, State};
use crate::error::Lack;
use crate::function::closest_hint;
use crate::host::inputs::Inputs;
use crate::host::{Host, Writer};
use crate::state::{self, Neighbour, Outcome, Prepared, PreparedState, Resource, StateCall, StateFunction};
use crate::{Context, Result, fail};

/// A state function with what the reference says of it.
pub(crate) trait Documented: StateFunction {
    fn doc(&self) -> &'static str;
    /// Arguments, as the inside of a YAML flow mapping.
    fn example(&self) -> &'static str;
    fn parameters(&self) -> Vec<Parameter>;
    fn lacks(&self) -> &'static [&'static str];
    fn inert(&self) -> &'static [&'static str];
}

pub(crate) struct Declared<S> {
    name: &'static str,
    example: &'static str,
    state: PhantomData<fn() -> S>,
}

impl<S> Declared<S> {
    pub(crate) const fn new(name: &'static str, example: &'static str) -> Self {
        Self { name, example, state: PhantomData }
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
                fail!("Brine does not support the argument `{key}` of `{function}`");
            }
            if key == "name" || key.starts_with("__") || key.starts_with("win_") || S::INERT.contains(&key.as_str()) {
                continue;
            }
            let hint = closest_hint("argument", &key, S::parameters().iter().map(|parameter| parameter.name));
            unknown.push(key.clone());
            let variables = state.takes_variables().map(|variables| variables.underlay(map! {&key => value.clone()}));
            let fate = match variables {
                // Trees pass variables this way on purpose, so only a likely misspelling is worth a word.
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

    fn check_inputs(&self, context: &Context) -> Vec<crate::Error> {
        self.state.check_inputs(&Host::of_state(context, &self.call)).into_iter().filter_map(Result::err).collect()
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
        let host = Host::of_state(context, &self.call).remembering(&self.inputs);
        match triggers {
            Some(triggers) => self.state.react(&host, triggers),
            None => self.state.plan(self.state.check(&host)?),
        }
    }

    /// A lack is kept as a plan, because a dry run may yet excuse it.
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
    fn is_empty(&self) -> bool {
        self.plan.as_ref().map_or(true, Plan::is_empty)
    }

    fn predict(self: Box<Self>, context: &Context) -> Outcome {
        let call = &self.bound.call;
        let shared = context.shared::<Mutex<Foreseen>>();
        let mut foreseen = shared.lock();
        let resources = self.bound.state.resources();
        let paths = || {
            resources.iter().filter_map(|resource| if let Resource::Path(path) = resource { Some(path) } else { None })
        };
        let mut plan = match self.plan {
            Ok(plan) => plan,
            Err(error) => {
                let excused = match error.lack() {
                    Some(Lack::Folder) => true,
                    _ if !call.earlier_changes_pending => false,
                    Some(Lack::Path(path)) => foreseen.anything || foreseen.touches(path),
                    _ => foreseen.anything || !call.dependencies.is_empty(),
                };
                if !excused {
                    return Outcome::failed(error.to_string());
                }
                foreseen.anything |= paths().next().is_none();
                foreseen.trees.extend(paths().cloned());
                return Outcome::pending(format!("Depends on an earlier change: {error}"), Map::new());
            }
        };
        let overtaken = paths().find(|path| call.earlier_changes_pending && foreseen.paths.contains(*path));
        for effect in plan.effects() {
            foreseen.record(&effect);
        }
        drop(foreseen);
        let caveat = plan.take_preparation().map(|preparation| preparation.caveat).filter(|caveat| !caveat.is_empty());
        let mut outcome = plan.predict(&Writer::new(context));
        outcome.comment.extend(caveat.into_iter().flat_map(|caveat| ["\n", caveat]));
        if let Some(path) = overtaken {
            outcome.comment = format!("{}\nDepends on an earlier change to {}", outcome.comment, path.display());
        }
        outcome
    }

    fn apply(self: Box<Self>, context: &Context) -> Outcome {
        let host = Writer::new(context);
        let replan = || self.bound.check_and_plan(context, self.triggers.as_deref());
        match self.plan.and_then(|plan| plan.prepared(&host, replan)) {
            // A reaction is confirmed by the ordinary check: a service that was restarted must be running.
            Ok(plan) => plan.apply_and_confirm(&host, || self.bound.check_and_plan(context, None)),
            Err(error) => Outcome::failed(error.to_string()),
        }
    }
}

/// Notes that a state of a dry run would have changed something, and that it is not known what.
pub(crate) fn foresee_anything(context: &Context) {
    context.shared::<Mutex<Foreseen>>().lock().anything = true;
}

/// What the earlier states of a dry run would have changed.
#[derive(Default)]
struct Foreseen {
    paths: HashSet<PathBuf>,
    trees: HashSet<PathBuf>,
    anything: bool,
}

impl Foreseen {
    fn record(&mut self, effect: &Effect) {
        match *effect {
            Effect::None => {}
            Effect::Path(path) => drop(self.paths.insert(path.to_owned())),
            Effect::Tree(path) => {
                self.paths.insert(path.to_owned());
                self.trees.insert(path.to_owned());
            }
            Effect::Unknown => self.anything = true,
        }
    }

    fn touches(&self, path: &Path) -> bool {
        self.paths.contains(path) || path.ancestors().any(|ancestor| self.trees.contains(ancestor))
    }
}
