//! The routes that start jobs.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse};
use brine_console::parse_calls;
use brine_core::jobs::SubmitOptions;
use brine_master_api::{Application, Start, Submission, views};
use brine_proto::duration::{self, micros};
use brine_proto::job::{Rollout, Share};
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Map, Value};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::auth::Authorized;
use crate::errors::{Answer, Problem};
use crate::input::{DurationInput, Nothing, OfJob, ShareInput, TargetInput, expression};
use crate::server::{Api, Server, run_to_completion};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewJob {
    /// An expression, or a list of ids.
    #[schema(value_type = TargetInput, example = "web*")]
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
    /// In place of `args` and `kwargs`: the arguments as the command line takes them, such as `test=True`.
    words: Option<Vec<String>>,
    /// Ends the job on a minion that has had it for this long.
    #[schema(value_type = Option<DurationInput>)]
    time_limit: Option<Value>,
    /// Also sends the job to offline minions that connect within this time.
    #[schema(value_type = Option<DurationInput>)]
    offline_ttl: Option<Value>,
    /// How many minions may have the job at a time.
    #[schema(value_type = Option<ShareInput>)]
    batch: Option<Value>,
    /// How long a minion keeps its place in the batch after it has ended.
    #[schema(value_type = Option<DurationInput>)]
    batch_wait: Option<Value>,
    /// How many minions must succeed before any other starts.
    #[schema(value_type = Option<ShareInput>)]
    canary: Option<Value>,
    /// Once more have failed, no other minion starts. It is 0 for a state run that does not give it.
    #[schema(value_type = Option<ShareInput>)]
    max_failures: Option<Value>,
    /// Only this many of the matching minions, picked at random.
    #[schema(value_type = Option<ShareInput>)]
    subset: Option<Value>,
    /// The `digest` that `GET /fleet` gave for this target. The job is refused if the target now matches other minions.
    expect: Option<String>,
}

/// The rollout is given as for a new job.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewApplication {
    #[schema(value_type = Option<ShareInput>)]
    batch: Option<Value>,
    #[schema(value_type = Option<DurationInput>)]
    batch_wait: Option<Value>,
    #[schema(value_type = Option<ShareInput>)]
    canary: Option<Value>,
    #[schema(value_type = Option<ShareInput>)]
    max_failures: Option<Value>,
    /// Also apply it where some state of the dry run failed.
    #[serde(default)]
    include_failed: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewOrchestration {
    #[schema(example = "orch.deploy")]
    sls: String,
    /// Those of `state.sls`, such as `pillar` and `test`.
    #[schema(value_type = Option<Object>)]
    kwargs: Option<Map>,
    #[schema(value_type = Option<DurationInput>)]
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

fn rollout([batch, batch_wait, canary, max_failures]: [Option<Value>; 4]) -> Answer<Rollout> {
    Ok(Rollout {
        batch: share("batch", batch)?,
        batch_wait_us: span("batch_wait", batch_wait)?.map_or(0, micros),
        canary: share("canary", canary)?,
        max_failures: share("max_failures", max_failures)?,
    })
}

impl NewJob {
    fn into_submission(self) -> Answer<Submission> {
        let arguments = match (self.words, self.args, self.kwargs) {
            (None, args, kwargs) => {
                Arguments { positional: args.unwrap_or_default(), named: kwargs.unwrap_or_default() }
            }
            (Some(words), None, None) => {
                parse_calls(&self.function, &words, ",").map_err(|failure| Problem::invalid(failure.message))?
            }
            _ => return Err(Problem::invalid("`words` cannot be given together with `args` or `kwargs`")),
        };
        Ok(Submission {
            target: expression(self.target, self.target_type)?,
            function: self.function,
            arguments,
            time_limit: span("time_limit", self.time_limit)?,
            offline_ttl: span("offline_ttl", self.offline_ttl)?,
            rollout: rollout([self.batch, self.batch_wait, self.canary, self.max_failures])?,
            subset: share("subset", self.subset)?,
        })
    }
}

/// Start a job.
#[utoipa::path(
    post, path = "/api/v1/jobs", tag = "jobs", request_body = NewJob,
    params(("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key and body starts no second job")),
    responses((status = OK, description = "The job is stored and on its way", body = views::Targets)),
)]
pub(crate) async fn submit(
    State(api): Api,
    who: Authorized,
    _: Query<Nothing>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let job: NewJob = api.read_json(body).await?;
    let expected =
        job.expect.as_deref().map(str::parse).transpose().map_err(|_| Problem::invalid("`expect` is no digest"))?;
    let options = SubmitOptions { expected, ..SubmitOptions::default() };
    start_with(api, who, &headers, Start::Job(job.into_submission()?), options).await
}

/// Run a job again, with the same tree, on the minions that did not succeed.
#[utoipa::path(
    post, path = "/api/v1/jobs/{jid}/retry", tag = "jobs",
    params(OfJob, ("Idempotency-Key" = Option<String>, Header, description = "As for starting a job")),
    responses((status = OK, description = "The new job is stored and on its way", body = views::Targets)),
)]
pub(crate) async fn retry(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    _: Query<Nothing>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    api.read_json::<Nothing>(body).await?;
    start(api, who, &headers, Start::Retry { job: job.jid.0, rollout: Rollout::default() }).await
}

/// Apply a dry run, with the same tree, on the minions where it found something to change.
#[utoipa::path(
    post, path = "/api/v1/jobs/{jid}/apply", tag = "jobs", request_body = Option<NewApplication>,
    params(OfJob, ("Idempotency-Key" = Option<String>, Header, description = "As for starting a job")),
    responses((status = OK, description = "The new job is stored and on its way", body = views::Targets)),
)]
pub(crate) async fn apply(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    _: Query<Nothing>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let NewApplication { batch, batch_wait, canary, max_failures, include_failed } = api.read_json(body).await?;
    let rollout = rollout([batch, batch_wait, canary, max_failures])?;
    start(api, who, &headers, Start::Apply(Application { plan: job.jid.0, rollout, include_failed })).await
}

/// Start an orchestration, which is then a job like any other. Only a token without limits may.
#[utoipa::path(
    post, path = "/api/v1/orchestrations", tag = "jobs", request_body = NewOrchestration,
    params(("Idempotency-Key" = Option<String>, Header, description = "As for starting a job")),
    responses((status = OK, description = "The orchestration is stored and has begun", body = views::Targets)),
)]
pub(crate) async fn orchestrate(
    State(api): Api,
    who: Authorized,
    _: Query<Nothing>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let NewOrchestration { sls, kwargs, time_limit } = api.read_json(body).await?;
    let (options, time_limit) = (kwargs.unwrap_or_default(), span("time_limit", time_limit)?);
    start(api, who, &headers, Start::Orchestration { sls, options, time_limit }).await
}

async fn start(api: Arc<Server>, who: Authorized, headers: &HeaderMap, request: Start) -> Answer {
    start_with(api, who, headers, request, SubmitOptions::default()).await
}

async fn start_with(
    api: Arc<Server>,
    who: Authorized,
    headers: &HeaderMap,
    request: Start,
    options: SubmitOptions,
) -> Answer {
    let key = headers.get("idempotency-key").map(|key| key.as_bytes().to_vec());
    if key.as_ref().is_some_and(|key| !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len())) {
        return Err(Problem::invalid(format!("an idempotency key has 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes")));
    }
    let job = run_to_completion(async move {
        Ok(api.service.submitter.start_once(&who.caller, request, key.as_deref(), options).await?)
    })
    .await?;
    let mut data = views::Targets::new(&job.jid, &job.minions);
    data.warnings = job.warnings;
    Ok((AppendHeaders(job.replayed.then_some(("idempotent-replayed", "true"))), Json(data)).into_response())
}
