//! The `wait` form of a state, such as `cmd.wait`.

use brine_host::Result;
use brine_proto::Value;

use crate::arguments::{Field, Fields, Parameter, Reader};
use crate::handle::ReadHandle;
use crate::offline::Offline;
use crate::outcome::{Neighbour, Resource};
use crate::plan::Plan;
use crate::typed::State;

/// The `wait` form of a state: it acts only as a reaction.
pub struct OnWatch<S>(S);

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
    const OFFLINE: Offline = S::OFFLINE;

    fn validate(&self, unknown: &[String]) -> Result<()> {
        self.0.validate(unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        self.0.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        self.0.check_inputs(host)
    }

    fn check(&self, _: &ReadHandle) -> Result<()> {
        Ok(())
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        Ok(Plan::nothing(""))
    }

    fn react(&self, host: &ReadHandle, triggers: &[Neighbour]) -> Result<Plan> {
        self.0.react(host, triggers)
    }
}
