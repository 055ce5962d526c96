//! Functions that inspect or manage the host: commands, files, packages, services and users.

mod accounts;
pub(crate) mod cmd;
mod file;
mod find;
mod grains;
mod http;
mod pkg;
mod service;
mod status;
mod sys;

use brine_proto::{Map, Value};

use crate::function::{Call, Function, Reach, closest_hint};
use crate::host::Writer;
use crate::host::inputs::Inputs;
use crate::typed::{Fields, Reader, State};
use crate::{Context, Result, fail};

pub(super) const MODULES: &[&[Function]] = &[
    cmd::FUNCTIONS,
    file::FUNCTIONS,
    grains::FUNCTIONS,
    http::FUNCTIONS,
    accounts::FUNCTIONS,
    status::FUNCTIONS,
    sys::FUNCTIONS,
    pkg::FUNCTIONS,
    service::FUNCTIONS,
];

type Run = fn(&Context, &Call) -> Result<Value>;

pub(super) const fn acts(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { name, parameters, doc, reach: Reach::Acts, run }
}

pub(super) const fn reads(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { reach: Reach::ReadsHost, ..acts(name, parameters, doc, run) }
}

pub(super) const fn computes(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { reach: Reach::Data, ..acts(name, parameters, doc, run) }
}

/// The context in the environment that the call's `saltenv` names.
fn in_environment(context: &Context, call: &Call) -> Result<Context> {
    let mut context = context.clone();
    if let Some(saltenv) = call.optional_text("saltenv")? {
        context.saltenv = saltenv;
    }
    Ok(context)
}

/// Does what the state `S` does with `arguments`, and returns its changes.
fn apply_state<S: State>(context: &Context, call: &Call, arguments: &Map) -> Result<Map> {
    let state = parse_strictly::<S>(call, arguments)?;
    state.validate(&[])?;
    let host = Writer::new(context);
    let inputs = Inputs::default();
    let plan = || state.plan(state.check(&host.remembering(&inputs))?);
    plan()?.prepared(&host, plan)?.apply_and_confirm(&host, plan).into_changes()
}

/// Parses `arguments`, of which none may be unknown.
fn parse_strictly<T: Fields>(call: &Call, arguments: &Map) -> Result<T> {
    let mut reader = Reader::new(call.function, arguments);
    let parsed = T::take(&mut reader, "", None)?;
    if let Some(key) = reader.left_over().map(|(key, _)| key.to_string()).find(|key| !key.starts_with("__")) {
        let hint = closest_hint("argument", &key, T::parameters().iter().map(|parameter| parameter.name));
        fail!("`{}` has no argument `{key}`{hint}", call.function);
    }
    Ok(parsed)
}
