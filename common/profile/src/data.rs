//! A profile for programs.

use brine_proto::duration::milliseconds as ms;
use brine_proto::job::StateResult;
use brine_proto::{Map, Value, glob, map};

use crate::text::{Options, waited_for};
use crate::{Host, Profile, StateStats, Total};

/// Each state's own times are given for the minion that `options` names, or for all with `*`.
pub fn render(profile: &Profile<'_>, options: &Options) -> Value {
    let cause = |cause: crate::Cause| map! {"kind" => cause.kind, "cost_ms" => ms(cause.cost_us), "text" => cause.text};
    let totals = |totals: Vec<Total>| -> Value {
        totals
            .into_iter()
            .map(|total| map! {"name" => total.name, "mean_ms" => ms(total.mean_us), "states" => total.states})
            .collect()
    };
    let detailed = |host: &Host<'_>| options.minion.as_ref().is_some_and(|pattern| glob::matches(pattern, host.id));
    let mut hosts: Vec<_> = profile.hosts.iter().collect();
    hosts.sort_by_key(|host| host.id);
    map! {
        "jid" => profile.job.spec.jid.as_str(),
        "wall_ms" => ms(profile.wall_us()),
        "slowest_minion" => profile.hosts.first().map(|host| host.id),
        "causes" => profile.causes().into_iter().map(cause).collect::<Value>(),
        "what_if" => what_if(profile, options),
        "states" => profile.states.iter().map(state).collect::<Value>(),
        "by_sls" => totals(profile.totals_by_sls()),
        "by_function" => totals(profile.totals_by_function()),
        "outliers" => profile.outliers().iter().map(|host| host.id).collect::<Value>(),
        "minions" => hosts.into_iter().map(|host| (host.id, minion(host, detailed(host)))).collect::<Map>(),
        "steps" => profile.steps.iter().map(crate::Step::data).collect::<Value>(),
    }
    .into()
}

fn what_if(profile: &Profile<'_>, options: &Options) -> Map {
    let advice = profile.advice().map(|advice| {
        map! {"states" => advice.states.iter().map(|state| state.key.id).collect::<Value>(), "wall_ms" => ms(advice.wall_us)}
    });
    let given = (!options.if_parallel.is_empty()).then(|| ms(profile.predict(&|state| options.picks(state))));
    map! {"auto_wall_ms" => ms(profile.predict_auto()), "advice" => advice, "if_parallel_wall_ms" => given}
}

pub(crate) fn state(state: &StateStats<'_>) -> Map {
    let slowest = state.slowest();
    map! {
        "id" => state.key.id,
        "sls" => state.key.sls,
        "line" => slowest.line,
        "p50_ms" => ms(state.median_us()),
        "max_ms" => ms(state.max_us()),
        "slowest_minion" => state.slowest_minion(),
        "file" => &slowest.file,
        "function" => slowest.full_function(),
        "name" => &slowest.name,
        "minions" => state.runs.len(),
    }
}

fn minion(host: &Host<'_>, detailed: bool) -> Map {
    let path = host.critical_path();
    let call = |(file, call, us)| map! {"file" => file, "call" => call, "ms" => ms(us)};
    let mut data = map! {
        "wall_ms" => ms(host.wall_us),
        "phases" => host.phases.iter().map(|&(name, us)| (name, ms(us))).collect::<Map>(),
        "critical_path" => path.iter().map(|state| &state.id).collect::<Value>(),
        "status" => host.record.status.name(),
        "render" => host.renders().into_iter().map(|(file, us)| (file, ms(us))).collect::<Map>(),
        "template_calls" => host.template_calls().map(call).collect::<Value>(),
    };
    if detailed {
        data.insert("states", host.record.states.iter().map(|state| timing(host, state)).collect::<Value>());
    }
    data
}

/// One state on one host. `start_ms` counts from the job's submission.
pub(crate) fn timing(host: &Host<'_>, state: &StateResult) -> Map {
    let timing = &state.timing;
    map! {
        "id" => &state.id,
        "sls" => &state.sls,
        "function" => state.full_function(),
        "name" => &state.name,
        "file" => &state.file,
        "line" => state.line,
        "result" => state.result,
        "changed" => state.has_changes(),
        "parallel" => state.schedule.parallel,
        "start_ms" => ms(host.span_of(state).0),
        "duration_ms" => ms(timing.duration_us),
        "guards_ms" => ms(timing.guards_us),
        "work_ms" => ms(timing.work_us()),
        "retries_ms" => ms(timing.retries_us),
        "lock_ms" => ms(timing.lock_us),
        "cpu_ms" => ms(timing.cpu_us),
        "waited_ms" => ms(timing.waited_us),
        "waited_for" => waited_for(host, state),
        "slowest_guard" => timing.slowest_guard.clone(),
    }
}
