//! The routes about the master itself.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use brine_master_api::views;
use serde::Serialize;
use utoipa::ToSchema;

use crate::auth::Authorized;
use crate::errors::{Answer, Problem};
use crate::server::Api;

/// The name, scope and expiry of the token that asks.
#[utoipa::path(get, path = "/api/v1/token", tag = "master", responses((status = OK, description = "The token", body = views::Token)))]
pub(crate) async fn token(who: Authorized) -> Json<views::Token> {
    Json(who.token.into())
}

/// List the masters of this store.
#[utoipa::path(get, path = "/api/v1/masters", tag = "master", responses((status = OK, description = "As `master masters --out json`", body = Vec<views::Master>)))]
pub(crate) async fn masters(State(api): Api, who: Authorized) -> Answer<Json<Vec<views::Master>>> {
    Ok(Json(views::masters(&api.service.inventory.masters(&who.caller).await?)))
}

/// List the master's schedules.
#[utoipa::path(get, path = "/api/v1/schedules", tag = "master", responses((status = OK, description = "As `master schedules --out json`", body = std::collections::BTreeMap<String, views::Schedule>)))]
pub(crate) async fn schedules(State(api): Api, who: Authorized) -> Answer {
    Ok(Json(views::schedules(api.service.schedules.list(&who.caller).await?)).into_response())
}

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "master", responses((status = OK, description = "OpenAPI 3", body = Object)))]
pub(crate) async fn openapi(State(api): Api, _: Authorized) -> Response {
    Json(&api.openapi).into_response()
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Health {
    status: &'static str,
}

/// Whether the master is up and can read and write its store. It needs no token.
#[utoipa::path(get, path = "/health", tag = "master", security(()), responses((status = OK, description = "The master is healthy", body = Health)))]
pub(crate) async fn health(State(api): Api) -> Answer<Json<Health>> {
    api.service.health.check().await.map_err(|cause| Problem::new(StatusCode::SERVICE_UNAVAILABLE, cause))?;
    Ok(Json(Health { status: "ok" }))
}
