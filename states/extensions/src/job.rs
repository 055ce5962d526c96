//! What a run tells a job's extensions as it goes: which environments it uses, when to reload, and when to exit.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use brine_api::Context;

use crate::catalog::{Catalog, JobCatalog, is_python};
use crate::interpreter::Generation;
use crate::lookup::Descriptions;
use crate::salt::Offer;
use crate::session::Pool;
use crate::unpack::Scratch;

/// Adds the extensions of these environments to those of `base`.
pub fn use_environments<'a>(context: &Context, environments: impl IntoIterator<Item = &'a str>) {
    let job = context.shared::<JobCatalog>();
    let mut catalog = job.catalog.lock();
    let mut known = job.environments.lock();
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
            context.shared::<Descriptions>().0.lock().clear();
        }
    }
}

/// Makes the rest of the job load each module afresh, since what it imports may have been installed.
pub fn reload(context: &Context) {
    context.shared::<Generation>().reloads.fetch_add(1, Ordering::Relaxed);
    context.shared::<Descriptions>().0.lock().retain(|file, _| !is_python(file));
    context.shared::<Offer>().0.lock().clear();
}

/// Gives another try to the modules that did not load, since the host has changed.
pub fn retry_unavailable(context: &Context) {
    context.shared::<Descriptions>().0.lock().retain(|_, described| described.is_ok());
    context.shared::<Offer>().0.lock().retain(|_, found| found.is_ok());
    context.shared::<Generation>().changes.fetch_add(1, Ordering::Relaxed);
}

/// Lets the job's extensions exit. Without this they are ended with the job, and so are any daemons that they started.
pub fn finish(context: &Context) {
    context.shared::<Pool>().idle.lock().clear();
    context.shared::<Scratch>().0.lock().take();
}
