//! The routes whose answers are shaped for the web page, and may change with any release.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use brine_console::Plan;
use brine_master_api::{MinionInfo, TargetExpression, views};
use brine_pki::KeyState;
use brine_profile::chart;
use brine_proto::job::JobRecord;
use brine_proto::target::TargetKind;
use brine_proto::{Value, frame};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::auth::Authorized;
use crate::errors::Answer;
use crate::input::OfJob;
use crate::server::{Api, Server, large_json};

/// Once the groups' results are this large, the others are only listed.
const RESULT_BYTES: usize = 8 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Selection {
    /// A compound expression.
    target: Option<String>,
    #[param(value_type = Option<String>)]
    show: Option<views::Filter>,
    page: Option<usize>,
}

async fn matching(api: &Server, who: &Authorized, target: Option<String>) -> Answer<Vec<MinionInfo>> {
    let target = target.map(|text| TargetExpression { kind: TargetKind::Compound, text });
    Ok(api.service.inventory.minions(&who.caller, target).await?)
}

/// How many minions have each status, and a page of them. Its shape follows the web page, and may change with any release.
#[utoipa::path(get, path = "/api/v1/fleet", tag = "page", params(Selection), responses((status = OK, description = "The counts and the page", body = Object)))]
pub(crate) async fn fleet(State(api): Api, who: Authorized, Query(selection): Query<Selection>) -> Answer {
    let Selection { target, show, page } = selection;
    let minions = matching(&api, &who, target).await?;
    let keys = api.service.keys.list(&who.caller).ok();
    let pending = keys.map(|keys| keys.iter().filter(|key| key.state == KeyState::Pending).count());
    Ok(large_json(move || views::Overview::new(minions, pending, show.unwrap_or_default(), page.unwrap_or(1))).await)
}

/// The states that have failed or drifted on the most minions. Its shape follows the web page, and may change with any release.
#[utoipa::path(get, path = "/api/v1/fleet/states", tag = "page", params(Selection), responses((status = OK, description = "The states", body = Vec<Object>)))]
pub(crate) async fn states(State(api): Api, who: Authorized, Query(selection): Query<Selection>) -> Answer {
    let minions = matching(&api, &who, selection.target).await?;
    Ok(Json(api.service.findings.commonest(&minions).await?).into_response())
}

#[derive(Serialize)]
struct Group {
    minions: Vec<String>,
    status: &'static str,
    /// What the minions share. It is null if there was no room for it.
    result: Option<chart::Details>,
}

fn groups_of(job: JobRecord) -> Vec<Group> {
    let mut plan = Plan::default();
    for (id, mut record) in job.minions {
        // The results of `cmd.run_all` would never be equal.
        if let Some(Value::Map(returned)) = &mut record.value
            && returned.contains_key("retcode")
        {
            returned.remove("pid");
        }
        plan.add(id.as_str(), &record);
    }
    let (mut groups, mut bytes) = (plan.groups(), 0);
    groups.sort_by_key(|(sample, _)| !sample.status.is_failure());
    let group = |(sample, minions): (&brine_proto::job::MinionRecord, Vec<&str>)| {
        let result = (bytes < RESULT_BYTES).then(|| {
            bytes += frame::to_bytes(sample).len();
            chart::details_of(minions[0], sample)
        });
        Group { status: sample.status.name(), result, minions: minions.into_iter().map(str::to_owned).collect() }
    };
    groups.into_iter().map(group).collect()
}

/// Each different result of a job once, with the minions that share it. Its shape follows the web page, and may change with any release.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/groups", tag = "page", params(OfJob), responses((status = OK, description = "Failures come first, then the largest groups", body = Vec<Object>)))]
pub(crate) async fn groups(State(api): Api, who: Authorized, Path(job): Path<OfJob>) -> Answer {
    let (spec, minions) = api.service.jobs.find(&who.caller, job.jid.0).await?;
    let _slot = api.whole_jobs.acquire().await;
    let job = api.service.jobs.records.whole(spec, &minions).await?;
    Ok(large_json(move || groups_of(job)).await)
}
