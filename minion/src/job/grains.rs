//! A job's grains: the detected ones, the tree's own over them, and the operator's over both.

use brine_api::Context;
use brine_builtin::grains::{self, Collected, GrainSources, persisted};
use brine_proto::Map;

use crate::registry::REGISTRY;

/// The modules whose functions use grains or render templates. Other jobs do not start Python for `_grains`.
const USE_GRAINS: [&str; 8] = ["state", "grains", "pillar", "config", "match", "mine", "slsutil", "cp"];

/// Whether a job of this function runs the tree's `_grains`, rather than take what they last gave.
pub(super) fn needs_fresh(function: &str) -> bool {
    function.split('.').next().is_some_and(|module| USE_GRAINS.contains(&module))
        || ["saltutil.sync_all", "saltutil.sync_grains"].contains(&function)
        || (REGISTRY.function(function).is_none() && function.contains('.'))
}

/// Sets the job's grains, and returns them.
pub(super) fn assemble(context: &Context, detected: &Collected, sources: &GrainSources, fresh: bool) -> Map {
    let warn = |warnings: &[String]| warnings.iter().for_each(|warning| context.warn(warning));
    let lay_over = |own: Map| {
        let mut found = detected.grains.clone();
        found.extend(own);
        let layered = grains::layer(found, sources);
        warn(&layered.warnings);
        context.set_grains(layered.grains.clone());
        layered.grains
    };
    warn(&detected.warnings);
    // The stored copy is what the daemon reports to its master, so a job on a local tree neither reads nor writes it.
    let has_master = context.opts.get("file_client").is_some_and(|client| client.as_str() == Some("remote"));
    if !fresh {
        return lay_over(if has_master { persisted::load_trees(&sources.data_dir) } else { Map::new() });
    }
    let without_own = lay_over(Map::new());
    let own = brine_extensions::grains(context);
    if has_master
        && context.check_running().is_ok()
        && let Err(error) = persisted::store_trees(&sources.data_dir, &own)
    {
        context.warn(&format!("the master cannot target by the tree's own grains: {error}"));
    }
    if own.is_empty() { without_own } else { lay_over(own) }
}
