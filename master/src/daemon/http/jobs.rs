//! The routes that start, show and end jobs.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse, Response};
use brine_config::{Parsed, Span};
use brine_console::{job_data, outcome, raw_output};
use brine_proto::duration::{self, describe, micros};
use brine_proto::job::{Exit, JobSpec, Rollout, Share, Status};
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, JobId, Map, MinionId, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::{IntoParams, ToSchema};

use super::paging::{Page, link_to_next};
use super::{Answer, Api, Authorized, Problem, Server, large_json, shapes, to_the_end};
use crate::ago_us;
use crate::control::{JobRef, Start, Submission, TargetExpression};
use crate::data::{summary_data, targets_data};
use crate::store::JobFilter;

const USUAL_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 1000;
const USUAL_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct OfJob {
    /// A job's id, or `last`.
    #[param(value_type = String)]
    pub(super) jid: Parsed<JobRef>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct OfMinionInJob {
    /// A job's id, or `last`.
    #[param(value_type = String)]
    pub(super) jid: Parsed<JobRef>,
    #[param(value_type = String)]
    pub(super) minion: MinionId,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewJob {
    /// An expression, or a list of ids.
    #[schema(value_type = shapes::Target, example = "web*")]
    target: Value,
    /// `glob` (the default), `pcre`, `list`, `grain`, `grain_pcre`, `pillar`, `pillar_pcre`, `ipcidr`, `compound` or `nodegroup`.
    #[schema(value_type = Option<String>)]
    target_type: Option<TargetKind>,
    #[schema(example = "state.apply")]
    function: String,
    /// Taken as they are: text is not read as YAML, nor `a=b` as a keyword.
    #[schema(value_type = Option<Vec<serde_json::Value>>)]
    args: Option<Vec<Value>>,
    #[schema(value_type = Option<Object>)]
    kwargs: Option<Map>,
    /// Ends the job on a minion that has had it for this long.
    #[schema(value_type = Option<shapes::Duration>)]
    time_limit: Option<Value>,
    /// Also sends the job to offline minions that connect within this time.
    #[schema(value_type = Option<shapes::Duration>)]
    offline_ttl: Option<Value>,
    /// How many minions may have the job at a time.
    #[schema(value_type = Option<shapes::Share>)]
    batch: Option<Value>,
    /// How long a minion keeps its place in the batch after it has ended.
    #[schema(value_type = Option<shapes::Duration>)]
    batch_wait: Option<Value>,
    /// How many minions must succeed before any other starts.
    #[schema(value_type = Option<shapes::Share>)]
    canary: Option<Value>,
    /// Once more have failed, no other minion starts. It is 0 for a state run that does not give it.
    #[schema(value_type = Option<shapes::Share>)]
    max_failures: Option<Value>,
    /// Only this many of the matching minions, picked at random.
    #[schema(value_type = Option<shapes::Share>)]
    subset: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewOrchestration {
    #[schema(example = "orch.deploy")]
    sls: String,
    /// Those of `state.sls`, such as `pillar` and `test`.
    #[schema(value_type = Option<Object>)]
    kwargs: Option<Map>,
    #[schema(value_type = Option<shapes::Duration>)]
    time_limit: Option<Value>,
}

fn span(name: &str, value: Option<Value>) -> Answer<Option<Duration>> {
    let parsed = value.map(|value| duration::parse(&value.to_string())).transpose();
    parsed.map_err(|error| Problem::invalid(format!("{name}: {error}")))
}

fn share(name: &str, value: Option<Value>) -> Answer<Option<Share>> {
    let parsed = value.map(|value| value.to_string().parse::<Share>()).transpose();
    parsed.map_err(|error| Problem::invalid(format!("{name}: {error}")))
}

fn expression(target: Value, kind: Option<TargetKind>) -> Answer<TargetExpression> {
    match (target, kind) {
        (Value::Str(text), kind) => Ok(TargetExpression { kind: kind.unwrap_or_default(), text }),
        (Value::List(ids), None | Some(TargetKind::List)) => {
            let check = |id: &Value| id.to_string().parse::<MinionId>().map(|id| id.to_string());
            let ids: Vec<String> = ids.iter().map(check).collect::<Result<_, _>>().map_err(Problem::invalid)?;
            Ok(TargetExpression { kind: TargetKind::List, text: ids.join(",") })
        }
        _ => Err(Problem::invalid("`target` must be text, or a list of ids without another `target_type`")),
    }
}

impl NewJob {
    fn into_submission(self) -> Answer<Submission> {
        Ok(Submission {
            target: expression(self.target, self.target_type)?,
            function: self.function,
            arguments: Arguments { positional: self.args.unwrap_or_default(), named: self.kwargs.unwrap_or_default() },
            time_limit: span("time_limit", self.time_limit)?,
            offline_ttl: span("offline_ttl", self.offline_ttl)?,
            rollout: Rollout {
                batch: share("batch", self.batch)?,
                batch_wait_us: span("batch_wait", self.batch_wait)?.map_or(0, micros),
                canary: share("canary", self.canary)?,
                max_failures: share("max_failures", self.max_failures)?,
            },
            subset: share("subset", self.subset)?,
        })
    }
}

impl Server {
    /// Whatever its `Content-Type`, since `curl -d` sends a wrong one. No body is an empty object.
    async fn read_json<T: DeserializeOwned>(&self, body: Body) -> Answer<T> {
        let (limit, patience) = (self.settings.max_request_body_size.0, self.settings.client_timeout.0);
        let too_large =
            || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes"));
        if body.size_hint().lower() > limit {
            return Err(too_large());
        }
        let late = |_| {
            Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body did not come within {}", describe(patience)))
        };
        let bytes =
            tokio::time::timeout(patience, to_bytes(body, limit as usize)).await.map_err(late)?.map_err(|error| {
                let cause = error.into_inner();
                if cause.is::<http_body_util::LengthLimitError>() { too_large() } else { Problem::invalid(cause) }
            })?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if !text.is_empty() && !text.starts_with(b"{") {
            return Err(Problem::invalid("the body is not a JSON object"));
        }
        let parsed = Json::from_bytes(if text.is_empty() { b"{}" } else { text });
        parsed.map(|Json(value)| value).map_err(|rejection| Problem::invalid(rejection.body_text()))
    }

    /// `finished` is what waiting found, which alone knows of offline minions that may still get the job.
    /// `statuses` are those that occur outside this page.
    async fn job_answer(
        &self,
        spec: JobSpec,
        minions: &[MinionId],
        finished: bool,
        mut statuses: Vec<Status>,
    ) -> Answer {
        let _slot = self.whole_jobs.acquire().await;
        let job = self.master.job_record(spec, minions).await?;
        statuses.extend(job.minions.iter().map(|(_, record)| record.status));
        let finished = finished && !statuses.iter().any(|status| status.is_active());
        Ok(large_json(move || {
            let mut data = job_data(&job);
            data.insert("finished", finished);
            data.insert("outcome", finished.then(|| outcome(Exit::of(statuses))));
            data
        })
        .await)
    }
}

/// Start a job.
#[utoipa::path(
    post, path = "/api/v1/jobs", tag = "jobs", request_body = NewJob,
    params(("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key and body starts no second job")),
    responses((status = OK, description = "The job is stored and on its way", body = shapes::Targets)),
)]
pub(super) async fn submit(
    State(api): Api,
    who: Authorized,
    _: Query<shapes::Nothing>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let request = api.read_json::<NewJob>(body).await?.into_submission()?;
    start(api, who, &headers, Start::Job(request)).await
}

/// Run a job again, with the same tree, on the minions that did not succeed.
#[utoipa::path(
    post, path = "/api/v1/jobs/{jid}/retry", tag = "jobs",
    params(OfJob, ("Idempotency-Key" = Option<String>, Header, description = "As for starting a job")),
    responses((status = OK, description = "The new job is stored and on its way", body = shapes::Targets)),
)]
pub(super) async fn retry(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    _: Query<shapes::Nothing>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    api.read_json::<shapes::Nothing>(body).await?;
    start(api, who, &headers, Start::Retry { job: job.jid.0, rollout: Rollout::default() }).await
}

/// Start an orchestration, which is then a job like any other. Only a token without limits may.
#[utoipa::path(
    post, path = "/api/v1/orchestrations", tag = "jobs", request_body = NewOrchestration,
    params(("Idempotency-Key" = Option<String>, Header, description = "As for starting a job")),
    responses((status = OK, description = "The orchestration is stored and has begun", body = shapes::Targets)),
)]
pub(super) async fn orchestrate(
    State(api): Api,
    who: Authorized,
    _: Query<shapes::Nothing>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let NewOrchestration { sls, kwargs, time_limit } = api.read_json(body).await?;
    let (options, time_limit) = (kwargs.unwrap_or_default(), span("time_limit", time_limit)?);
    start(api, who, &headers, Start::Orchestration { sls, options, time_limit }).await
}

async fn start(api: Arc<Server>, who: Authorized, headers: &HeaderMap, request: Start) -> Answer {
    let key = headers.get("idempotency-key").map(|key| key.as_bytes().to_vec());
    if key.as_ref().is_some_and(|key| !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len())) {
        return Err(Problem::invalid(format!("an idempotency key has 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes")));
    }
    let job =
        to_the_end(async move { Ok(api.master.submit_once(&who.caller, request, key.as_deref()).await?) }).await?;
    let mut data = targets_data(&job.jid, &job.minions);
    data.extend((!job.warnings.is_empty()).then_some(("warnings", job.warnings)));
    Ok((AppendHeaders(job.replayed.then_some(("idempotent-replayed", "true"))), Json(data)).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// A glob on the function.
    function: Option<String>,
    /// A glob on the id of some minion of the job.
    minion: Option<String>,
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
#[utoipa::path(get, path = "/api/v1/jobs", tag = "jobs", params(Listing), responses((status = OK, description = "A page of jobs", body = Vec<shapes::JobSummary>)))]
pub(super) async fn list(State(api): Api, who: Authorized, uri: Uri, Query(listing): Query<Listing>) -> Answer {
    let Listing { function, minion, status, user, since, before, limit } = listing;
    let limit = limit.map_or(USUAL_PAGE, NonZeroU32::get);
    if limit > LARGEST_PAGE {
        return Err(Problem::invalid(format!("`limit` is at most {LARGEST_PAGE}")));
    }
    let since_us = since.map(|since| ago_us(since.0));
    let filter =
        JobFilter { function, minion, status, user, since_us, before, limit: limit + 1, ..JobFilter::default() };
    let mut jobs = api.master.jobs(&who.caller, filter).await?;
    let has_more = jobs.len() > limit as usize;
    jobs.truncate(limit as usize);
    let next = link_to_next(&uri, "before", jobs.last().filter(|_| has_more).map(|job| job.spec.jid.to_string()));
    Ok((next, Json(jobs.iter().map(summary_data).collect::<Vec<_>>())).into_response())
}

/// Show a job as it stands. `finished` and `outcome` are those of the whole job, on any page.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}", tag = "jobs", params(OfJob, Page), responses((status = OK, description = "The job", body = shapes::Job)))]
pub(super) async fn show(
    State(api): Api,
    who: Authorized,
    uri: Uri,
    Path(job): Path<OfJob>,
    Query(page): Query<Page>,
) -> Answer {
    let (spec, mut minions) = api.master.find_job(&who.caller, job.jid.0).await?;
    let finished = api.master.await_job(&spec.jid, &minions, Duration::ZERO).await;
    // `last` may be another job by the time of the next page.
    let pinned = format!("/api/v1/jobs/{}?{}", spec.jid, uri.query().unwrap_or_default()).parse().unwrap_or(uri);
    let all = minions.len();
    let next = page.cut(&pinned, &mut minions, |id| id);
    let mut statuses = Vec::new();
    if finished && minions.len() < all {
        let whole = JobFilter { jid: Some(spec.jid.clone()), limit: 1, ..JobFilter::default() };
        let counts = api.master.jobs(&who.caller, whole).await?.into_iter().flat_map(|job| job.counts);
        statuses.extend(counts.map(|(status, _)| status));
    }
    Ok((next, api.job_answer(spec, &minions, finished, statuses).await?).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Patience {
    /// At most `1h`.
    #[param(value_type = Option<String>, default = "30s")]
    timeout: Option<Span>,
}

/// Show a job once it has finished, or as it stands at the timeout.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/wait", tag = "jobs", params(OfJob, Patience), responses((status = OK, description = "The job; see `finished`", body = shapes::Job)))]
pub(super) async fn wait(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    Query(patience): Query<Patience>,
) -> Answer {
    let patience = patience.timeout.map_or(USUAL_WAIT, |timeout| timeout.0);
    if patience > LONGEST_WAIT {
        return Err(Problem::invalid("`timeout` is at most 1h; ask again while `finished` is false"));
    }
    let (spec, minions) = api.master.find_job(&who.caller, job.jid.0).await?;
    let _kept = api.master.keep_job(&spec.jid);
    let finished = api.master.await_job(&spec.jid, &minions, patience).await;
    api.master.authenticate(who.hash).await?;
    api.job_answer(spec, &minions, finished, Vec::new()).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Victims {
    /// Only the job's minions that this matches.
    #[schema(value_type = Option<shapes::Target>)]
    target: Option<Value>,
    #[schema(value_type = Option<String>)]
    target_type: Option<TargetKind>,
}

/// End a job and its processes. Results so far are kept.
#[utoipa::path(
    post, path = "/api/v1/jobs/{jid}/kill", tag = "jobs", params(OfJob), request_body = Option<Victims>,
    responses((status = OK, description = "The minions that had not ended it yet", body = shapes::Targets)),
)]
pub(super) async fn kill(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    _: Query<shapes::Nothing>,
    body: Body,
) -> Answer<Json<Map>> {
    let Victims { target, target_type } = api.read_json(body).await?;
    let only = target.map(|target| expression(target, target_type)).transpose()?;
    let (jid, minions) = to_the_end(async move { Ok(api.master.kill(&who.caller, job.jid.0, only).await?) }).await?;
    Ok(Json(targets_data(&jid, &minions)))
}

/// A command's standard output on one minion, byte for byte, as `--out raw` gives it.
#[utoipa::path(
    get, path = "/api/v1/jobs/{jid}/minions/{minion}/output", tag = "jobs", params(OfMinionInJob),
    responses((status = OK, description = "The bytes", content_type = "application/octet-stream")),
)]
pub(super) async fn output(State(api): Api, who: Authorized, Path(part): Path<OfMinionInJob>) -> Answer<Response> {
    let job = api.master.minion_record(&who.caller, part.jid.0, part.minion).await?;
    let (minion, record) = &job.minions[0];
    let value = record.returned().filter(|_| !record.status.is_active()).ok_or_else(|| {
        Problem::new(StatusCode::CONFLICT, format!("{minion} has returned nothing: {}", record.explanation()))
    })?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], raw_output(&value, record)).into_response())
}
