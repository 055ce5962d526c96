//! Every error is one JSON shape.

use std::fmt::Display;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use brine_master_api::{ErrorKind, Hint, Refusal};
use brine_proto::text::one_line;
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) type Answer<T = Response> = Result<T, Problem>;

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub(crate) struct Problem {
    status: u16,
    error: String,
    hint: Option<String>,
    /// That of the refusal which this is made from.
    #[serde(skip)]
    pub(crate) kind: Option<ErrorKind>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status: status.as_u16(), error: message.to_string(), hint: None, kind: None }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Salt's clients know only 401.
    pub(crate) fn forbidden_as_unauthorized(self) -> Self {
        if self.kind == Some(ErrorKind::Forbidden) {
            Self { status: StatusCode::UNAUTHORIZED.as_u16(), ..self }
        } else {
            self
        }
    }

    pub(crate) fn hint(self, hint: &str) -> Self {
        Self { hint: Some(hint.to_owned()), ..self }
    }
}

/// Names the route that takes the next step, where there is one.
fn word(hint: &Hint) -> String {
    match hint {
        Hint::ListJobs => "GET /api/v1/jobs lists those that are kept".to_owned(),
        Hint::ListMinions => "GET /api/v1/minions lists them".to_owned(),
        Hint::AcceptKeys => "no key is accepted yet; see GET /api/v1/keys".to_owned(),
        Hint::ShowJobLater(jid) => format!("once the database is back, GET /api/v1/jobs/{jid} tells"),
        Hint::RetryJob(jid) => format!("POST /api/v1/jobs/{jid}/retry goes on from there"),
        other => other.to_string(),
    }
}

impl From<Refusal> for Problem {
    fn from(Refusal { kind, message, hint }: Refusal) -> Self {
        let status = match kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Missing => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Behind => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Unable | ErrorKind::Outage => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { status: status.as_u16(), error: message, hint: hint.as_ref().map(word), kind: Some(kind) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, Json(self)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE => (RETRY_AFTER, "1"),
            StatusCode::REQUEST_TIMEOUT | StatusCode::PAYLOAD_TOO_LARGE => (CONNECTION, "close"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// Rewords the router's and the extractors' own refusals, which are plain text or empty.
pub(crate) async fn as_json(request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    let status = response.status();
    tracing::debug!("{method} {} was answered with {status}", uri.path());
    if status.as_u16() < 400 || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let path = one_line(uri.path(), 200);
    let problem = match status {
        StatusCode::NOT_FOUND => {
            Problem::new(status, format!("there is no route {path}")).hint("/api/v1/openapi.json lists them")
        }
        StatusCode::METHOD_NOT_ALLOWED => Problem::new(status, format!("{path} does not take {method}")),
        _ => Problem::new(
            status,
            one_line(&String::from_utf8_lossy(&to_bytes(body, 1 << 20).await.unwrap_or_default()), 500),
        ),
    };
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    (head.headers, problem).into_response()
}
