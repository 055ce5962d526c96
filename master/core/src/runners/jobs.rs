//! The runners that describe jobs, and those that start one.

use std::time::Duration;

use brine_api::Call;
use brine_master_api::{Caller, ErrorKind, JobFilter, JobRef, Refusal, Returned, Submission};
use brine_proto::job::{Exit, JobRecord, JobSpec, MinionRecord, ORCHESTRATE, Status};
use brine_proto::{Arguments, Map, Value, glob, map};

use super::{Runners, listed, mapping, number, target_of, text};
use crate::events::{listed_arguments, orchestration_return, return_of};
use crate::jobs::{SubmitOptions, Submitted};

const LOOK_INTERVAL: Duration = Duration::from_secs(3600);

/// `2026, Jan 31 14:05:09.123456` in UTC, as Salt's clients parse it.
fn start_time(spec: &JobSpec) -> String {
    jiff::Timestamp::from_microsecond(spec.created_us)
        .unwrap_or_default()
        .strftime("%Y, %b %d %H:%M:%S.%6f")
        .to_string()
}

fn describe(spec: &JobSpec) -> Map {
    let arguments = listed_arguments(spec);
    let mut described = map! {"Function" => if spec.is_orchestration() { crate::events::function_of(spec) } else { spec.function.clone() }, "Arguments" => arguments, "Target" => &spec.target};
    described.extend(
        map! {"Target-type" => spec.target_kind.to_string(), "User" => &spec.user, "StartTime" => start_time(spec)},
    );
    described.extend(spec.cause.as_ref().map(|cause| ("Cause", cause.to_string())));
    described
}

fn each(job: &JobRecord, value_of: impl Fn(&MinionRecord) -> Option<Value>) -> Map {
    job.minions.iter().filter_map(|(minion, record)| Some((minion.as_str(), value_of(record)?))).collect()
}

fn with_results(job: &JobRecord) -> Map {
    let result = |record: &MinionRecord| map! {"return" => return_of(record), "retcode" => record.retcode_for_salt(), "success" => record.status == Status::Succeeded};
    let mut described = describe(&job.spec);
    let started = described.remove("StartTime");
    described.insert("Minions", job.minions.iter().map(|(minion, _)| minion.as_str()).collect::<Value>());
    described.insert("StartTime", started);
    described.insert("Result", each(job, |record| record.status.has_returned().then(|| result(record).into())));
    described
}

impl Runners {
    async fn search(
        &self,
        caller: &Caller,
        call: &Call,
        [function, target]: [&str; 2],
    ) -> Result<Vec<JobSpec>, Refusal> {
        let given = |name| call.get(name).map(listed);
        let filter = JobFilter {
            functions: given(function),
            user: call.get("user").map(Value::to_string),
            limit: number(call, "limit", 1000)?,
            ..JobFilter::default()
        };
        let specs = self.submitter.jobs.list(caller, filter).await?.into_iter().map(|job| job.spec);
        let is_among = |globs: Vec<String>, spec: &JobSpec| globs.iter().any(|it| glob::matches(it, &spec.target));
        Ok(specs.filter(|spec| given(target).is_none_or(|globs| is_among(globs, spec))).collect())
    }

    pub(super) async fn describe_jobs(&self, caller: &Caller, call: &Call) -> Result<Value, Refusal> {
        let jobs = &self.submitter.jobs;
        let jid = match call.function {
            "jobs.active" => {
                let open = jobs.dispatch.open_jobs().into_iter().filter(|job| job.is_under_way()).map(|job| {
                    // Salt has a process id here.
                    let running: Value =
                        job.active_minions().iter().map(|minion| map! {minion.as_str() => Value::Null}).collect();
                    (
                        job.spec.jid.to_string(),
                        describe(&job.spec).into_iter().chain(map! {"Running" => running}).collect::<Map>(),
                    )
                });
                return Ok(Value::Map(open.collect()));
            }
            "jobs.list_jobs" => {
                let specs = self.search(caller, call, ["search_function", "search_target"]).await?;
                return Ok(Value::Map(specs.iter().rev().map(|spec| (spec.jid.as_str(), describe(spec))).collect()));
            }
            "jobs.last_run" => match self.search(caller, call, ["function", "target"]).await?.into_iter().next() {
                Some(spec) => JobRef::Id(spec.jid),
                None => return Ok(false.into()),
            },
            _ => text(call, "jid")?.parse().map_err(Refusal::invalid)?,
        };
        let (spec, minions) = jobs.find(caller, jid).await?;
        let job = jobs.records.whole(spec, &minions).await?;
        Ok(Value::Map(match call.function {
            "jobs.list_job" => map! {"jid" => job.spec.jid.as_str()}.into_iter().chain(with_results(&job)).collect(),
            "jobs.exit_success" => each(&job, |record| Some((record.status == Status::Succeeded).into())),
            "jobs.lookup_jid" => each(&job, |record| {
                if record.status.has_returned() {
                    call.flag("returned", true).then(|| return_of(record))
                } else {
                    call.flag("missing", false).then(|| "Minion did not return".into())
                }
            }),
            _ => map! {job.spec.jid.as_str() => with_results(&job)},
        }))
    }

    async fn await_job(&self, Submitted { job, minions, .. }: &Submitted) -> Result<JobRecord, Refusal> {
        let records = &self.submitter.jobs.records;
        while !records.await_end(&job.spec.jid, minions, LOOK_INTERVAL).await {}
        records.whole(job.spec.clone(), minions).await
    }

    /// Waits for a job that the master itself runs.
    pub(super) async fn await_master(&self, submitted: &Submitted) -> Result<Returned, Refusal> {
        let ended = self.await_job(submitted).await?.minions.pop();
        let (_, record) = ended.ok_or_else(|| ErrorKind::Missing.refuse("the job is no longer kept"))?;
        Ok(Returned { value: return_of(&record), succeeded: record.status == Status::Succeeded })
    }

    pub(super) async fn orchestrate(
        &self,
        caller: &Caller,
        call: &Call,
        options: SubmitOptions,
    ) -> Result<Returned, Refusal> {
        let arguments = Arguments { positional: Vec::new(), named: call.named.clone() };
        let submitted = self.submitter.runner(caller, ORCHESTRATE, arguments, options).await?;
        let Returned { value, succeeded } = self.await_master(&submitted).await?;
        Ok(Returned { value: orchestration_return(value, succeeded), succeeded })
    }

    pub(super) async fn execute(
        &self,
        caller: &Caller,
        call: &Call,
        options: SubmitOptions,
    ) -> Result<Returned, Refusal> {
        let mut arguments = Arguments::default();
        let function = if call.function == "mine.update" {
            arguments.named.extend(
                ["clear", "mine_functions"].into_iter().filter_map(|name| Some((name, call.get(name)?.clone()))),
            );
            call.function.to_owned()
        } else {
            call.value("arg").one_or_many().iter().for_each(|item| brine_render::add_argument(&mut arguments, item));
            arguments.named.extend(mapping(call, "kwarg")?);
            text(call, "fun")?
        };
        let submitted =
            self.submitter.submit(caller, Submission::plain(target_of(call)?, &function, arguments), options).await?;
        if call.function == "salt.execute_async" {
            return Ok(Returned { value: submitted.job.spec.jid.as_str().into(), succeeded: true });
        }
        let job = self.await_job(&submitted).await?;
        let returns = each(&job, |record| record.status.has_returned().then(|| return_of(record)));
        Ok(Returned { value: returns.into(), succeeded: job.exit() != Exit::Failure })
    }
}
