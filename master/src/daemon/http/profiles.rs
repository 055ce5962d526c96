//! The routes that explain where a job's time went.

use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use brine_config::Parsed;
use brine_profile::chart;
use brine_profile::text::Options;
use serde::Deserialize;
use utoipa::IntoParams;

use super::jobs::{OfJob, OfMinionInJob};
use super::{Answer, Api, Authorized, JSON, Server, large_json, shapes};
use crate::control::{Document, JobRef, View};

async fn answer(document: Document) -> Response {
    match document {
        Document::Bytes(json) => (JSON, json).into_response(),
        Document::Data(data) => large_json(move || data).await,
    }
}

impl Server {
    async fn view(&self, who: &Authorized, job: OfJob, options: Options, view: View) -> Answer {
        let _slot = self.whole_jobs.acquire().await;
        Ok(answer(self.master.profile(&who.caller, job.jid.0, options, vec![view]).await?.swap_remove(0)).await)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Depth {
    /// Add each state's times for the minions that match this glob.
    minion: Option<String>,
    /// Predict the run with the states that match these comma-separated globs parallel.
    if_parallel: Option<String>,
}

/// Explain where a job's time went. It may still be running.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/profile", tag = "profiles", params(OfJob, Depth), responses((status = OK, description = "As `master jobs profile --out json`", body = shapes::Profile)))]
pub(super) async fn profile(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    Query(depth): Query<Depth>,
) -> Answer {
    let if_parallel = depth.if_parallel.iter().flat_map(|globs| globs.split(',')).map(str::to_owned).collect();
    api.view(&who, job, Options { minion: depth.minion, if_parallel, ..Options::default() }, View::Data).await
}

/// What the web page draws. Its shape follows the page, and may change with any release.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/timeline", tag = "profiles", params(OfJob), responses((status = OK, description = "A lane for each minion", body = Object)))]
pub(super) async fn timeline(State(api): Api, who: Authorized, Path(job): Path<OfJob>) -> Answer {
    api.view(&who, job, Options::default(), View::Chart).await
}

/// One minion's part in a job: each state with its times, comment and changes, and what is running now.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/minions/{minion}", tag = "profiles", params(OfMinionInJob), responses((status = OK, description = "Its part", body = shapes::Details)))]
pub(super) async fn details(State(api): Api, who: Authorized, Path(part): Path<OfMinionInJob>) -> Answer {
    let job = api.master.minion_record(&who.caller, part.jid.0, part.minion).await?;
    Ok(large_json(move || chart::details(job)).await)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct Pair {
    /// The earlier job.
    #[param(value_type = String)]
    jid: Parsed<JobRef>,
    #[param(value_type = String)]
    later: Parsed<JobRef>,
}

/// Show what got slower, appeared or went between two jobs, and which files differ.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/compare/{later}", tag = "profiles", params(Pair), responses((status = OK, description = "As `master jobs compare --out json`", body = Object)))]
pub(super) async fn compare(State(api): Api, who: Authorized, Path(pair): Path<Pair>) -> Answer {
    let _slots = api.whole_jobs.acquire_many(2).await;
    Ok(answer(api.master.compare(&who.caller, [pair.jid.0, pair.later.0], usize::MAX, true).await?).await)
}
