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
mod service;
mod ssh;
mod sysctl;
mod test;
mod timezone;
pub(crate) mod user;

use brine_proto::Value;

use crate::Result;
use crate::host::Host;
use crate::state::{Neighbour, Resource, StateFunction};
use crate::typed::{Documented, Field, Fields, Parameter, Plan, Reader, State};

const MODULES: &[&[&dyn Documented]] = &[
    archive::STATES,
    cmd::STATES,
    environ::STATES,
    event::STATES,
    salt::STATES,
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

/// The state function called `name`, such as `file.managed`.
pub fn find_state(name: &str) -> Option<&'static dyn StateFunction> {
    all().find(|state| state.name() == name).map(|state| state as &dyn StateFunction)
}

pub fn state_names() -> impl Iterator<Item = &'static str> {
    all().map(StateFunction::name)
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
