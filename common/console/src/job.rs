//! A job as text and as data.

use brine_proto::duration::milliseconds;
use brine_proto::job::{Exit, JobRecord, JobSpec, MinionRecord, Rollout, Share, Status};
use brine_proto::{JobId, Map, Value, map};

use crate::activity::activity_data;
use crate::{one_line, utc_time};

/// What `jobs show` prints as JSON.
pub fn job_data(job: &JobRecord) -> Map {
    let mut data = spec_data(&job.spec);
    data.insert("minions", job.minions.iter().map(|(id, record)| (id.as_str(), minion_data(record))).collect::<Map>());
    data
}

/// What a job's exit code says, in a word.
pub fn outcome(exit: Exit) -> &'static str {
    match exit {
        Exit::Success => "succeeded",
        Exit::Failure => "failed",
        Exit::Usage | Exit::Incomplete | Exit::Unreachable => "incomplete",
    }
}

/// A line of `--out jsonl`.
pub fn return_data(jid: &JobId, minion: &str, record: &MinionRecord) -> Map {
    let mut line = map! {"jid" => jid.as_str(), "minion" => minion, "status" => record.status.name()};
    line.insert("return", record.returned());
    line.extend(record.error.as_ref().map(|error| ("error", error)));
    line
}

pub fn spec_data(spec: &JobSpec) -> Map {
    let Rollout { batch, batch_wait_us, canary, max_failures } = spec.rollout;
    let text = |share: Option<Share>| share.map(|share| share.to_string());
    let rollout = spec.rollout.is_gradual().then(|| {
        map! {
            "batch" => text(batch),
            "batch_wait_ms" => milliseconds(batch_wait_us),
            "canary" => text(canary),
            "max_failures" => text(max_failures),
        }
    });
    map! {
        "jid" => spec.jid.as_str(),
        "function" => &spec.function,
        "args" => spec.arguments.positional.clone(),
        "kwargs" => spec.arguments.named.clone(),
        "target" => &spec.target,
        "target_type" => spec.target_kind.to_string(),
        "user" => &spec.user,
        "by_minion" => spec.by_minion,
        "created" => utc_time(spec.created_us),
        "snapshot" => spec.snapshot.map(|snapshot| snapshot.to_string()),
        "rollout" => rollout,
        "parent" => spec.parent.as_ref().map(JobId::as_str),
        "retry_of" => spec.retry_of.as_ref().map(JobId::as_str),
    }
}

fn minion_data(record: &MinionRecord) -> Map {
    let mut data = map! {
        "status" => record.status.name(),
        "return" => record.returned(),
        "error" => record.error.clone(),
        "warnings" => record.warnings.clone(),
        "elapsed_ms" => milliseconds(record.elapsed_us),
    };
    data.extend(activity_data(record.activity.as_ref()));
    data
}

pub fn describe_call(spec: &JobSpec, width: usize) -> String {
    let positional = spec.arguments.positional.iter().map(Value::to_string);
    let named = spec.arguments.named.iter().map(|(name, value)| format!("{name}={value}"));
    one_line(&[spec.function.clone()].into_iter().chain(positional).chain(named).collect::<Vec<_>>().join(" "), width)
}

/// "8 succeeded, 1 failed"
pub fn describe_counts(counts: &[(Status, usize)]) -> String {
    let ordered =
        Status::ALL.iter().filter_map(|wanted| counts.iter().find(|(status, count)| status == wanted && *count > 0));
    ordered.map(|(status, count)| format!("{count} {status}")).collect::<Vec<_>>().join(", ")
}
