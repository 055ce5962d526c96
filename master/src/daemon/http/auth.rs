//! Turns a bearer token into a caller.

use std::sync::Arc;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use brine_proto::{Digest, Map};

use super::{Problem, Server, shapes};
use crate::daemon::service::Caller;
use crate::data::token_data;
use crate::store::Token;

pub(super) struct Authorized {
    pub(super) caller: Caller,
    /// A request that lasts checks it again before it answers.
    pub(super) hash: Digest,
    token: Token,
}

impl FromRequestParts<Arc<Server>> for Authorized {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Server>) -> Result<Self, Problem> {
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, secret)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            let message =
                "this needs the header `Authorization: Bearer TOKEN`\nhint: `master token create NAME` makes one";
            return Err(Problem::new(StatusCode::UNAUTHORIZED, message));
        };
        let hash = Digest::of(secret.trim().as_bytes());
        let token = api.master.authenticate(hash).await?;
        Ok(Self { caller: token.caller(), hash, token })
    }
}

/// The name, scope and expiry of the token that asks.
#[utoipa::path(get, path = "/api/v1/token", tag = "master", responses((status = OK, description = "The token", body = shapes::Token)))]
pub(super) async fn token(who: Authorized) -> Json<Map> {
    Json(token_data(&who.token))
}
