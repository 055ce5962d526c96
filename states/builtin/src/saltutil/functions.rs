//! Salt's housekeeping. Every job renders its pillar and reads the tree afresh, so little is left to do.

use brine_api::function::{Function, computes, reads};
use brine_api::{Call, Context, Result};
use brine_proto::Value;

const SYNC: &str = "saltenv=None, refresh=True, extmod_whitelist=None, extmod_blacklist=None, **kwargs";
const SYNC_DOC: &str = "Succeeds with nothing to report, since nothing is copied to a minion ahead of a job.";

pub(super) const FUNCTIONS: &[Function] = &[
    computes(
        "saltutil.refresh_pillar",
        "wait=False, timeout=30, clean_cache=True",
        "Makes the rest of the job render the pillar afresh.",
        |context, _| {
            context.forget_pillar();
            Ok(true.into())
        },
    ),
    reads(
        "saltutil.refresh_grains",
        "refresh_pillar=True, clean_pillar_cache=False",
        "Collects the grains afresh.",
        |context, call| {
            context.set_grains(context.job.services.grains(context)?);
            if call.flag("refresh_pillar", true) {
                context.forget_pillar();
            }
            Ok(true.into())
        },
    ),
    computes(
        "saltutil.refresh_modules",
        "**kwargs",
        "Makes the rest of the job load the tree's Python afresh.",
        |context, _| {
            context.job.registry.extensions.reload(context);
            Ok(true.into())
        },
    ),
    computes("saltutil.sync_all", SYNC, SYNC_DOC, |_, _| {
        Ok(Value::Map(
            ["grains", "modules", "renderers", "states", "utils"]
                .into_iter()
                .map(|kind| (kind, Value::List(Vec::new())))
                .collect(),
        ))
    }),
    computes(
        "saltutil.sync_grains",
        SYNC,
        "Succeeds with nothing to report. As a job, it runs the tree's `_grains` and tells the master the result.",
        nothing_synced,
    ),
    syncs("saltutil.sync_beacons"),
    syncs("saltutil.sync_clouds"),
    syncs("saltutil.sync_engines"),
    syncs("saltutil.sync_executors"),
    syncs("saltutil.sync_log_handlers"),
    syncs("saltutil.sync_matchers"),
    syncs("saltutil.sync_modules"),
    syncs("saltutil.sync_output"),
    syncs("saltutil.sync_outputters"),
    syncs("saltutil.sync_pillar"),
    syncs("saltutil.sync_proxymodules"),
    syncs("saltutil.sync_renderers"),
    syncs("saltutil.sync_resources"),
    syncs("saltutil.sync_returners"),
    syncs("saltutil.sync_sdb"),
    syncs("saltutil.sync_serializers"),
    syncs("saltutil.sync_states"),
    syncs("saltutil.sync_thorium"),
    syncs("saltutil.sync_tops"),
    syncs("saltutil.sync_utils"),
    syncs("saltutil.sync_wrapper"),
    refreshes("saltutil.refresh_beacons"),
    refreshes("saltutil.refresh_matchers"),
    refreshes("saltutil.refresh_resources"),
];

const fn syncs(name: &'static str) -> Function {
    computes(name, SYNC, SYNC_DOC, nothing_synced)
}

const fn refreshes(name: &'static str) -> Function {
    computes(name, "**kwargs", "Succeeds, since Brine has none of these.", |_, _| Ok(true.into()))
}

#[expect(clippy::unnecessary_wraps, reason = "every function has the same signature")]
fn nothing_synced(_: &Context, _: &Call) -> Result<Value> {
    Ok(Value::List(Vec::new()))
}
