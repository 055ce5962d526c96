//! A job as text and as data.

use std::borrow::Cow;

use brine_proto::job::{JobSpec, MinionRecord, Status, calls};
use brine_proto::text::one_line;
use brine_proto::{Arguments, JobId, Map, Value, map};

/// A line of `--out jsonl`.
pub fn return_data(jid: &JobId, minion: &str, record: &MinionRecord) -> Map {
    let mut line = map! {"jid" => jid.as_str(), "minion" => minion, "status" => record.status.name()};
    line.insert("return", record.returned());
    line.extend(record.error.as_ref().map(|error| ("error", error)));
    line
}

pub fn describe_call(spec: &JobSpec, width: usize) -> String {
    let one = |(function, arguments): (&str, Cow<'_, Arguments>)| {
        let positional = arguments.positional.iter().map(Value::to_string);
        let named = arguments.named.iter().map(|(name, value)| format!("{name}={value}"));
        [function.to_owned()].into_iter().chain(positional).chain(named).collect::<Vec<_>>().join(" ")
    };
    one_line(&calls(&spec.function, &spec.arguments).into_iter().map(one).collect::<Vec<_>>().join(", "), width)
}

/// "8 succeeded, 1 failed"
pub fn describe_counts(counts: &[(Status, usize)]) -> String {
    let ordered =
        Status::ALL.iter().filter_map(|wanted| counts.iter().find(|(status, count)| status == wanted && *count > 0));
    ordered.map(|(status, count)| format!("{count} {status}")).collect::<Vec<_>>().join(", ")
}
