//! `master jobs`.

use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::{
    Failure, Format, OutputOptions, ReturnPrinter, Table, describe_call, describe_counts, local_time, print, print_view,
};
use brine_master_api::local::{Request, Response};
use brine_master_api::{JobFilter, JobRef, JobSummary, TargetExpression, WatchOptions, views};
use brine_proto::JobId;
use brine_proto::duration::{self, describe_micros};
use brine_proto::job::{Exit, JobRecord, JobSpec, Status};
use brine_proto::text::{count, one_line, printable};
use brine_store::Clock;
use clap::{Args, Subcommand};

use super::client::{Client, unexpected};
use super::target::TargetFlags;
use super::wait::{Interrupt, WaitFlags, Waiter};

#[derive(Subcommand)]
pub(super) enum JobsCommand {
    /// List jobs, newest first
    #[command(after_help = "Example:\n  master jobs list --function 'state.*' --status failed --since 1h")]
    List(ListArguments),
    /// Show a job's results, and what each minion that has not finished is doing
    Show {
        /// A job's id, or `last`
        jid: JobRef,
        /// Only the minions that this matches
        target: Option<String>,
        #[command(flatten)]
        kind: TargetFlags,
    },
    /// Wait for a job, print its results and exit as `master run` would
    Wait {
        /// A job's id, or `last`
        jid: JobRef,
        #[command(flatten)]
        flags: WaitFlags,
    },
    /// Apply a dry run, with the same tree, on the minions where it found something to change
    Apply(super::run::ApplyArguments),
    /// Let a rollout start no more minions; those at work finish
    Stop {
        /// A job's id, or `last`
        jid: JobRef,
    },
    /// Run a job again, with the same tree, on the minions that did not succeed
    Retry(super::run::RetryArguments),
    /// Explain where a job's time went; it may still be running
    Profile(super::profile::ProfileArguments),
    /// Show what got slower, appeared or went between two jobs, and which files differ
    Compare(super::profile::CompareArguments),
    /// Show a state's duration over its recent runs
    History(super::profile::HistoryArguments),
    /// End a job and every process that it is running; results so far are kept
    #[command(after_help = "Examples:\n  master jobs kill last\n  master jobs kill 20260131140509123456 'db*'")]
    Kill {
        /// A job's id, or `last`
        jid: JobRef,
        /// Only on the minions that this matches
        target: Option<String>,
        #[command(flatten)]
        kind: TargetFlags,
    },
}

#[derive(Args)]
pub(super) struct ListArguments {
    /// Only jobs whose function matches this glob
    #[arg(long, value_name = "GLOB")]
    function: Option<String>,
    /// Only jobs for a minion whose id matches this glob
    #[arg(long, value_name = "GLOB")]
    minion: Option<String>,
    /// Only jobs in which some minion has this status, such as running or failed
    #[arg(long)]
    status: Option<Status>,
    /// Only jobs that this user submitted
    #[arg(long)]
    user: Option<String>,
    /// Only jobs at most this old
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    since: Option<Duration>,
    /// Only jobs older than this one
    #[arg(long, value_name = "JID")]
    before: Option<JobId>,
    /// At most this many
    #[arg(long, default_value_t = 100)]
    limit: u32,
}

pub(super) fn execute(config: &MasterConfig, output: &OutputOptions, command: JobsCommand) -> Result<Exit, Failure> {
    match command {
        JobsCommand::List(arguments) => list(config, output, arguments)?,
        JobsCommand::Show { jid, target, kind } => {
            show(output, &fetch(config, jid, target.map(|target| kind.expression(target)))?)
        }
        JobsCommand::Apply(arguments) => return super::run::apply(config, output, arguments),
        JobsCommand::Stop { jid } => stop(config, output, jid)?,
        JobsCommand::Retry(arguments) => return super::run::retry(config, output, arguments),
        JobsCommand::Profile(arguments) => super::profile::profile(config, output, arguments)?,
        JobsCommand::Compare(arguments) => super::profile::compare(config, output, arguments)?,
        JobsCommand::History(arguments) => super::profile::history(config, output, arguments)?,
        JobsCommand::Wait { jid, flags } => {
            let waiter = Waiter::new(config, output, &flags, true);
            let client = Client::send(config, &Request::Watch { job: jid, options: waiter.options(), minions: None })?;
            return waiter.wait(client, None, &Interrupt::install("The job goes on.".to_owned()));
        }
        JobsCommand::Kill { jid, target, kind } => {
            let request = Request::Kill { job: jid, minions: target.map(|target| kind.expression(target)) };
            let Response::Killed { jid, minions } = Client::ask(config, &request)? else { return Err(unexpected()) };
            if output.format.is_data() {
                print_view(output.format, &views::Targets::new(&jid, &minions));
            } else if minions.is_empty() {
                print(&format!("Job {jid} has already ended, or had not started and now will not.\n"));
            } else {
                print(&format!(
                    "Job {jid} is being ended on {}. See: master jobs wait {jid}\n",
                    count(minions.len(), "minion")
                ));
            }
        }
    }
    Ok(Exit::Success)
}

fn stop(config: &MasterConfig, output: &OutputOptions, job: JobRef) -> Result<(), Failure> {
    let Response::Killed { jid, minions } = Client::ask(config, &Request::Stop(job))? else { return Err(unexpected()) };
    if output.format.is_data() {
        print_view(output.format, &views::Targets::new(&jid, &minions));
    } else if minions.is_empty() {
        print(&format!("No minion of job {jid} is waiting for its turn.\n"));
    } else {
        print(&format!(
            "Job {jid} skips {}. To go on later: master jobs retry {jid}\n",
            count(minions.len(), "minion")
        ));
    }
    Ok(())
}

/// A job as it stands now.
fn fetch(config: &MasterConfig, job: JobRef, minions: Option<TargetExpression>) -> Result<JobRecord, Failure> {
    let options = WatchOptions { timeout: Some(Duration::ZERO), ..WatchOptions::default() };
    let mut client = Client::send(config, &Request::Watch { job, options, minions })?;
    let Response::Job { spec, .. } = client.receive()? else { return Err(unexpected()) };
    let mut job = JobRecord { spec: *spec, minions: Vec::new() };
    while let Response::Ended(records) = client.receive()? {
        job.minions.extend(records);
    }
    Ok(job)
}

/// Each remote's commit for the job's own environment, and those of its other environments if they are few.
fn commit_lines(spec: &JobSpec) -> Vec<String> {
    let mut lines = Vec::new();
    for remote in &spec.remotes {
        let own = remote.commit_of(spec.environment(remote.is_pillar));
        let shown = remote.commits.iter().filter(|commit| remote.commits.len() <= 4 || Some(*commit) == own);
        let mut commits: Vec<_> =
            shown.map(|it| format!("{} is {} at {}", it.environment, it.reference, it.short_id())).collect();
        let others = remote.commits.len() - commits.len();
        commits.extend((others > 0).then(|| format!("{} in --out json", count(others, "other environment"))));
        let (heading, age) =
            (if remote.is_pillar { "Pillar:" } else { "States:" }, remote.age(spec.created_us).unwrap_or_default());
        lines.push(format!("{heading:11}{}, fetched {age} before", remote.url));
        lines.extend(
            commits
                .into_iter()
                .chain(remote.problem.iter().map(|it| format!("Stale: {it}")))
                .map(|it| format!("{:13}{it}", "")),
        );
    }
    lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
}

fn show(output: &OutputOptions, job: &JobRecord) {
    let spec = &job.spec;
    if matches!(output.format, Format::Json | Format::Yaml) {
        return print_view(output.format, &views::JobResults::from(job));
    }
    if output.format == Format::Highstate {
        let counts = Status::ALL
            .map(|status| (status, job.minions.iter().filter(|(_, record)| record.status == status).count()));
        let extras = [
            spec.rollout.is_gradual().then(|| format!("Rollout:   {}\n", spec.rollout)),
            spec.parent.as_ref().map(|parent| format!("Step of:   {parent}\n")),
            spec.by_minion
                .then(|| "Called:    on the minion itself, so the user and the function are its claim\n".to_owned()),
            spec.cause.as_ref().map(|cause| format!("Cause:     {cause}\n")),
            spec.retry_of.as_ref().map(|first| format!("Retry of:  {first}\n")),
            spec.plan.as_ref().map(|plan| format!("Applies:   {plan}\n")),
        ];
        let extras: String = extras.into_iter().flatten().chain(commit_lines(spec)).collect();
        print(&format!(
            "Job:       {}\nFunction:  {}\nTarget:    {} ({})\nSubmitted: {} by {}\n{extras}Minions:   {}\n\n",
            spec.jid,
            describe_call(spec, 400),
            one_line(&spec.target, 200),
            spec.target_kind,
            local_time(spec.created_us),
            one_line(&spec.user, 330),
            describe_counts(&counts),
        ));
    }
    let mut printer = ReturnPrinter::new(output, spec, job.minions.len());
    if spec.function == brine_proto::job::COMPARE_SALT {
        printer.group_alike();
    }
    job.minions.iter().for_each(|(minion, record)| printer.minion(minion.as_str(), record));
    printer.finish();
}

fn list(config: &MasterConfig, output: &OutputOptions, arguments: ListArguments) -> Result<(), Failure> {
    let ListArguments { function, minion, status, user, since, before, limit } = arguments;
    let since_us = since.map(|since| Clock::system().ago_us(since));
    let request =
        Request::Jobs(JobFilter { function, minion, status, user, since_us, before, limit, ..JobFilter::default() });
    let Response::Jobs(jobs) = Client::ask(config, &request)? else { return Err(unexpected()) };
    match output.format {
        Format::Jsonl => jobs.iter().for_each(|job| print_view(Format::Jsonl, &views::JobSummary::from(job))),
        format if format.is_data() => print_view(format, &jobs.iter().map(views::JobSummary::from).collect::<Vec<_>>()),
        _ => {
            let mut table =
                Table::new(&["JOB", "SUBMITTED", "USER", "TARGET", "FUNCTION", ">TOOK", ">CHANGES", "MINIONS"]);
            for job @ JobSummary { spec, counts, wall_us, .. } in &jobs {
                let unfinished = counts.iter().any(|(status, _)| status.is_active());
                let took = wall_us.filter(|_| !unfinished).map_or("-".to_owned(), describe_micros);
                let (user, target) = (one_line(&spec.user, 32), one_line(&spec.target, 24));
                table.row([
                    spec.jid.to_string(),
                    local_time(spec.created_us),
                    user,
                    target,
                    describe_call(spec, 40),
                    took,
                    job.changed_states().map_or("-".to_owned(), |changed| {
                        if spec.is_dry() { format!("({changed})") } else { changed.to_string() }
                    }),
                    describe_counts(counts),
                ]);
            }
            print(&table.to_string());
        }
    }
    Ok(())
}
