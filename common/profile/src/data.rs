//! A profile as JSON. The doc comments here become the descriptions in the OpenAPI document.

use brine_proto::duration::milliseconds as ms;
use brine_proto::glob;
use brine_proto::job::StateResult;
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::fleet::{StateStats, Total};
use crate::host::Host;
use crate::steps::StepData;
use crate::text::{Options, waited_for};
use crate::{Profile, Step};

#[derive(Serialize, ToSchema)]
#[schema(as = Profile)]
pub struct ProfileData {
    jid: String,
    wall_ms: f64,
    slowest_minion: Option<String>,
    causes: Vec<CauseData>,
    what_if: WhatIf,
    /// The slowest state comes first.
    states: Vec<StateTimes>,
    by_sls: Vec<TotalData>,
    by_function: Vec<TotalData>,
    outliers: Vec<String>,
    minions: IndexMap<String, MinionTimes>,
    /// The jobs on an orchestration's critical path.
    steps: Vec<StepData>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Cause)]
struct CauseData {
    kind: &'static str,
    cost_ms: f64,
    text: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Total)]
struct TotalData {
    name: String,
    mean_ms: f64,
    states: usize,
}

/// Predictions of the run with more states in parallel.
#[derive(Serialize, ToSchema)]
struct WhatIf {
    auto_wall_ms: f64,
    advice: Option<Advice>,
    if_parallel_wall_ms: Option<f64>,
}

/// The states that are most worth making parallel.
#[derive(Serialize, ToSchema)]
struct Advice {
    states: Vec<String>,
    wall_ms: f64,
}

/// One state over all its minions.
#[derive(Serialize, ToSchema)]
pub(crate) struct StateTimes {
    id: String,
    sls: String,
    line: u32,
    p50_ms: f64,
    max_ms: f64,
    slowest_minion: String,
    file: String,
    function: String,
    /// The Salt that ran the state, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    served_by: Option<String>,
    name: String,
    minions: usize,
    /// The named parts of its work on the slowest minion, such as `download` or `boot`.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    parts: IndexMap<String, f64>,
}

#[derive(Serialize, ToSchema)]
struct MinionTimes {
    wall_ms: f64,
    phases: IndexMap<String, f64>,
    critical_path: Vec<String>,
    status: &'static str,
    /// How long each file took to render.
    render: IndexMap<String, f64>,
    template_calls: Vec<TemplateCall>,
    /// The named parts of its states' work, summed up.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    parts: IndexMap<String, f64>,
    /// What an installed Salt served, if anything.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    served_by_salt: Vec<String>,
    /// Present only for the minions that the request names.
    #[serde(skip_serializing_if = "Option::is_none")]
    states: Option<Vec<StateTiming>>,
}

#[derive(Serialize, ToSchema)]
struct TemplateCall {
    file: String,
    call: String,
    ms: f64,
}

/// One state on one minion.
#[derive(Serialize, ToSchema)]
pub(crate) struct StateTiming {
    id: String,
    sls: String,
    function: String,
    /// The Salt that ran the state, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    served_by: Option<String>,
    name: String,
    file: String,
    line: u32,
    result: Option<bool>,
    changed: bool,
    parallel: bool,
    /// Counted from the job's submission.
    start_ms: f64,
    duration_ms: f64,
    guards_ms: f64,
    work_ms: f64,
    retries_ms: f64,
    lock_ms: f64,
    cpu_ms: f64,
    waited_ms: f64,
    waited_for: Option<String>,
    slowest_guard: Option<String>,
    /// The named parts of its work.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    parts: IndexMap<String, f64>,
}

impl ProfileData {
    /// Each state's own times are given for the minions that match `options.minion`.
    pub fn new(profile: &Profile<'_>, options: &Options) -> Self {
        let totals = |totals: Vec<Total>| {
            let data = |total: Total| TotalData { name: total.name, mean_ms: ms(total.mean_us), states: total.states };
            totals.into_iter().map(data).collect()
        };
        let causes = profile.causes().into_iter();
        let detailed = |host: &Host<'_>| options.minion.as_ref().is_some_and(|pattern| glob::matches(pattern, host.id));
        let mut hosts: Vec<_> = profile.hosts.iter().collect();
        hosts.sort_by_key(|host| host.id);
        Self {
            jid: profile.job.spec.jid.to_string(),
            wall_ms: ms(profile.wall_us()),
            slowest_minion: profile.hosts.first().map(|host| host.id.to_owned()),
            causes: causes.map(|it| CauseData { kind: it.kind, cost_ms: ms(it.cost_us), text: it.text }).collect(),
            what_if: WhatIf::new(profile, options),
            states: profile.states.iter().map(StateTimes::new).collect(),
            by_sls: totals(profile.totals_by_sls()),
            by_function: totals(profile.totals_by_function()),
            outliers: profile.outliers().iter().map(|host| host.id.to_owned()).collect(),
            minions: hosts
                .into_iter()
                .map(|host| (host.id.to_owned(), MinionTimes::new(host, detailed(host))))
                .collect(),
            steps: profile.steps.iter().map(Step::data).collect(),
        }
    }
}

impl WhatIf {
    fn new(profile: &Profile<'_>, options: &Options) -> Self {
        let advice = profile.advice().map(|advice| Advice {
            states: advice.states.iter().map(|state| state.key.id.to_owned()).collect(),
            wall_ms: ms(advice.wall_us),
        });
        let given = (!options.if_parallel.is_empty()).then(|| ms(profile.predict(&|state| options.picks(state))));
        Self { auto_wall_ms: ms(profile.predict_auto()), advice, if_parallel_wall_ms: given }
    }
}

impl StateTimes {
    pub(crate) fn new(state: &StateStats<'_>) -> Self {
        let slowest = state.slowest();
        Self {
            id: state.key.id.to_owned(),
            sls: state.key.sls.to_owned(),
            line: slowest.line,
            p50_ms: ms(state.median_us()),
            max_ms: ms(state.max_us()),
            slowest_minion: state.slowest_minion().to_owned(),
            file: slowest.file.clone(),
            function: slowest.full_function(),
            served_by: slowest.served_by.clone(),
            name: slowest.name.clone(),
            minions: state.runs.len(),
            parts: parts_of(slowest),
        }
    }
}

pub(crate) fn in_milliseconds<'a>(times: impl IntoIterator<Item = (&'a str, u64)>) -> IndexMap<String, f64> {
    times.into_iter().map(|(name, us)| (name.to_owned(), ms(us))).collect()
}

fn parts_of(state: &StateResult) -> IndexMap<String, f64> {
    in_milliseconds(state.timing.parts_us.iter().map(|(name, us)| (name.as_str(), *us)))
}

impl MinionTimes {
    fn new(host: &Host<'_>, detailed: bool) -> Self {
        let call =
            |(file, call, us): (&str, &str, u64)| TemplateCall { file: file.into(), call: call.into(), ms: ms(us) };
        Self {
            wall_ms: ms(host.wall_us),
            phases: in_milliseconds(host.phases.iter().copied()),
            critical_path: host.critical_path().iter().map(|state| state.id.clone()).collect(),
            status: host.record.status.name(),
            render: in_milliseconds(host.renders()),
            parts: in_milliseconds(host.parts()),
            served_by_salt: host.record.served_by_salt.clone(),
            template_calls: host.template_calls().map(call).collect(),
            states: detailed.then(|| host.record.states.iter().map(|state| StateTiming::new(host, state)).collect()),
        }
    }
}

impl StateTiming {
    pub(crate) fn new(host: &Host<'_>, state: &StateResult) -> Self {
        let timing = &state.timing;
        Self {
            id: state.id.clone(),
            sls: state.sls.clone(),
            function: state.full_function(),
            served_by: state.served_by.clone(),
            name: state.name.clone(),
            file: state.file.clone(),
            line: state.line,
            result: state.result,
            changed: state.has_changes(),
            parallel: state.schedule.parallel,
            start_ms: ms(host.span_of(state).0),
            duration_ms: ms(timing.duration_us),
            guards_ms: ms(timing.guards_us),
            work_ms: ms(timing.work_us()),
            retries_ms: ms(timing.retries_us),
            lock_ms: ms(timing.lock_us),
            cpu_ms: ms(timing.cpu_us),
            waited_ms: ms(timing.waited_us),
            waited_for: waited_for(host, state),
            slowest_guard: timing.slowest_guard.clone(),
            parts: parts_of(state),
        }
    }
}
