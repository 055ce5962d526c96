//! Salt's housekeeping. Every job renders its pillar and reads the tree afresh, so little is left to do.

use brine_api::function::{Function, computes, reads};
use brine_api::{Call, Context, DaemonRequest, Result};
use brine_proto::Value;

const SYNC: &str = "saltenv=None, refresh=True, extmod_whitelist=None, extmod_blacklist=None, **kwargs";
const SYNC_DOC: &str = "Succeeds with nothing to report, since nothing is copied to a minion ahead of a job.";
const RESTARTS_BEACONS: &str = "Has the daemon read the pillar's beacons again, and restart those that are Python.";

pub(super) const FUNCTIONS: &[Function] = &[
    computes(
        "saltutil.refresh_pillar",
        "wait=False, timeout=30, clean_cache=True",
        "Makes the rest of the job render the pillar afresh, and the daemon take its `schedule` and `beacons` from that.",
        |context, _| {
            context.forget_pillar();
            tell_daemon(context, DaemonRequest::RefreshPillar);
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
    computes("saltutil.sync_all", SYNC, SYNC_DOC, |context, _| {
        tell_daemon(context, DaemonRequest::RestartBeacons);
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
    computes("saltutil.sync_beacons", SYNC, RESTARTS_BEACONS, |context, call| {
        tell_daemon(context, DaemonRequest::RestartBeacons);
        nothing_synced(context, call)
    }),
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
    computes("saltutil.refresh_beacons", "**kwargs", RESTARTS_BEACONS, |context, _| {
        tell_daemon(context, DaemonRequest::RestartBeacons);
        Ok(true.into())
    }),
    refreshes("saltutil.refresh_matchers"),
    refreshes("saltutil.refresh_resources"),
];

/// A dry run must not start what the pillar schedules. Where there is no daemon, there is nothing to refresh.
fn tell_daemon(context: &Context, request: DaemonRequest) {
    if !brine_api::dry_run::is_preview(context) {
        let _ = context.job.services.ask_daemon(request);
    }
}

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
