//! Turns a bearer token into a caller.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use brine_master_api::{Caller, Token};
use brine_proto::Digest;

use crate::errors::Problem;
use crate::server::Server;

pub(crate) struct Authorized {
    pub(crate) caller: Caller,
    /// A request that takes long checks the token again by this hash before it answers.
    pub(crate) hash: Digest,
    pub(crate) token: Token,
}

impl FromRequestParts<Arc<Server>> for Authorized {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Server>) -> Result<Self, Problem> {
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, secret)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            let problem = Problem::new(StatusCode::UNAUTHORIZED, "this needs the header `Authorization: Bearer TOKEN`");
            return Err(problem.hint("`master token create NAME` makes one"));
        };
        let hash = Digest::of(secret.trim().as_bytes());
        let token = api.service.tokens.authenticate(hash).await?;
        Ok(Self { caller: token.caller(), hash, token })
    }
}
