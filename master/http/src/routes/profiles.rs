//! The routes that explain where a job's time went.

use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use brine_config::Parsed;
use brine_core::jobs::{ComparedJobs, with_profile};
use brine_master_api::{JobRef, views};
use brine_profile::compare::{Comparison, ComparisonData};
use brine_profile::data::ProfileData;
use brine_profile::text::Options;
use brine_profile::{Profile, chart};
use brine_transport::blocking;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::auth::Authorized;
use crate::errors::Answer;
use crate::input::{OfJob, OfMinionInJob};
use crate::server::{Api, large_json};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ProfileQuery {
    /// Add each state's times for the minions that match this glob.
    minion: Option<String>,
    /// Predict the run with the states that match these comma-separated globs parallel.
    if_parallel: Option<String>,
}

/// Explain where a job's time went. It may still be running.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/profile", tag = "profiles", params(OfJob, ProfileQuery), responses((status = OK, description = "As `master jobs profile --out json`", body = ProfileData)))]
pub(crate) async fn profile(
    State(api): Api,
    who: Authorized,
    Path(job): Path<OfJob>,
    Query(query): Query<ProfileQuery>,
) -> Answer {
    let if_parallel = query.if_parallel.iter().flat_map(|globs| globs.split(',')).map(str::to_owned).collect();
    let options = Options { minion: query.minion, if_parallel, ..Options::default() };
    let _slot = api.whole_jobs.acquire().await;
    let (job, steps) = api.service.profiles.timings(&who.caller, job.jid.0).await?;
    Ok(large_json(move || with_profile(job, steps, |profile| ProfileData::new(profile, &options))).await)
}

/// What the web page draws. Its shape follows the page, and may change with any release.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/timeline", tag = "profiles", params(OfJob), responses((status = OK, description = "A lane for each minion", body = Object)))]
pub(crate) async fn timeline(State(api): Api, who: Authorized, Path(job): Path<OfJob>) -> Answer {
    let _slot = api.whole_jobs.acquire().await;
    let (job, steps) = api.service.profiles.timings(&who.caller, job.jid.0).await?;
    let outline = api.service.jobs.describe(&job).await?;
    let render = |profile: &Profile<'_>| chart::render(profile, outline);
    let json = blocking(move || with_profile(job, steps, render)).await;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

/// One minion's part in a job: each state with its times, comment and changes, and what is running now.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/minions/{minion}", tag = "profiles", params(OfMinionInJob), responses((status = OK, description = "Its part", body = views::MinionDetails)))]
pub(crate) async fn details(State(api): Api, who: Authorized, Path(part): Path<OfMinionInJob>) -> Answer {
    let job = api.service.jobs.minion_record(&who.caller, part.jid.0, part.minion).await?;
    Ok(large_json(move || views::MinionDetails::new(job)).await)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Pair {
    /// The earlier job.
    #[param(value_type = String)]
    jid: Parsed<JobRef>,
    #[param(value_type = String)]
    later: Parsed<JobRef>,
}

/// Show what got slower, appeared or went between two jobs, and which files differ.
#[utoipa::path(get, path = "/api/v1/jobs/{jid}/compare/{later}", tag = "profiles", params(Pair), responses((status = OK, description = "As `master jobs compare --out json`", body = ComparisonData)))]
pub(crate) async fn compare(State(api): Api, who: Authorized, Path(pair): Path<Pair>) -> Answer {
    let _slots = api.whole_jobs.acquire_many(2).await;
    let ComparedJobs { before, after, files } =
        api.service.profiles.compare(&who.caller, [pair.jid.0, pair.later.0]).await?;
    Ok(large_json(move || Comparison::new(&Profile::new(&before), &Profile::new(&after), files).data()).await)
}
