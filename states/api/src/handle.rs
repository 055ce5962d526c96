//! The handles through which a state reaches the host.

use crate::context::Context;
use crate::inputs::Inputs;
use crate::outcome::{Neighbour, StateCall};
use brine_host::{Host, Writer};
use std::ops::Deref;

/// What a check is given: the job's [`Context`], and all that a [`Host`] can look at.
#[derive(Clone, Copy)]
pub struct ReadHandle<'a> {
    pub context: &'a Context,
    call: Option<&'a StateCall>,
    pub(crate) inputs: Option<&'a Inputs>,
}

impl<'a> ReadHandle<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, call: None, inputs: None }
    }

    pub fn of_state(context: &'a Context, call: &'a StateCall) -> Self {
        Self { context, call: Some(call), inputs: None }
    }

    pub(crate) fn remembering(self, inputs: &'a Inputs) -> Self {
        Self { inputs: Some(inputs), ..self }
    }

    pub fn state_id(&self) -> &'a str {
        self.call.map_or("", |call| &call.id)
    }

    pub fn earlier_changes_pending(&self) -> bool {
        self.call.is_some_and(|call| call.earlier_changes_pending)
    }

    pub fn dependants(&self) -> impl Iterator<Item = &'a Neighbour> + use<'a> {
        self.call.into_iter().flat_map(|call| call.dependants.all())
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &'a Neighbour> + use<'a> {
        self.call.into_iter().flat_map(|call| call.dependencies.all())
    }
}

impl Deref for ReadHandle<'_> {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.context.host
    }
}

/// What a change is given: a [`ReadHandle`] that also leads to a [`Writer`].
pub struct WriteHandle<'a>(ReadHandle<'a>);

impl<'a> WriteHandle<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self(ReadHandle::new(context))
    }

    pub fn writer(&self) -> Writer<'a> {
        Writer::new(&self.context.host)
    }
}

impl<'a> Deref for WriteHandle<'a> {
    type Target = ReadHandle<'a>;

    fn deref(&self) -> &ReadHandle<'a> {
        &self.0
    }
}
