//! The routes that list, show and end jobs.

use std::num::NonZeroU32;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use brine_config::Span;
use brine_console::raw_output;
use brine_master_api::{JobFilter, views};
use brine_proto::job::{Exit, JobSpec, Status};
use brine_proto::target::TargetKind;
use brine_proto::{JobId, MinionId, Value};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::auth::Authorized;
use crate::errors::{Answer, Problem};
use crate::input::{Nothing, OfJob, OfMinionInJob, TargetInput, expression};
use crate::paging::{Page, link_to_next};
use crate::server::{Api, Server, large_json, run_to_completion};

const USUAL_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 1000;
const USUAL_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Serialize, ToSchema)]
struct Job {
    #[serde(flatten)]
    results: views::JobResults,
    /// No minion is left to wait for.
    finished: bool,
    /// `succeeded`, `failed` or `incomplete`, once the job has finished.
    outcome: Option<&'static str>,
}

impl Server {
    /// `finished` comes from waiting, since only that knows of offline minions that may still get the job.
    /// `statuses` are those that occur outside this page.
    async fn job_answer(
        &self,
        spec: JobSpec,
        minions: &[MinionId],
        finished: bool,
        mut statuses: Vec<Status>,
    ) -> Answer {
        let _slot = self.whole_jobs.acquire().await;
        let job = self.service.jobs.records.whole(spec, minions).await?;
        statuses.extend(job.minions.iter().map(|(_, record)| record.status));
        let finished = finished && !statuses.iter().any(|status| status.is_active());
        let outcome = finished.then(|| Exit::of(statuses).outcome());
        Ok(large_json(move || Job { results: (&job).into(), finished, outcome }).await)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Listing {
    /// A glob on the function.
    function: Option<String>,
    /// A glob on the id of some minion of the job.
    minion: Option<String>,
    /// Only the jobs of the minion with this id, counted and timed as if it were their only one.
    #[param(value_type = Option<String>)]
    only: Option<MinionId>,
    /// The status of some minion of the job.
    #[param(value_type = Option<String>)]
    status: Option<Status>,
    user: Option<String>,
    /// Only jobs at most this old, such as `1h`.
    #[param(value_type = Option<String>)]
    since: Option<Span>,
    /// Only jobs older than this one.
    #[param(value_type = Option<String>)]
    before: Option<JobId>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000, default = 100)]
    limit: Option<NonZeroU32>,
}

/// List jobs, newest first. A `Link` header names the next page.
#[utoipa::path(get, path = "/api/v1/jobs", tag = "jobs", params(Listing), responses((status = OK, description = "A page of jobs", body = Vec<views::JobSummary>)))]
pub(crate) async fn list(State(api): Api, who: Authorized, uri: Uri, Query(listing): Query<Listing>) -> Answer {
    let Listing { function, minion, only, status, user, since, before, limit } = listing;
    let limit = limit.map_or(USUAL_PAGE, NonZeroU32::get);
    if limit > LARGEST_PAGE {
        return Err(Problem::invalid(format!("`limit` is at most {LARGEST_PAGE}")));
    }
    let since_us = since.map(|since| api.clock.ago_us(since.0));
    let within = only.map(|id| vec![id]);
    let filter = JobFilter {
        function,
        minion,
        within,
        status,
        user,
        since_us,
        before,
        limit: limit + 1,
        ..JobFilter::default()
    };
    let mut jobs = api.service.jobs.list(&who.caller, filter).await?;
    let has_more = jobs.len() > limit as usize;
    jobs.truncate(limit as usize);
    let next = link_to_next(&uri, "before", jobs.last().filter(|_| has_more).map(|job| job.spec.jid.to_string()));
    Ok((next, Json(jobs.iter().map(views::JobSummary::from).collect::<Vec<_>>())).into_response())
}

/// Show a job as it stands. `finished` and `outcome` are those of the whole job, on any page.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}", tag = "jobs", params(OfJob, Page), responses((status = OK, description = "The job", body = Job)))]
pub(crate) async fn show(
    State(api): Api,
    who: Authorized,
    uri: Uri,
    Path(job): Path<OfJob>,
    Query(page): Query<Page>,
) -> Answer {
    let (spec, mut minions) = api.service.jobs.find(&who.caller, job.jid.0).await?;
    let finished = api.service.jobs.records.await_end(&spec.jid, &minions, Duration::ZERO).await;
    // `last` may be another job by the time of the next page.
    let pinned = format!("/api/v1/jobs/{}?{}", spec.jid, uri.query().unwrap_or_default()).parse().unwrap_or(uri);
    let all = minions.len();
    let next = page.cut(&pinned, &mut minions, |id| id);
    let mut statuses = Vec::new();
    if finished && minions.len() < all {
        let whole = JobFilter::only(spec.jid.clone());
        let counts = api.service.jobs.list(&who.caller, whole).await?.into_iter().flat_map(|job| job.counts);
        statuses.extend(counts.map(|(status, _)| status));
    }
    Ok((next, api.job_answer(spec, &minions, finished, statuses).await?).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Wait {
    /// At most `1h`.
    #[param(value_type = Option<String>, default = "30s")]
    timeout: Option<Span>,
}

/// Show a job once it has finished, or as it stands at the timeout.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/wait", tag = "jobs", params(OfJob, Wait), responses((status = OK, description = "The job; see `finished`", body = Job)))]
pub(crate) async fn wait(State(api): Api, who: Authorized, Path(job): Path<OfJob>, Query(wait): Query<Wait>) -> Answer {
    let timeout = wait.timeout.map_or(USUAL_WAIT, |timeout| timeout.0);
    if timeout > LONGEST_WAIT {
        return Err(Problem::invalid("`timeout` is at most 1h; ask again while `finished` is false"));
    }
    let (spec, minions) = api.service.jobs.find(&who.caller, job.jid.0).await?;
    let _kept = api.service.jobs.watchers.keep(&spec.jid);
    let finished = api.service.jobs.records.await_end(&spec.jid, &minions, timeout).await;
    api.service.tokens.authenticate(who.hash).await?;
    api.job_answer(spec, &minions, finished, Vec::new()).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KillRequest {
    /// Only the job's minions that this matches.
    #[schema(value_type = Option<TargetInput>)]
    target: Option<Value>,
    #[schema(value_type = Option<String>)]
    target_type: Option<TargetKind>,
}

/// End a job and its processes. Results so far are kept.
#[utoipa::path(
    post, path = "/api/v1/jobs/{jid}/kill", tag = "jobs", params(OfJob), request_body = Option<KillRequest>,
    responses((status = OK, description = "The minions that had not ended it yet", body = views::Targets)),
)]
pub(crate) async fn kill(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    _: Query<Nothing>,
    body: Body,
) -> Answer<Json<views::Targets>> {
    let KillRequest { target, target_type } = api.read_json(body).await?;
    let only = target.map(|target| expression(target, target_type)).transpose()?;
    let (jid, minions) =
        run_to_completion(async move { Ok(api.service.jobs.kill(&who.caller, job.jid.0, only).await?) }).await?;
    Ok(Json(views::Targets::new(&jid, &minions)))
}

/// Let a rollout start no more minions. Those at work finish, and a retry goes on with the rest.
#[utoipa::path(
    post, path = "/api/v1/jobs/{jid}/stop", tag = "jobs", params(OfJob),
    responses((status = OK, description = "The minions that are skipped", body = views::Targets)),
)]
pub(crate) async fn stop(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    _: Query<Nothing>,
    body: Body,
) -> Answer<Json<views::Targets>> {
    api.read_json::<Nothing>(body).await?;
    let (jid, minions) =
        run_to_completion(async move { Ok(api.service.jobs.stop(&who.caller, job.jid.0).await?) }).await?;
    Ok(Json(views::Targets::new(&jid, &minions)))
}

/// A command's standard output on one minion, byte for byte, as `--out raw` gives it.
#[utoipa::path(
    get, path = "/api/v1/jobs/{jid}/minions/{minion}/output", tag = "jobs", params(OfMinionInJob),
    responses((status = OK, description = "The bytes", content_type = "application/octet-stream")),
)]
pub(crate) async fn output(State(api): Api, who: Authorized, Path(part): Path<OfMinionInJob>) -> Answer<Response> {
    let job = api.service.jobs.minion_record(&who.caller, part.jid.0, part.minion).await?;
    let (minion, record) = &job.minions[0];
    let value = record.returned().filter(|_| !record.status.is_active()).ok_or_else(|| {
        Problem::new(StatusCode::CONFLICT, format!("{minion} has returned nothing: {}", record.explanation()))
    })?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], raw_output(&value, record)).into_response())
}
