//! Bodies as JSON, YAML or a form, and answers as JSON or YAML.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use brine_proto::{Map, Value};
use brine_render::yaml;
use brine_transport::blocking;

use super::SaltApi;
use crate::errors::{Answer, Problem};

/// An answer, which [`as_accepted`] encodes.
#[derive(Clone)]
pub(super) struct Data(Arc<Value>);

impl From<Map> for Data {
    fn from(entries: Map) -> Self {
        Self(Arc::new(entries.into()))
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        Self(Arc::new(value))
    }
}

impl IntoResponse for Data {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

fn names_yaml(headers: &HeaderMap, name: axum::http::HeaderName) -> bool {
    let first = headers.get(name).and_then(|value| value.to_str().ok()?.split(',').next());
    first.is_some_and(|kind| kind.contains("yaml"))
}

pub(super) async fn as_accepted(request: Request, next: Next) -> Response {
    let wants_yaml = names_yaml(request.headers(), ACCEPT);
    let (mut head, body) = next.run(request).await.into_parts();
    let Some(Data(value)) = head.extensions.remove() else { return Response::from_parts(head, body) };
    let encode = move || {
        if wants_yaml {
            ([(CONTENT_TYPE, "application/x-yaml")], yaml::dump(&value, &yaml::DumpOptions::default())).into_response()
        } else {
            Json(&*value).into_response()
        }
    };
    head.headers.remove(axum::http::header::CONTENT_LENGTH);
    (head.status, head.headers, blocking(encode).await).into_response()
}

/// The fields of a form that are text, whatever they look like.
const TEXT_FIELDS: &str = "username password eauth token tgt fun jid match minion tag mods saltenv pillarenv";

/// A form's other values are read like the words of a command line.
fn typed(mut form: Map) -> Map {
    for (name, value) in form.entries_mut() {
        if !TEXT_FIELDS.split(' ').any(|known| name.as_str() == Some(known)) {
            let parse = |word: &Value| brine_render::parse_argument(&word.to_string());
            // Each `arg` is one argument, also if there is only one and it is a list.
            let is_list = value.as_list().is_some() || name.as_str() == Some("arg");
            *value = if is_list { value.one_or_many().iter().map(parse).collect() } else { parse(value) };
        }
    }
    form
}

impl SaltApi {
    /// Reads one mapping, or a list of them.
    pub(super) async fn read_entries(&self, headers: &HeaderMap, body: Body) -> Answer<Vec<Map>> {
        let bytes = crate::input::read_body(&self.settings, body).await?;
        let text = std::str::from_utf8(&bytes)
            .map_err(|_| Problem::invalid("the body is not UTF-8 text"))?
            .trim_start_matches('\u{feff}');
        // A parser's own message could quote a password.
        let unreadable = |format, error: brine_proto::Diagnostic| {
            Problem::invalid(format!("the body is not {format}, from line {}", error.location.unwrap_or_default().line))
        };
        let value = if names_yaml(headers, CONTENT_TYPE) {
            yaml::load(text).map_err(|error| unreadable("YAML", error))?
        } else if text.trim_start().starts_with(['{', '[']) {
            brine_render::json::load(text).map_err(|error| unreadable("JSON", error))?
        } else {
            typed(crate::routes::hooks::form(text.as_bytes())).into()
        };
        let entries: Option<Vec<Map>> = value.one_or_many().iter().map(|entry| entry.as_map().cloned()).collect();
        entries.ok_or_else(|| Problem::invalid("the body must be a mapping, or a list of mappings"))
    }
}
