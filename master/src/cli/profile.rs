//! `master jobs profile`, `compare` and `history`.

use std::path::PathBuf;

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, local_time, print, print_aside, print_bytes, print_data};
use brine_master_api::local::{Document, ProfileFormat, Request, Response};
use brine_master_api::{JobRef, StateRun};
use brine_profile::text::Options;
use brine_proto::duration::{describe_micros, milliseconds};
use brine_proto::job::Exit;
use brine_proto::text::{one_line, utc_time};
use brine_proto::{JobId, map};
use clap::Args;

use super::client::{Client, unexpected};

const EXAMPLES: &str = "\
Examples:
  master jobs profile last
  master jobs profile last --minion web3            one host's phases and states
  master jobs profile last --state 'build-*'        some states, host by host
  master jobs profile last --if-parallel 'build-*'  how long it would take with those parallel
  master jobs profile last --trace run.json         for Perfetto
  master jobs profile last --html run.html          a timeline to attach to a ticket";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct ProfileArguments {
    /// A job's id, or `last`
    jid: JobRef,
    /// The length of each list
    #[arg(long, default_value_t = Options::default().top as u16, value_name = "N")]
    top: u16,
    /// Go into one minion's phases and states; with --out json, a glob
    #[arg(long, value_name = "ID")]
    minion: Option<String>,
    /// Go into the states with matching ids, host by host
    #[arg(long, value_name = "GLOB", conflicts_with = "minion")]
    state: Option<String>,
    /// Predict the run with the states that match these globs parallel
    #[arg(long, value_name = "GLOBS", value_delimiter = ',')]
    if_parallel: Vec<String>,
    /// Write a trace that Perfetto opens; `-` is standard output
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write a row for each state on each host
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the web page's view of the job as one file, with its diffs and output
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct CompareArguments {
    /// The earlier job's id
    before: JobRef,
    /// The later job's id, or `last`
    after: JobRef,
    /// The length of each list
    #[arg(long, default_value_t = 10, value_name = "N")]
    top: usize,
}

#[derive(Args)]
pub(super) struct HistoryArguments {
    /// A glob on state ids
    state: String,
    /// Only on the minions whose ids match this glob
    #[arg(long, value_name = "GLOB")]
    minion: Option<String>,
    /// How many runs
    #[arg(long, default_value_t = 10, value_name = "N")]
    limit: usize,
}

fn documents(config: &MasterConfig, request: &Request) -> Result<Vec<Document>, Failure> {
    let Response::Documents(documents) = Client::ask(config, request)? else { return Err(unexpected()) };
    Ok(documents)
}

fn show(output: &OutputOptions, document: &Document) {
    match document {
        Document::Bytes(bytes) => print_bytes(bytes),
        Document::Data(data) => print_data(output.format, data),
    }
}

pub(super) fn profile(
    config: &MasterConfig,
    output: &OutputOptions,
    arguments: ProfileArguments,
) -> Result<(), Failure> {
    let ProfileArguments { jid, top, minion, state, if_parallel, trace, csv, junit, html } = arguments;
    let exports = [
        (ProfileFormat::Trace, trace),
        (ProfileFormat::Csv, csv),
        (ProfileFormat::Junit, junit),
        (ProfileFormat::Html, html),
    ];
    let mut wanted: Vec<(ProfileFormat, PathBuf)> =
        exports.into_iter().filter_map(|(format, path)| Some((format, path?))).collect();
    if wanted.is_empty() {
        wanted.push((if output.format.is_data() { ProfileFormat::Data } else { ProfileFormat::Text }, "-".into()));
    }
    let options = Options { top: top.into(), minion, state, if_parallel };
    let request = Request::Profile { job: jid, options, formats: wanted.iter().map(|(format, _)| *format).collect() };
    for (document, (_, path)) in documents(config, &request)?.iter().zip(&wanted) {
        match document {
            Document::Bytes(bytes) if path.as_os_str() != "-" => std::fs::write(path, bytes)
                .map_err(|error| Failure::new(Exit::Failure, format!("cannot write {}: {error}", path.display())))?,
            _ => show(output, document),
        }
    }
    Ok(())
}

/// For `--profile`.
pub(super) fn after_run(config: &MasterConfig, output: &OutputOptions, jid: JobId) -> Result<(), Failure> {
    let request =
        Request::Profile { job: JobRef::Id(jid), options: Options::default(), formats: vec![ProfileFormat::Text] };
    let Some(Document::Bytes(text)) = documents(config, &request)?.pop() else { return Err(unexpected()) };
    print_aside(output.format, &String::from_utf8_lossy(&text));
    Ok(())
}

pub(super) fn compare(
    config: &MasterConfig,
    output: &OutputOptions,
    arguments: CompareArguments,
) -> Result<(), Failure> {
    let request = Request::Compare {
        jobs: [arguments.before, arguments.after],
        top: arguments.top,
        as_data: output.format.is_data(),
    };
    show(output, &documents(config, &request)?.pop().ok_or_else(unexpected)?);
    Ok(())
}

pub(super) fn history(
    config: &MasterConfig,
    output: &OutputOptions,
    arguments: HistoryArguments,
) -> Result<(), Failure> {
    let request = Request::History { state: arguments.state, minion: arguments.minion, runs: arguments.limit };
    let Response::History(runs) = Client::ask(config, &request)? else { return Err(unexpected()) };
    if output.format.is_data() {
        print_data(output.format, &runs.iter().map(run_data).collect());
        return Ok(());
    }
    let mut table =
        Table::new(&["JOB", "SUBMITTED", "STATE", ">MEDIAN", ">MAX", "SLOWEST", ">HOSTS", ">CHANGED", ">FAILED"]);
    for run in runs {
        let named = [run.jid.to_string(), local_time(run.created_us), one_line(&run.id, 30)];
        let counts = [run.minions, run.changed, run.failed].map(|count| count.to_string());
        table.row(
            named
                .into_iter()
                .chain([run.median_us, run.max_us].map(describe_micros))
                .chain([run.slowest_minion])
                .chain(counts),
        );
    }
    print(&table.to_string());
    Ok(())
}

fn run_data(run: &StateRun) -> brine_proto::Map {
    map! {
        "jid" => run.jid.as_str(),
        "created" => utc_time(run.created_us),
        "id" => &run.id,
        "sls" => &run.sls,
        "p50_ms" => milliseconds(run.median_us),
        "max_ms" => milliseconds(run.max_us),
        "slowest_minion" => &run.slowest_minion,
        "minions" => run.minions,
        "changed" => run.changed,
        "failed" => run.failed,
    }
}
