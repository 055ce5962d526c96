//! Reads the parts of requests that several routes share.

use axum::Json;
use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::http::StatusCode;
use brine_config::Parsed;
use brine_master_api::{JobRef, TargetExpression};
use brine_proto::duration::describe;
use brine_proto::target::TargetKind;
use brine_proto::{MinionId, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ArrayBuilder, ObjectBuilder, OneOfBuilder, Schema, Type};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use crate::errors::{Answer, Problem};
use crate::server::Server;

/// The query or body of a route that changes something and takes no input. `?target=web1` must not be ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct OfJob {
    /// A job's id, or `last`.
    #[param(value_type = String)]
    pub(crate) jid: Parsed<JobRef>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct OfMinionInJob {
    /// A job's id, or `last`.
    #[param(value_type = String)]
    pub(crate) jid: Parsed<JobRef>,
    #[param(value_type = String)]
    pub(crate) minion: MinionId,
}

/// Describes a field that takes text or another kind of value. The field is read as a plain [`Value`] and then parsed,
/// so that an error can say what is wrong with it.
macro_rules! text_or {
    ($name:ident, $other:expr, $description:literal) => {
        pub(crate) enum $name {}

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                OneOfBuilder::new().item(of_type(Type::String)).item($other).description(Some($description)).into()
            }
        }

        impl ToSchema for $name {}
    };
}

fn of_type(kind: Type) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(kind)
}

text_or!(TargetInput, ArrayBuilder::new().items(of_type(Type::String)), "An expression, or a list of ids.");
text_or!(DurationInput, of_type(Type::Number), "Seconds, or text such as `500ms`, `90s`, `5m` or `1h`.");
text_or!(ShareInput, of_type(Type::Integer), "A number of minions, or text such as `25%`.");

pub(crate) fn expression(target: Value, kind: Option<TargetKind>) -> Answer<TargetExpression> {
    match (target, kind) {
        (Value::Str(text), kind) => Ok(TargetExpression { kind: kind.unwrap_or_default(), text }),
        (Value::List(ids), None | Some(TargetKind::List)) => {
            let check = |id: &Value| id.to_string().parse::<MinionId>().map(|id| id.to_string());
            let ids: Vec<String> = ids.iter().map(check).collect::<Result<_, _>>().map_err(Problem::invalid)?;
            Ok(TargetExpression { kind: TargetKind::List, text: ids.join(",") })
        }
        _ => Err(Problem::invalid("`target` must be text, or a list of ids without another `target_type`")),
    }
}

pub(crate) async fn read_body(settings: &brine_config::Http, body: Body) -> Answer<Bytes> {
    let (limit, timeout) = (settings.max_request_body_size.0, settings.client_timeout.0);
    let too_large = || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes"));
    if body.size_hint().lower() > limit {
        return Err(too_large());
    }
    let late =
        |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body did not come within {}", describe(timeout)));
    tokio::time::timeout(timeout, to_bytes(body, limit as usize)).await.map_err(late)?.map_err(|error| {
        let cause = error.into_inner();
        if cause.is::<http_body_util::LengthLimitError>() { too_large() } else { Problem::invalid(cause) }
    })
}

impl Server {
    /// Reads JSON whatever the `Content-Type` says, since `curl -d` sends a wrong one. No body counts as `{}`.
    pub(crate) async fn read_json<T: DeserializeOwned>(&self, body: Body) -> Answer<T> {
        let bytes = read_body(&self.settings, body).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if !text.is_empty() && !text.starts_with(b"{") {
            return Err(Problem::invalid("the body is not a JSON object"));
        }
        let parsed = Json::from_bytes(if text.is_empty() { b"{}" } else { text });
        parsed.map(|Json(value)| value).map_err(|rejection| Problem::invalid(rejection.body_text()))
    }
}
