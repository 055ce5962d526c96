//! How states reach the host. A check is handed a [`Host`], which only looks; a change is handed a [`Writer`].

pub(crate) mod accounts;
pub(crate) mod checksum;
pub(crate) mod content;
pub(crate) mod download;
mod drafts;
pub(crate) mod files;
pub mod http;
pub(crate) mod inputs;
pub(crate) mod labels;
pub(crate) mod mounts;
pub(crate) mod packages;
pub(crate) mod path;
pub(crate) mod program;
mod script;
pub(crate) mod shell;
pub(crate) mod signature;
pub(crate) mod source;
pub(crate) mod systemd;
pub(crate) mod text;
pub(crate) mod walk;
mod write;

use std::ops::Deref;

use self::inputs::Inputs;
use crate::Context;
use crate::state::{Neighbour, StateCall};

/// The read-only handle. The one place it writes to is Brine's own cache of downloads.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub context: &'a Context,
    call: Option<&'a StateCall>,
    inputs: Option<&'a Inputs>,
}

impl<'a> Host<'a> {
    pub(crate) fn new(context: &'a Context) -> Self {
        Self { context, call: None, inputs: None }
    }

    pub(crate) fn of_state(context: &'a Context, call: &'a StateCall) -> Self {
        Self { context, call: Some(call), inputs: None }
    }

    pub(crate) fn remembering(self, inputs: &'a Inputs) -> Self {
        Self { inputs: Some(inputs), ..self }
    }

    pub(crate) fn state_id(&self) -> &'a str {
        self.call.map_or("", |call| &call.id)
    }

    pub(crate) fn earlier_changes_pending(&self) -> bool {
        self.call.is_some_and(|call| call.earlier_changes_pending)
    }

    pub(crate) fn dependants(&self) -> &'a [Neighbour] {
        self.call.map_or(&[], |call| &call.dependants)
    }

    pub(crate) fn dependencies(&self) -> &'a [Neighbour] {
        self.call.map_or(&[], |call| &call.dependencies)
    }
}

/// The writing handle.
pub(crate) struct Writer<'a>(Host<'a>);

impl<'a> Writer<'a> {
    pub(crate) fn new(context: &'a Context) -> Self {
        Self(Host::new(context))
    }
}

impl<'a> Deref for Writer<'a> {
    type Target = Host<'a>;

    fn deref(&self) -> &Host<'a> {
        &self.0
    }
}
