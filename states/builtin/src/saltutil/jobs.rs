//! The minion's running jobs.

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, Result, RunningJob};
use brine_proto::{Map, Value, glob, map};

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "saltutil.running",
        "",
        "The `jid`, `fun` and `pid` of each other job that is running or queued.",
        |context, _| Ok(context.job.services.running_jobs()?.iter().map(describe).collect()),
    ),
    reads("saltutil.is_running", "fun", "Those of them whose function matches a glob.", |context, call| {
        let (pattern, jobs) = (call.text("fun")?, context.job.services.running_jobs()?);
        Ok(jobs.iter().filter(|job| glob::matches(&pattern, &job.function)).map(describe).collect())
    }),
    reads("saltutil.find_job", "jid", "The one with this id; empty if it is not running.", |context, call| {
        Ok(find(context, call)?.as_ref().map(describe).unwrap_or_default().into())
    }),
    acts("saltutil.kill_job", "jid", "Ends a job as `master jobs kill` does. Empty if it is not running.", kill),
    acts("saltutil.term_job", "jid", "The same as `saltutil.kill_job`.", kill),
    reads("state.running", "", "A line for each other state run that is in progress or queued.", |context, _| {
        let line = |job: RunningJob| format!("Job {} is running {} as process {}", job.jid, job.function, job.pid);
        Ok(context.job.services.running_jobs()?.into_iter().filter(RunningJob::is_state_run).map(line).collect())
    }),
];

fn describe(job: &RunningJob) -> Map {
    map! {"jid" => &job.jid, "fun" => &job.function, "pid" => job.pid}
}

fn find(context: &Context, call: &Call) -> Result<Option<RunningJob>> {
    let jid = call.text("jid")?;
    Ok(context.job.services.running_jobs()?.into_iter().find(|job| job.jid == jid))
}

fn kill(context: &Context, call: &Call) -> Result<Value> {
    let Some(job) = find(context, call)? else { return Ok("".into()) };
    context.job.services.kill_job(&job)?;
    Ok(format!("Job {} in process {} has been told to end", job.jid, job.pid).into())
}
