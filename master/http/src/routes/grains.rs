//! The routes that show and approve changes to minions' grains.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use brine_master_api::views;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::fleet::OfMinion;
use crate::auth::Authorized;
use crate::errors::{Answer, Problem};
use crate::input::Nothing;
use crate::server::{Api, run_to_completion};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Search {
    /// A glob on minion ids. Without one, only the minions that have been refused their pillar are listed.
    minion: Option<String>,
}

/// List how minions' grains differ from those that their pillar is approved under.
#[utoipa::path(get, path = "/api/v1/grain-changes", tag = "minions", params(Search), responses((status = OK, description = "As `master grains list --out json`", body = std::collections::BTreeMap<String, views::GrainChanges>)))]
pub(crate) async fn changes(State(api): Api, who: Authorized, Query(search): Query<Search>) -> Answer {
    let changes = match search.minion {
        Some(pattern) => api.service.grains.changes(&who.caller, &pattern).await?,
        None => api.service.grains.refused(&who.caller).await?,
    };
    Ok(Json(views::grain_changes(&changes)).into_response())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approval {
    /// That of the changes which you have read.
    hash: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Approved {
    approved: [String; 1],
}

/// Let a minion's changed grains select new secrets. It is refused if they have changed again.
#[utoipa::path(post, path = "/api/v1/minions/{minion}/grains/approve", tag = "minions", params(OfMinion), request_body = Approval, responses((status = OK, description = "Its grains are approved", body = Approved)))]
pub(crate) async fn approve(
    State(api): Api,
    who: Authorized,
    Path(OfMinion { minion }): Path<OfMinion>,
    _: Query<Nothing>,
    body: Body,
) -> Answer<Json<Approved>> {
    who.caller.must_be_unlimited("approve grains")?;
    let Approval { hash } = api.read_json(body).await?;
    let hash = hash.parse().map_err(|_| Problem::invalid("`hash` is not one that GET /api/v1/grain-changes gives"))?;
    api.service.inventory.grains(&who.caller, &minion).await?;
    let approved = [minion.to_string()];
    run_to_completion(async move { Ok(api.service.grains.approve(&who.caller, vec![(minion, hash)]).await?) }).await?;
    Ok(Json(Approved { approved }))
}
