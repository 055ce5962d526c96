//! `__lowstate__` and `__running__`: the states of a run, and the results so far.

use std::sync::Arc;

use brine_api::Context;
use brine_proto::job::{StateResult, states_value};
use brine_proto::{Map, Value, map};
use parking_lot::Mutex;

use crate::catalog::{Folder, Provider, catalog};
use crate::scope::{History, Scope};

fn reads_history(provider: &Provider) -> bool {
    provider.mentions("__running__") || provider.mentions("__lowstate__")
}

/// Starts the history of a run of `states` in `context`. Nothing is kept unless one of the tree's states might read it.
pub fn begin_history(context: &mut Context, states: impl FnOnce() -> Value) {
    let is_wanted = catalog(context).providers(Folder::States).iter().any(reads_history);
    let history = is_wanted.then(|| Arc::new(History { states: states(), results: Mutex::default() }));
    Scope::edit(context, |scope| scope.history = history);
}

pub fn add_to_history(context: &Context, result: &StateResult) {
    if let Some(history) = Scope::of(context).history {
        history.results.lock().push(result.clone());
    }
}

/// The names that a state of `file` finds among its globals.
pub(crate) fn globals(context: &Context, file: &str) -> Map {
    let is_its = |provider: &Provider| provider.path == file && reads_history(provider);
    match Scope::of(context).history {
        Some(history) if catalog(context).providers(Folder::States).iter().any(is_its) => map! {
            "__lowstate__" => history.states.clone(),
            "__running__" => states_value(history.results.lock().iter()),
        },
        _ => Map::new(),
    }
}
