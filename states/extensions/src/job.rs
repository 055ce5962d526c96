//! What one job knows of its tree's extensions, and the processes that it keeps for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use brine_api::Context;
use brine_proto::Value;
use parking_lot::Mutex;

use crate::catalog::{Catalog, is_python};
use crate::{lookup, session};

/// What a job knows of its tree's extensions.
#[derive(Default)]
pub(crate) struct JobExtensions {
    /// Those that the job uses besides `base`. A later one's file hides an earlier one's.
    pub(crate) environments: Mutex<Vec<String>>,
    pub(crate) catalog: Mutex<Option<Arc<Catalog>>>,
    pub(crate) descriptions: Mutex<HashMap<String, lookup::Described>>,
    /// Python loads its modules again when this changes.
    pub(crate) generation: AtomicU64,
    pub(crate) idle: Mutex<Vec<session::Session>>,
    pub(crate) sessions_started: AtomicU64,
    /// Holds the unpacked files of a job that may not write to its `data_dir`.
    pub(crate) scratch: Mutex<Option<tempfile::TempDir>>,
}

pub(crate) fn catalog(context: &Context) -> Arc<Catalog> {
    let extensions = context.shared::<JobExtensions>();
    let mut catalog = extensions.catalog.lock();
    catalog.get_or_insert_with(|| Arc::new(Catalog::read(context, &extensions.environments.lock()))).clone()
}

/// Adds the extensions of these environments to those of `base`.
pub fn use_environments<'a>(context: &Context, environments: impl IntoIterator<Item = &'a str>) {
    let extensions = context.shared::<JobExtensions>();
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
    let extensions = context.shared::<JobExtensions>();
    extensions.generation.fetch_add(1, Ordering::Relaxed);
    extensions.descriptions.lock().retain(|file, _| !is_python(file));
}

/// Gives another try to the modules that did not load, since the host has changed.
pub fn retry_unavailable(context: &Context) {
    context.shared::<JobExtensions>().descriptions.lock().retain(|_, described| described.is_ok());
}

/// Lets the job's extensions exit. Without this they are ended with the job, and so are any daemons that they started.
pub fn finish(context: &Context) {
    let extensions = context.shared::<JobExtensions>();
    extensions.idle.lock().clear();
    extensions.scratch.lock().take();
}

pub(crate) fn is_dry(context: &Context) -> bool {
    context.opts.get("test").is_some_and(Value::is_truthy)
}

/// `context` as a dry run's, which a `prereq` needs in a real one too.
pub(crate) fn dry(context: &Context) -> Context {
    let mut context = context.clone();
    if !is_dry(&context)
        && let Value::Map(opts) = Arc::make_mut(&mut context.opts)
    {
        opts.insert("test", true);
    }
    context
}
