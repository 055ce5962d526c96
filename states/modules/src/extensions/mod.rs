//! A tree's own functions, states, grains and pillar, which run in child processes. docs/extending.md has the protocol.
//!
//! [`catalog`] says which files might provide a name, without running any. [`lookup`] asks those files what they do
//! provide. Each question is an exchange in a [`session`], during which the child may make [`callbacks`]. One process,
//! the [`python`] host, serves all of a job's Python files.

mod callbacks;
mod catalog;
mod data;
mod history;
mod lookup;
mod objects;
mod python;
mod session;
mod state;
mod unpack;
mod values;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use brine_proto::Value;
use parking_lot::Mutex;

use self::catalog::Catalog;
pub use self::catalog::has_extensions;
pub use self::data::{external_pillar, grains};
pub(crate) use self::history::History;
pub use self::history::{add_to_history, begin_history};
pub use self::lookup::depends_on_the_host;
use self::lookup::might_provide;
pub(crate) use self::lookup::{Kind, documented, find, has_function};
pub(crate) use self::objects::{call_for_objects, is_python_function, operate};
pub(crate) use self::python::render;
pub use self::python::{Inspected, inspect_once, warn_of_broken_files};
pub(crate) use self::session::{Callers, Lease};
pub(crate) use self::state::ExtensionState;
use crate::Context;

/// What a job knows of its tree's extensions.
#[derive(Default)]
struct Extensions {
    /// Those that the job uses besides `base`. A later one's file hides an earlier one's.
    environments: Mutex<Vec<String>>,
    catalog: Mutex<Option<Arc<Catalog>>>,
    descriptions: Mutex<HashMap<String, lookup::Described>>,
    /// Python loads its modules again when this changes.
    generation: AtomicU64,
    idle: Mutex<Vec<session::Session>>,
    sessions_started: AtomicU64,
    /// Holds the unpacked files of a job that may not write to its `data_dir`.
    scratch: Mutex<Option<tempfile::TempDir>>,
}

fn catalog(context: &Context) -> Arc<Catalog> {
    let extensions = context.shared::<Extensions>();
    let mut catalog = extensions.catalog.lock();
    catalog.get_or_insert_with(|| Arc::new(Catalog::read(context, &extensions.environments.lock()))).clone()
}

/// Adds the extensions of these environments to those of `base`.
pub fn use_environments<'a>(context: &Context, environments: impl IntoIterator<Item = &'a str>) {
    let extensions = context.shared::<Extensions>();
    let mut catalog = extensions.catalog.lock();
    let mut known = extensions.environments.lock();
    let before = known.len();
    for environment in environments {
        if environment != "base" && !known.iter().any(|known| known == environment) {
            known.push(environment.to_owned());
        }
    }
    if let Some(old) = catalog.as_mut().filter(|_| known.len() > before) {
        let new = Catalog::read(context, &known);
        if !new.has_same_files(old) {
            *old = Arc::new(new);
            extensions.descriptions.lock().clear();
        }
    }
}

/// Makes the rest of the job load each module afresh, since what it imports may have been installed.
pub fn reload(context: &Context) {
    let extensions = context.shared::<Extensions>();
    extensions.generation.fetch_add(1, Ordering::Relaxed);
    extensions.descriptions.lock().retain(|file, _| !catalog::is_python(file));
}

/// Gives another try to the modules that did not load, since the host has changed.
pub fn retry_unavailable(context: &Context) {
    context.shared::<Extensions>().descriptions.lock().retain(|_, described| described.is_ok());
}

/// Lets the job's extensions exit. Without this they are ended with the job, and so are any daemons that they started.
pub fn finish(context: &Context) {
    let extensions = context.shared::<Extensions>();
    extensions.idle.lock().clear();
    extensions.scratch.lock().take();
}

/// Whether a tree's file might turn out to provide the state function `name`. Starts nothing.
pub fn might_provide_state(context: &Context, name: &str) -> bool {
    might_provide(context, Kind::State, name, crate::states::built_in(name).is_some())
}

/// Whether a tree's file might turn out to stand in for the built-in function `name`. Starts nothing.
pub fn might_replace_function(context: &Context, name: &str) -> bool {
    might_provide(context, Kind::Function, name, true)
}

fn is_dry(context: &Context) -> bool {
    context.opts.get("test").is_some_and(Value::is_truthy)
}

/// `context` as a dry run's, which a `prereq` needs in a real one too.
fn dry(context: &Context) -> Context {
    let mut context = context.clone();
    if !is_dry(&context)
        && let Value::Map(opts) = Arc::make_mut(&mut context.opts)
    {
        opts.insert("test", true);
    }
    context
}
