//! The steps that start a job.

use brine_api::arguments::Argument;
use brine_api::orchestration::{ChildJob, Part};
use brine_api::{
    Change, Context, Error, Outcome, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments, fail,
};
use brine_proto::job::{Rollout, Share, Status};
use brine_proto::target::{TargetKind, shown};
use brine_proto::{Arguments, Map, Value, duration, map};

use super::{orchestrator, some_of};

/// Written as on the command line.
struct Span(std::time::Duration);

impl Argument for Span {
    fn kind() -> String {
        "duration".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        duration::parse(&value.to_string()).map(Self).map_err(|error| format!("is wrong: {error}"))
    }
}

arguments! {
    struct Audience {
        /// A target expression, or a list of ids.
        tgt: Vec<String>,
        /// How `tgt` is read: `glob`, `pcre`, `list`, `grain`, `pillar`, `ipcidr`, `compound`, `nodegroup` and so on.
        tgt_type: TargetKind = "glob",
        /// How many minions may be at work at a time.
        batch: Option<Share>,
        /// How long a minion keeps its place in the batch after it has ended.
        batch_wait: Option<Span>,
        /// How many minions must succeed before any other starts.
        canary: Option<Share>,
        /// Once more have failed, no other minion starts.
        max_failures: Option<Share>,
        /// Only this many of the matching minions, picked at random.
        subset: Option<Share>,
        /// Ends the job on a minion that has had it for this long.
        time_limit: Option<Span>,
        /// The ids of minions that may fail without failing the step.
        fail_minions: Vec<String>,
        /// Stops a batch at its first failure, and the orchestration if the step fails.
        failhard: bool,
    }
}

const LACKS: &[&str] = &["ssh", "roster", "ret", "ret_config", "ret_kwargs", "top", "fail_function"];
/// Salt's `timeout` only says when to ask whether a minion is still at work, so it must not end the job.
const OWNS: &[&str] = &["timeout", "failhard"];
const INERT: &[&str] = &["timeout", "orchestration_jid"];

impl Audience {
    fn validate(&self, unknown: &[String]) -> Result<()> {
        // A misspelt `batch` must not send a change to every minion at once.
        if let Some(name) = unknown.first() {
            fail!("a step has no argument `{name}`, so it was not run");
        }
        if self.tgt.iter().all(String::is_empty) {
            fail!("a step needs the argument `tgt`");
        }
        self.job("", Arguments::default(), None).rollout.validate().map_err(Error::new)
    }

    fn excused(&self) -> Vec<String> {
        self.fail_minions.iter().flat_map(|ids| ids.split(',')).map(|id| id.trim().to_owned()).collect()
    }

    /// `tolerated` is how many failures a rollout goes on after, unless the step says otherwise.
    fn job(&self, function: &str, arguments: Arguments, tolerated: Option<u32>) -> ChildJob {
        let mut rollout = Rollout {
            batch: self.batch,
            batch_wait_us: self.batch_wait.as_ref().map_or(0, |wait| duration::micros(wait.0)),
            canary: self.canary,
            max_failures: self.max_failures,
        };
        if rollout.is_gradual() {
            rollout.max_failures =
                self.max_failures.or(if self.failhard { Some(0) } else { tolerated }.map(Share::Count));
        }
        let (kind, separator) = match self.tgt_type {
            TargetKind::Glob if self.tgt.len() > 1 => (TargetKind::List, ","),
            TargetKind::Compound => (TargetKind::Compound, " "),
            kind => (kind, ","),
        };
        let (target, function) = (self.tgt.join(separator), function.to_owned());
        let time_limit = self.time_limit.as_ref().map(|limit| limit.0);
        ChildJob {
            target,
            kind,
            function,
            arguments,
            rollout,
            subset: self.subset,
            time_limit,
            excused: self.excused(),
        }
    }
}

arguments! {
    /// Runs states on minions, as a job of its own, and waits for it. It changes if one of them did.
    ///
    /// In a dry run of the orchestration the job is a dry run too, whatever `test` says.
    pub(super) struct StateRun {
        /// Which minions, and how many at a time.
        audience: Audience,
        /// The SLS files to run.
        sls: Vec<String>,
        /// Runs what the top file assigns, instead.
        highstate: bool,
        /// Laid over each minion's pillar.
        pillar: Map,
        /// Makes this step's job a dry run.
        test: bool,
        /// The environment of the SLS files.
        saltenv: Option<String>,
        /// The environment of the pillar.
        pillarenv: Option<String>,
        /// States or SLS files to leave out.
        exclude: Value,
        /// With `False`, fails on a minion that is in another state run, rather than wait for that.
        queue: bool = true,
        /// Runs beside any other state run.
        concurrent: bool,
        /// Whether a minion that is offline, or a target that matches none, counts as a failure.
        expect_minions: bool = true,
        /// How many minions may fail without failing the step.
        allow_fail: u32 = 0,
    }
}

struct RunStates {
    job: ChildJob,
    judge: Judge,
    /// In a dry run, an earlier step might have created the minions.
    may_be_created: bool,
}

struct Judge {
    excused: Vec<String>,
    expect_minions: bool,
    allow_fail: usize,
}

impl Judge {
    /// A list would otherwise pass over an id that is misspelt, or is not accepted yet.
    fn expect_listed(&self, context: &Context, job: &ChildJob) -> Result<()> {
        let mut unknown = Vec::new();
        let listed =
            job.target.split(',').map(str::trim).filter(|_| self.expect_minions && job.kind == TargetKind::List);
        for id in listed.filter(|id| !id.is_empty() && !self.excused.iter().any(|excused| excused == id)) {
            if !orchestrator(context)?.has_match(TargetKind::List, id)? {
                unknown.push(id);
            }
        }
        if !unknown.is_empty() {
            fail!("the step was not run, since these are not accepted minions: {}", some_of(unknown.iter()));
        }
        Ok(())
    }

    /// Fails, naming the minions that failed, if there are too many.
    fn verdict(&self, parts: &[Part]) -> Result<()> {
        let has_failed = |part: &&Part| match part.status {
            _ if self.excused.iter().any(|id| id == part.minion.as_str()) => false,
            Status::Succeeded => part.returned_false,
            Status::Offline => self.expect_minions,
            _ => true,
        };
        let failed: Vec<&Part> = parts.iter().filter(has_failed).collect();
        if failed.len() <= self.allow_fail {
            return Ok(());
        }
        let describe = |part: &&Part| {
            let what = if part.returned_false { "returned False" } else { part.status.name() };
            format!("{} ({what})", part.minion)
        };
        fail!("Run failed on minions: {}", some_of(failed.iter().map(describe)))
    }
}

fn returns<'a>(parts: impl Iterator<Item = &'a Part>) -> Map {
    parts.map(|part| (part.minion.as_str(), part.returned.clone())).collect()
}

impl RunStates {
    fn run(&self, context: &Context, job: ChildJob, report: &mut Report) -> Result<()> {
        let master = orchestrator(context)?;
        if !self.judge.expect_minions && !master.has_match(job.kind, &job.target)? {
            report.comment = Some(format!("No minion matches `{}`.", shown(job.kind, &job.target)));
            return Ok(());
        }
        if !self.may_be_created {
            self.judge.expect_listed(context, &job)?;
        }
        let is_dry = job.arguments.named.contains_key("test");
        let (_, parts) = master.run_job(context, job)?;
        let changed = returns(parts.iter().filter(|part| part.changed || part.status.is_failure()));
        if !changed.is_empty() {
            report.changes = map! {"out" => "highstate", "ret" => changed};
        }
        self.judge.verdict(&parts)?;
        let mut comment = "States ran successfully.".to_owned();
        let (succeeded, others): (Vec<&Part>, Vec<_>) = parts.iter().partition(|part| part.status == Status::Succeeded);
        let (updated, unchanged): (Vec<&Part>, Vec<_>) = succeeded.into_iter().partition(|part| part.changed);
        let updating = if is_dry { "Would update" } else { "Updating" };
        for (lead, members) in [(updating, updated), ("No changes made to", unchanged), ("Going on without", others)] {
            if !members.is_empty() {
                comment += &format!(" {lead} {}.", some_of(members.iter().map(|part| &part.minion)));
            }
        }
        report.comment = Some(comment);
        Ok(())
    }

    fn dry_run(&self, context: &Context) -> Outcome {
        let ChildJob { kind, target, arguments, rollout, .. } = &self.job;
        if self.may_be_created && orchestrator(context).and_then(|master| master.has_match(*kind, target)) == Ok(false)
        {
            return Outcome::pending(
                format!("Depends on an earlier change: no minion matches `{}` yet", shown(*kind, target)),
                Map::new(),
            );
        }
        // A dry run changes nothing, so it neither pauses between minions nor stops at a failure.
        let rollout = Rollout {
            batch: rollout.batch,
            max_failures: rollout.batch.map(|_| Share::Percent(100)),
            ..Rollout::default()
        };
        let job = ChildJob { arguments: arguments.clone().with("test", true), rollout, ..self.job.clone() };
        let mut report = Report::default();
        match self.run(context, job, &mut report) {
            Err(error) => Outcome { changes: report.changes, ..Outcome::failed(error.to_string()) },
            Ok(()) if report.changes.is_empty() => Outcome::unchanged(report.comment.unwrap_or_default()),
            Ok(()) => Outcome::pending(report.comment.unwrap_or_default(), report.changes),
        }
    }
}

impl Change for RunStates {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        self.run(host.context, self.job.clone(), report)
    }

    fn predict(&self, host: &WriteHandle) -> Option<Outcome> {
        Some(self.dry_run(host.context))
    }
}

impl State for StateRun {
    /// Whether earlier steps of a dry run would have changed something.
    type Facts = bool;
    const LACKS: &[&str] = LACKS;
    const INERT: &[&str] = INERT;
    const OWNS: &[&str] = &["timeout", "failhard", "saltenv"];

    fn validate(&self, unknown: &[String]) -> Result<()> {
        if !self.highstate && self.sls.is_empty() {
            fail!("`salt.state` needs `sls` or `highstate: True`");
        }
        self.audience.validate(unknown)
    }

    fn check(&self, host: &ReadHandle) -> Result<bool> {
        orchestrator(host.context).map(|_| host.earlier_changes_pending())
    }

    fn plan(&self, may_be_created: bool) -> Result<Plan> {
        let (function, mut arguments) = if self.highstate {
            ("state.highstate", Arguments::default())
        } else {
            ("state.sls", Arguments::positional([self.sls.join(",")]))
        };
        let options = map! {
            "pillar" => self.pillar.clone(),
            "test" => self.test,
            "saltenv" => self.saltenv.clone(),
            "pillarenv" => self.pillarenv.clone(),
            "exclude" => self.exclude.clone(),
            "concurrent" => self.concurrent,
        };
        arguments.named.extend(options.into_iter().filter(|(_, value)| value.is_truthy()));
        arguments.named.extend((!self.queue).then_some(("queue", false)));
        let excused = self.audience.excused();
        let job = self.audience.job(function, arguments, Some(self.allow_fail));
        let judge = Judge { excused, expect_minions: self.expect_minions, allow_fail: self.allow_fail as usize };
        Ok(Plan::new("States", "run")
            .with_self_reporting(RunStates { job, judge, may_be_created }, Map::new())
            .acting_every_time(true))
    }
}

arguments! {
    /// Calls a function on minions, as a job of its own, and waits for it. It fails where the function fails or
    /// returns `False`.
    ///
    /// A dry run calls nothing.
    pub(super) struct FunctionCall {
        /// The function.
        name: String,
        /// Which minions, and how many at a time.
        audience: Audience,
        /// The function's arguments. An item such as `key=value` is a named one.
        arg: Value,
        /// Its named arguments.
        kwarg: Map,
        /// Whether a minion that is offline counts as a failure.
        expect_minions: bool,
    }
}

struct CallFunction {
    job: ChildJob,
    judge: Judge,
}

impl Change for CallFunction {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        self.judge.expect_listed(host.context, &self.job)?;
        let (_, mut parts) = orchestrator(host.context)?.run_job(host.context, self.job.clone())?;
        let verdict = self.judge.verdict(&parts);
        parts.retain(|part| part.status == Status::Succeeded || part.status.is_failure());
        if parts.is_empty() {
            return verdict.and(Err(Error::new("No minions responded")));
        }
        report.changes = map! {"ret" => returns(parts.iter())};
        let minions = some_of(parts.iter().map(|part| &part.minion));
        report.comment = Some(format!("Function ran successfully. Function {} ran on {minions}.", self.job.function));
        verdict
    }
}

impl State for FunctionCall {
    type Facts = ();
    const LACKS: &[&str] = LACKS;
    const INERT: &[&str] = INERT;
    const OWNS: &[&str] = OWNS;

    fn validate(&self, unknown: &[String]) -> Result<()> {
        self.audience.validate(unknown)
    }

    fn check(&self, host: &ReadHandle) -> Result<()> {
        orchestrator(host.context).map(drop)
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        let given: Vec<Value> = match &self.arg {
            Value::Str(words) => words.split_whitespace().map(Value::from).collect(),
            list => list.one_or_many().to_vec(),
        };
        let mut arguments = Arguments::default();
        for argument in given {
            let named = argument.as_str().map(|word| brine_render::parse_arguments(&[word.to_owned()]).named);
            match named.filter(|named| !named.is_empty()) {
                Some(named) => arguments.named.extend(named),
                None => arguments.positional.push(argument),
            }
        }
        arguments.named.extend(self.kwarg.clone());
        let job = self.audience.job(&self.name, arguments, None);
        let subject = format!("Function {} on {}", self.name, shown(job.kind, &job.target));
        let judge = Judge { excused: self.audience.excused(), expect_minions: self.expect_minions, allow_fail: 0 };
        Ok(Plan::new(subject, "executed")
            .with_self_reporting(CallFunction { job, judge }, Map::new())
            .acting_every_time(true))
    }
}
