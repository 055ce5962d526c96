//! The routes about the state tree and the pillar tree.

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use brine_core::trees::SideName;
use brine_master_api::views;
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Map, Value};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::auth::Authorized;
use crate::errors::{Answer, Problem};
use crate::input::{Nothing, TargetInput, expression};
use crate::server::{Api, large_json};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewDiff {
    /// An expression, or a list of ids. Without one, all minions are compared.
    #[schema(value_type = Option<TargetInput>)]
    target: Option<Value>,
    /// As for a job.
    #[schema(value_type = Option<String>)]
    target_type: Option<TargetKind>,
    /// An environment or a git revision. `git:NAME` is the revision even if an environment has that name. Each is
    /// `base` unless it is given.
    from: Option<String>,
    #[schema(example = "git:feature")]
    to: Option<String>,
    /// Where a side's pillar comes from, if not from the same place.
    from_pillar: Option<String>,
    to_pillar: Option<String>,
    /// Answer with Markdown for a pull request.
    #[serde(default)]
    markdown: bool,
}

/// What would compile differently in another version of the trees. The remotes are fetched first, and no host is
/// touched. It needs a token that is not limited to some minions, and a read-only one will do.
#[utoipa::path(
    post, path = "/api/v1/diff", tag = "trees", request_body = NewDiff,
    responses((
        status = OK, description = "The differences. The header `Compile-Errors` is 0 if the new side compiles and no state would now fail",
        content((views::Diff = "application/json"), (String = "text/markdown")),
    )),
)]
pub(crate) async fn diff(State(api): Api, who: Authorized, _: Query<Nothing>, body: Body) -> Answer {
    let NewDiff { target, target_type, from, to, from_pillar, to_pillar, markdown } = api.read_json(body).await?;
    if to.is_none() && to_pillar.is_none() {
        return Err(Problem::invalid("`to` or `to_pillar` must be given"));
    }
    let target = expression(target.unwrap_or_else(|| "*".into()), target_type)?;
    let side = |tree: Option<String>, pillar| SideName { tree: tree.unwrap_or_else(|| "base".to_owned()), pillar };
    let diff = api.service.diffs.diff(&who.caller, &target, [side(from, from_pillar), side(to, to_pillar)]).await?;
    api.service.tokens.authenticate(who.hash).await?;
    let errors = [("compile-errors", diff.count_errors().to_string())];
    Ok(if markdown {
        (errors, [(CONTENT_TYPE, "text/markdown; charset=utf-8")], diff.markdown()).into_response()
    } else {
        (errors, large_json(move || diff).await).into_response()
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunnerCall {
    #[schema(example = "fileserver.update")]
    function: String,
    #[schema(value_type = Option<Vec<serde_json::Value>>)]
    args: Option<Vec<Value>>,
    #[schema(value_type = Option<Object>)]
    kwargs: Option<Map>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RunnerResult {
    succeeded: bool,
    #[serde(rename = "return")]
    #[schema(value_type = serde_json::Value)]
    returned: Value,
}

/// Run a function on the master, and wait for it.
#[utoipa::path(
    post, path = "/api/v1/runner", tag = "trees", request_body = RunnerCall,
    responses((status = OK, description = "The function has ended", body = RunnerResult)),
)]
pub(crate) async fn runner(
    State(api): Api,
    who: Authorized,
    _: Query<Nothing>,
    body: Body,
) -> Answer<Json<RunnerResult>> {
    let RunnerCall { function, args, kwargs } = api.read_json(body).await?;
    let arguments = Arguments { positional: args.unwrap_or_default(), named: kwargs.unwrap_or_default() };
    let returned = api.service.runners.run(&who.caller, &function, arguments).await?;
    Ok(Json(RunnerResult { succeeded: returned.succeeded, returned: returned.value }))
}
