use std::time::Duration;

use brine_proto::job::{Rollout, Share};
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Map, Value, duration};
use serde::Deserialize;

use crate::{Flag, Parsed, Span};

/// An entry of `schedule`: a job that the master starts by itself.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Schedule {
    pub timing: Timing,
    /// Each start is delayed by a random time up to this.
    pub splay: Duration,
    pub task: Task,
    pub arguments: Arguments,
    pub time_limit: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Timing {
    Every(Duration),
    /// A cron expression, not parsed yet.
    Cron(String),
}

#[derive(Clone, Debug)]
pub enum Task {
    Job {
        target: String,
        kind: TargetKind,
        function: String,
        rollout: Rollout,
        subset: Option<Share>,
    },
    /// The SLS to run.
    Orchestration(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    every: Option<Span>,
    cron: Option<String>,
    splay: Option<Span>,
    target: Option<String>,
    target_type: Option<TargetKind>,
    function: Option<String>,
    orchestrate: Option<String>,
    #[serde(default)]
    args: Vec<Value>,
    #[serde(default)]
    kwargs: Map,
    test: Option<Flag>,
    time_limit: Option<Span>,
    batch: Option<Parsed<Share>>,
    batch_wait: Option<Span>,
    canary: Option<Parsed<Share>>,
    max_failures: Option<Parsed<Share>>,
    subset: Option<Parsed<Share>>,
}

impl TryFrom<Written> for Schedule {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let timing = match (written.every, written.cron) {
            (Some(Span(every)), None) if every >= Duration::from_secs(1) => Timing::Every(every),
            (Some(_), None) => return Err("`every` must be at least a second"),
            (None, Some(cron)) => Timing::Cron(cron),
            _ => return Err("a schedule has exactly one of `every` and `cron`"),
        };
        let share = |share: Option<Parsed<Share>>| share.map(|Parsed(share)| share);
        let rollout = Rollout {
            batch: share(written.batch),
            batch_wait_us: written.batch_wait.map_or(0, |wait| duration::micros(wait.0)),
            canary: share(written.canary),
            max_failures: share(written.max_failures),
        };
        rollout.validate()?;
        let subset = share(written.subset);
        let task = match (written.target, written.function, written.orchestrate) {
            (_, Some(function), None) if written.test.is_some() && !function.starts_with("state.") => {
                return Err("only a state run or an orchestration takes `test`");
            }
            (Some(target), Some(function), None) => {
                Task::Job { target, kind: written.target_type.unwrap_or_default(), function, rollout, subset }
            }
            (None, None, Some(sls)) if !rollout.is_gradual() && subset.is_none() && written.args.is_empty() => {
                Task::Orchestration(sls)
            }
            (None, None, Some(_)) => return Err("`orchestrate` takes no `args`, and batches belong in its steps"),
            _ => return Err("a schedule has `target` and `function`, or else `orchestrate`"),
        };
        let mut arguments = Arguments { positional: written.args, named: written.kwargs };
        arguments.named.extend(written.test.map(|Flag(test)| ("test", test)));
        let splay = written.splay.map_or(Duration::ZERO, |splay| splay.0);
        Ok(Self { timing, splay, task, arguments, time_limit: written.time_limit.map(|limit| limit.0) })
    }
}
