//! A return as OpenTelemetry spans, in the JSON encoding of OTLP/HTTP.
//!
//! A job is one trace. Each minion is a root span, with a child for each state. Ids are hashes, so a repeated
//! delivery is the same spans again, and times count from the job's submission by the master's clock.

use brine_proto::job::Status;
use brine_proto::{Digest, Map, Value, map};
use serde_json::json;

use super::entry::Return;

const KIND_INTERNAL: u8 = 1;
const STATUS_OK: u8 = 1;
const STATUS_ERROR: u8 = 2;

fn hex_id(digits: usize, parts: &[&str]) -> String {
    Digest::of(parts.join("/").as_bytes()).to_string()[..digits].to_owned()
}

/// 64-bit integers are written as text.
fn attributes(pairs: &Map) -> Vec<serde_json::Value> {
    let typed = |value: &Value| match value {
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Int(number) => json!({"intValue": number.to_string()}),
        other => json!({"stringValue": other.to_string()}),
    };
    pairs.iter().map(|(key, value)| json!({"key": key, "value": typed(value)})).collect()
}

pub(super) fn spans(Return { spec, minion, record }: &Return) -> Vec<u8> {
    let (jid, minion) = (spec.jid.as_str(), minion.as_str());
    let root = hex_id(16, &[jid, minion]);
    let nanoseconds = |us: u64| spec.created_us.cast_unsigned().saturating_add(us).saturating_mul(1000).to_string();
    let span = |id: &str, parent: &str, name: &str, (start, end): (u64, u64), failure: Option<String>, details: Map| {
        let status = failure.map_or(
            json!({"code": STATUS_OK}),
            |message| json!({"code": STATUS_ERROR, "message": brine_proto::text::one_line(&message, 1000)}),
        );
        json!({
            "traceId": hex_id(32, &[jid]), "spanId": id, "parentSpanId": parent, "name": name, "kind": KIND_INTERNAL,
            "startTimeUnixNano": nanoseconds(start), "endTimeUnixNano": nanoseconds(end),
            "attributes": attributes(&details), "status": status,
        })
    };

    let mut details = map! {"brine.jid" => jid, "brine.status" => record.status.name(), "brine.user" => &spec.user};
    details.extend(
        brine_profile::Host::new(minion, record)
            .phases
            .iter()
            .map(|(phase, us)| (format!("brine.phase.{phase}_us"), *us)),
    );
    let failure = (record.status != Status::Succeeded).then(|| record.explanation());
    let mut spans = vec![span(&root, "", &spec.function, (0, record.wall_us()), failure, details)];
    for state in &record.states {
        let times =
            [state.timing.started_us, state.timing.ended_us()].map(|us| us.saturating_add(record.transit.delivery_us));
        let details = map! {
            "brine.sls" => &state.sls,
            "brine.function" => state.full_function(),
            "brine.changed" => state.has_changes(),
            "brine.guards_us" => state.timing.guards_us,
            "brine.cpu_us" => state.timing.cpu_us,
            "code.file.path" => &state.file,
            "code.line.number" => state.line,
        };
        let id = hex_id(16, &[jid, minion, &state.run_number.to_string()]);
        spans.push(span(
            &id,
            &root,
            &state.id,
            times.into(),
            state.has_failed().then(|| state.comment.clone()),
            details,
        ));
    }
    let resource = json!({"attributes": attributes(&map! {"service.name" => "brine", "host.name" => minion})});
    let scope = json!({"name": "brine", "version": env!("CARGO_PKG_VERSION")});
    json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": spans}]}]})
        .to_string()
        .into_bytes()
}
