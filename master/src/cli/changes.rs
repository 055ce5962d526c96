//! `master changes`.

use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::{
    Failure, Format, OutputOptions, Table, describe_call, local_time, nested, note, print, print_view,
};
use brine_master_api::local::{Request, Response};
use brine_master_api::{ChangeFilter, HostChange, JobChanges, views};
use brine_proto::job::{Exit, JobSpec};
use brine_proto::text::one_line;
use brine_proto::{JobId, duration};
use brine_store::Clock;
use clap::Args;

use super::client::{Client, unexpected};
use super::target::TargetFlags;

const EXAMPLES: &str = "\
Examples:
  master changes web1 --since 7d                   what changed on one host, who did it, and from which commit
  master changes --path /etc/nginx --diff          every change in a folder, with the diffs
  master changes 'db*' --state 'postgres.*'        the changes that some SLS files made";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct ChangesArguments {
    /// Only on the minions that this matches
    target: Option<String>,
    /// Only those of jobs at most this old
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    since: Option<Duration>,
    /// Only those to the paths that match this glob, or to what is in them
    #[arg(long, value_name = "GLOB")]
    path: Option<String>,
    /// Only those of the states whose ID, SLS or function matches this glob
    #[arg(long, value_name = "GLOB")]
    state: Option<String>,
    /// Only those of this user's jobs
    #[arg(long)]
    user: Option<String>,
    /// Only those of jobs older than this one
    #[arg(long, value_name = "JID")]
    before: Option<JobId>,
    /// Stop after the job that reaches this many
    #[arg(long, default_value_t = 1000)]
    limit: u32,
    /// Show what each state changed, such as a file's diff
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    kind: TargetFlags,
}

pub(super) fn list(
    config: &MasterConfig,
    output: &OutputOptions,
    arguments: ChangesArguments,
) -> Result<Exit, Failure> {
    let ChangesArguments { target, since, path, state, user, before, limit, diff, kind } = arguments;
    if let Some(path) = path.as_ref().filter(|path| !path.starts_with(['/', '*'])) {
        return Err(Failure::usage(format!(
            "`{path}` is not an absolute path\nhint: to find it in any folder, use '*/{path}'"
        )));
    }
    let (target, since_us) =
        (target.map(|target| kind.expression(target)), since.map(|since| Clock::system().ago_us(since)));
    let request = Request::Changes(ChangeFilter { target, since_us, path, state, user, before, limit });
    let Response::Changes(jobs) = Client::ask(config, &request)? else { return Err(unexpected()) };
    match output.format {
        Format::Jsonl => views::changes(&jobs).iter().for_each(|change| print_view(Format::Jsonl, change)),
        format if format.is_data() => print_view(format, &views::changes(&jobs)),
        _ if jobs.is_empty() => note("No job that is kept has made such a change."),
        _ => print(&text(&jobs, diff)),
    }
    if let Some(last) =
        jobs.last().filter(|_| jobs.iter().map(|job| job.changes.len()).sum::<usize>() >= limit as usize)
    {
        note(&format!("There may be older changes. To see them, add: --before {}", last.spec.jid));
    }
    if since.is_some_and(|since| since > config.keep_jobs.0) {
        note(&format!("Jobs are kept for {}, so older changes are not known.", duration::describe(config.keep_jobs.0)));
    }
    Ok(Exit::Success)
}

/// The commit of each remote, and the hash of the snapshot if the master's folders were part of it.
fn source(spec: &JobSpec) -> String {
    let commits = spec
        .commits()
        .map(|(remote, commit)| format!("{}{}", if remote.is_pillar { "pillar " } else { "" }, commit.short_id()));
    let snapshot = spec.snapshot.filter(|_| spec.has_folders()).map(|it| format!("snapshot {:.8}", it.to_string()));
    one_line(&snapshot.into_iter().chain(commits).collect::<Vec<_>>().join(", "), 80)
}

fn text(jobs: &[JobChanges], with_diffs: bool) -> String {
    let mut table = Table::new(&["TIME", "MINION", "USER", "JOB", "FROM", "STATE", "CHANGE"]);
    let all = || jobs.iter().flat_map(|job| job.changes.iter().map(move |change| (&job.spec, change)));
    for (spec, HostChange { minion, at_us, state, has_failed }) in all() {
        let failure = if *has_failed { " (failed)" } else { "" };
        let (from, id, change) = match state {
            Some(state) => (
                if state.sls.is_empty() { "-".to_owned() } else { source(spec) },
                one_line(&state.id, 40),
                one_line(&format!("{} {}", state.full_function(), state.name), 100) + failure,
            ),
            None => ("-".to_owned(), "-".to_owned(), describe_call(spec, 100) + failure),
        };
        table.row([
            local_time(*at_us),
            minion.to_string(),
            one_line(&spec.user, 40),
            spec.jid.to_string(),
            from,
            id,
            change,
        ]);
    }
    let details =
        all().map(|(_, change)| change.state.as_ref().and_then(|state| state.changes.clone()).filter(|_| with_diffs));
    let details = [None].into_iter().chain(details).map(|changes| changes.map(|changes| nested(&changes.into(), 4)));
    table
        .to_string()
        .lines()
        .zip(details)
        .map(|(row, details)| format!("{row}\n{}", details.unwrap_or_default()))
        .collect::<Vec<_>>()
        .concat()
}
