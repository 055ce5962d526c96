//! The built-in state functions.

mod alias;
pub(crate) mod alternatives;
mod archive;
pub(crate) mod cmd;
mod cron;
mod debconf;
mod environ;
mod event;
pub(crate) mod file;
mod git;
pub(crate) mod grains;
pub(crate) mod group;
mod hosts;
mod ini;
mod kmod;
mod locale;
mod module;
mod mount;
pub(crate) mod pkg;
mod pkgrepo;
mod python;
mod salt;
mod saltutil;
mod service;
mod ssh;
mod sysctl;
mod test;
mod timezone;
pub(crate) mod user;

use std::ops::Deref;
use std::sync::Arc;

use brine_proto::Value;

use crate::extensions::{self, ExtensionState, Kind};
use crate::host::Host;
use crate::state::{Neighbour, Resource, StateFunction};
use crate::typed::{Documented, Field, Fields, Parameter, Plan, Reader, State};
use crate::{Context, Result, fail};

const MODULES: &[&[&dyn Documented]] = &[
    archive::STATES,
    cmd::STATES,
    environ::STATES,
    event::STATES,
    salt::STATES,
    saltutil::STATES,
    grains::STATES,
    module::STATES,
    alias::STATES,
    alternatives::STATES,
    cron::STATES,
    debconf::STATES,
    git::STATES,
    group::STATES,
    hosts::STATES,
    kmod::STATES,
    locale::STATES,
    mount::STATES,
    python::STATES,
    ssh::STATES,
    sysctl::STATES,
    timezone::STATES,
    user::STATES,
    pkg::STATES,
    pkgrepo::STATES,
    service::STATES,
    file::STATES,
    ini::STATES,
    test::STATES,
];

pub(crate) fn all() -> impl Iterator<Item = &'static dyn Documented> {
    MODULES.iter().copied().flatten().copied()
}

pub(crate) fn built_in(name: &str) -> Option<&'static dyn Documented> {
    all().find(|state| state.name() == name)
}

#[derive(Clone)]
pub enum FoundState {
    BuiltIn(&'static dyn StateFunction),
    Extension(Arc<dyn StateFunction>),
}

impl Deref for FoundState {
    type Target = dyn StateFunction;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::BuiltIn(function) => *function,
            Self::Extension(function) => &**function,
        }
    }
}

/// The state function called `name`, such as `file.managed`: the tree's own, or else Brine's.
pub fn find_state(context: &Context, name: &str) -> Result<FoundState> {
    match extensions::find(context, Kind::State, name, built_in(name).is_some())? {
        Ok(provided) => Ok(FoundState::Extension(Arc::new(ExtensionState(provided)))),
        Err(reasons) => find_built_in(name, &reasons),
    }
}

/// Brine's own state function called `name`.
pub fn built_in_state(name: &str) -> Option<&'static dyn StateFunction> {
    built_in(name).map(|state| state as &dyn StateFunction)
}

/// `reasons` say why the tree does not have it.
pub(crate) fn find_built_in(name: &str, reasons: &str) -> Result<FoundState> {
    let Some(function) = built_in(name) else {
        let hint =
            crate::hints::for_missing(Kind::State, name, all().filter(|_| reasons.is_empty()).map(StateFunction::name));
        fail!("the state function `{name}` is not available{reasons}{hint}");
    };
    Ok(FoundState::BuiltIn(function))
}

/// The `wait` form of a state: it acts only as a reaction.
struct OnWatch<S>(S);

impl<S: State> Field for OnWatch<S> {
    fn take(reader: &mut Reader, name: &'static str, default: Option<Value>) -> Result<Self> {
        S::take(reader, name, default).map(Self)
    }

    fn describe(name: &'static str, doc: &'static str, default: Option<Value>, into: &mut Vec<Parameter>) {
        S::describe(name, doc, default, into);
    }
}

impl<S: State> Fields for OnWatch<S> {
    const DOC: &'static str =
        " Does nothing by itself, and runs when a state that it watches or listens to has changed.\n";
}

impl<S: State> State for OnWatch<S> {
    type Facts = ();
    const LACKS: &[&str] = S::LACKS;
    const INERT: &[&str] = S::INERT;
    const OWNS: &[&str] = S::OWNS;
    const REACTS: bool = true;

    fn validate(&self, unknown: &[String]) -> Result<()> {
        self.0.validate(unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        self.0.resources()
    }

    fn check_inputs(&self, host: &Host) -> Vec<Result<()>> {
        self.0.check_inputs(host)
    }

    fn check(&self, _: &Host) -> Result<()> {
        Ok(())
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        Ok(Plan::nothing(""))
    }

    fn react(&self, host: &Host, triggers: &[Neighbour]) -> Result<Plan> {
        self.0.react(host, triggers)
    }
}
