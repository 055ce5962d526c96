//! An extension's state function, as the lifecycle sees it. It cannot plan, so it is told whether the run is dry.

use brine_api::dry_run::note_unknown_change;
use brine_api::hints::closest_hint;
use brine_api::state::{Plan, Prepared, PreparedState, StateFunction};
use brine_api::{Context, Neighbour, Outcome, Resource, Result, StateCall, fail};
use brine_proto::{Map, Value, map};

use crate::history;
use crate::mode::dry;
use crate::provided::{Origin, Provided};

pub(crate) struct ExtensionState(pub(crate) Provided);

impl StateFunction for ExtensionState {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn owns(&self, argument: &str) -> bool {
        argument == "timeout" && self.0.signature.has(argument)
    }

    fn shares(&self, argument: &str) -> bool {
        self.0.signature.has(argument) || (argument == "timeout" && self.0.signature.takes(argument))
    }

    fn prepare(&self, call: &StateCall, _strict: bool) -> Result<Prepared> {
        // The tree's states call Brine's, which take their own locks.
        self.bind(call, Vec::new())
    }
}

impl ExtensionState {
    pub(crate) fn bind(&self, call: &StateCall, resources: Vec<Resource>) -> Result<Prepared> {
        let (name, signature) = (&self.0.name, &self.0.signature);
        let mut given = call.arguments.keys().map(Value::to_string);
        if let Some(key) = given.find(|key| key != "name" && !key.starts_with("__") && !signature.takes(key)) {
            fail!("`{name}` has no argument `{key}`{}", closest_hint("argument", &key, signature.names()));
        }
        let is_missing = |parameter: &&str| !parameter.starts_with("__") && !call.arguments.contains_key(parameter);
        if let Some(missing) = signature.required().find(is_missing) {
            fail!("`{name}` needs the argument `{missing}`");
        }
        Ok(Prepared {
            state: Box::new(Bound { function: self.0.clone(), call: call.clone(), resources }),
            warnings: Vec::new(),
        })
    }
}

struct Bound {
    function: Provided,
    call: StateCall,
    resources: Vec<Resource>,
}

impl PreparedState for Bound {
    fn resources(&self) -> Vec<Resource> {
        self.resources.clone()
    }

    fn plan(&self, _: &Context) -> Result<Box<dyn Plan + '_>> {
        Ok(Box::new(Request { state: self, triggers: None }))
    }

    fn reacts(&self) -> bool {
        self.function.reacts
    }

    fn plan_reaction(&self, _: &Context, triggers: &[Neighbour]) -> Result<Box<dyn Plan + '_>> {
        Ok(Box::new(Request { state: self, triggers: Some(triggers.to_vec()) }))
    }
}

struct Request<'a> {
    state: &'a Bound,
    /// Present for a reaction.
    triggers: Option<Vec<Neighbour>>,
}

impl Plan for Request<'_> {
    fn predict(self: Box<Self>, context: &Context) -> Outcome {
        let outcome = self.apply(&dry(context));
        if outcome.has_changes() {
            note_unknown_change(context);
        }
        outcome
    }

    fn apply(self: Box<Self>, context: &Context) -> Outcome {
        let outcome = self.make(context).unwrap_or_else(|error| Outcome::failed(error.to_string()));
        match &self.state.function.origin {
            Origin::Tree => outcome,
            Origin::Salt(release) => Outcome { served_by: Some(release.clone()), ..outcome },
        }
    }
}

impl Request<'_> {
    fn make(&self, context: &Context) -> Result<Outcome> {
        let Bound { function: provided, call, resources } = self.state;
        let mut context = context.clone();
        context.host.held_locks.extend(resources.iter().map(Resource::to_string));
        let context = &context;
        let mut arguments = call.arguments.clone();
        let mut request = map! {"request" => "state", "id" => &call.id, "sls" => &call.sls};
        let function = if self.triggers.is_some() { "mod_watch" } else { provided.function() };
        if let Some(triggers) = &self.triggers {
            arguments.insert("sfun", provided.function());
            let described = |state: &Neighbour| {
                map! {"__id__" => &state.id, "name" => &state.name, "state" => &state.module, "fun" => &state.function}
            };
            request.insert("changed", triggers.iter().map(described).collect::<Value>());
        }
        request.extend([("function", Value::from(function)), ("kwargs", arguments.into())]);
        let globals = history::globals(context, &provided.file);
        request.extend((!globals.is_empty()).then_some(("globals", globals)));
        let returned = provided.ask(context, function, request)?.result?;
        outcome(&returned).or_else(|fault| fail!("`{function}` of {} returned {fault}: {returned}", provided.file))
    }
}

fn outcome(returned: &Value) -> Result<Outcome, String> {
    let returned = returned.as_map().ok_or_else(|| format!("{}, not a mapping", returned.kind()))?;
    let field = |key| returned.get(key).unwrap_or(&Value::Null);
    let result = match returned.get("result") {
        Some(Value::Null) => None,
        // Python's states give the likes of `changed and not errors`.
        Some(result) => Some(result.is_truthy()),
        None => return Err("no `result`".to_owned()),
    };
    let changes = match field("changes") {
        Value::Map(changes) => changes.clone(),
        Value::Null => Map::new(),
        _ => return Err("`changes` that are not a mapping".to_owned()),
    };
    let warnings = field("warnings").one_or_many().iter().map(Value::to_string).collect();
    let comment = field("comment").one_or_many().iter().map(Value::to_string).collect::<Vec<_>>().join("\n");
    let still_reacts = field("force_mod_watch").is_truthy();
    let mut whole = Outcome { result, changes, comment, warnings, still_reacts, served_by: None };
    for part in field("sub_state_run").one_or_many() {
        let low = part.get("low");
        let id = ["__id__", "name"].iter().find_map(|key| low?.get(key)).map(Value::to_string).unwrap_or_default();
        absorb(&mut whole, &id, outcome(part).map_err(|fault| format!("a `sub_state_run` with {fault}"))?);
    }
    Ok(whole)
}

/// Salt lists the states that a state has run as results of their own. Here a run's states are fixed when it begins.
fn absorb(whole: &mut Outcome, id: &str, part: Outcome) {
    if part.result != Some(true) && whole.result != Some(false) {
        whole.result = part.result;
    }
    whole.comment = format!("{}\n{id}: {}", whole.comment, part.comment).trim_start().to_owned();
    whole.warnings.extend(part.warnings);
    if !part.changes.is_empty() {
        let mut parts = whole.changes.get("sub_state_run").map(Value::one_or_many).unwrap_or_default().to_vec();
        parts.push(map! {id => part.changes}.into());
        whole.changes.insert("sub_state_run", parts);
    }
}
