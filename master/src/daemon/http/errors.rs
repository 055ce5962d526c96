//! Every error is one JSON shape.

use std::fmt::Display;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use brine_console::one_line;

use super::shapes;
use crate::control::{Ground, Refusal};

pub(super) struct Problem {
    status: StatusCode,
    /// Lines that begin with `hint: ` are given apart.
    message: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn body(&self) -> shapes::Error {
        let (error, hint) = match self.message.split_once("\nhint: ") {
            Some((error, hint)) => (error, Some(hint.to_owned())),
            None => (self.message.as_str(), None),
        };
        shapes::Error { status: self.status.as_u16(), message: error.to_owned(), hint }
    }
}

impl From<Refusal> for Problem {
    fn from(Refusal { ground, message }: Refusal) -> Self {
        let status = match ground {
            Ground::Invalid => StatusCode::BAD_REQUEST,
            Ground::Unauthenticated => StatusCode::UNAUTHORIZED,
            Ground::Forbidden => StatusCode::FORBIDDEN,
            Ground::Missing => StatusCode::NOT_FOUND,
            Ground::Conflict => StatusCode::CONFLICT,
            Ground::Behind => StatusCode::TOO_MANY_REQUESTS,
            Ground::Unable | Ground::Outage => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { status, message }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        let (name, value) = match self.status {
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
pub(super) async fn as_json(request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    let status = response.status();
    tracing::debug!("{method} {} was answered with {status}", uri.path());
    if status.as_u16() < 400 || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let path = one_line(uri.path(), 200);
    let message = match status {
        StatusCode::NOT_FOUND => format!("there is no route {path}\nhint: /api/v1/openapi.json lists them"),
        StatusCode::METHOD_NOT_ALLOWED => format!("{path} does not take {method}"),
        _ => one_line(&String::from_utf8_lossy(&to_bytes(body, 1 << 20).await.unwrap_or_default()), 500),
    };
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    (head.headers, Problem::new(status, message)).into_response()
}
