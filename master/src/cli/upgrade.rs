//! `master upgrade`. The job is an ordinary script, so that a minion of any release can run it.

use std::io::Write;
use std::path::PathBuf;

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions};
use brine_master_api::local::{Request, Response};
use brine_master_api::{Start, Submission};
use brine_proto::Arguments;
use brine_proto::job::{Exit, Rollout, Share};
use brine_ssh::Binaries;
use clap::Args;

use super::client::{Client, unexpected};
use super::run::{Attendance, RolloutFlags, submit};
use super::target::TargetFlags;

const SCRIPT_NAME: &str = "brine-upgrade.sh";
const SCRIPT: &str = include_str!("../../../packaging/upgrade.sh");
/// The ending of a package's name, and the `uname -m` of the hosts that it is for.
const PACKAGES: [(&str, &str); 4] = [
    ("_amd64.deb", "x86_64.deb"),
    ("_arm64.deb", "aarch64.deb"),
    (".x86_64.rpm", "x86_64.rpm"),
    (".aarch64.rpm", "aarch64.rpm"),
];

const EXAMPLES: &str = "\
Examples:
  master upgrade '*'                                        one host first, then a tenth at a time
  master upgrade '*' --package brine-minion_*_amd64.deb     for hosts whose repositories lack the release";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct UpgradeArguments {
    /// Which minions: a glob on their ids, unless a flag says otherwise
    target: String,

    /// The minion's program for an architecture; may be repeated
    #[arg(long, value_name = "FILE")]
    minion_binary: Vec<PathBuf>,

    /// A .deb or .rpm of the minion, for the hosts that have it as a package; may be repeated
    #[arg(long, value_name = "FILE")]
    package: Vec<PathBuf>,

    #[command(flatten)]
    attendance: Attendance,

    #[command(flatten)]
    rollout: RolloutFlags,

    #[command(flatten)]
    kind: TargetFlags,
}

/// Each file's name in the job's tree, and its content.
fn files(config: &MasterConfig, arguments: &UpgradeArguments) -> Result<Vec<(String, Vec<u8>)>, Failure> {
    let Binaries(binaries) =
        Binaries::find(config.minion_binaries.iter().chain(&arguments.minion_binary)).map_err(Failure::usage)?;
    let mut paths: Vec<_> = binaries.into_iter().collect();
    for package in &arguments.package {
        let known = PACKAGES.iter().find(|(ending, _)| package.to_string_lossy().ends_with(ending));
        let endings = || PACKAGES.map(|(ending, _)| ending).join(", ");
        let (_, kind) = known.ok_or_else(|| {
            Failure::usage(format!("the name of {} must end with one of {}", package.display(), endings()))
        })?;
        paths.push(((*kind).to_owned(), package.clone()));
    }
    let mut files = Vec::new();
    for (kind, path) in paths {
        let content =
            std::fs::read(&path).map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
        files.push((format!("minion-{kind}"), content));
    }
    let names: Vec<_> = files.iter().map(|(name, _)| format!("'{name}'")).collect();
    let script = SCRIPT.replace("@RELEASE@", env!("CARGO_PKG_VERSION")).replace("@FILES@", &names.join(", "));
    files.push((SCRIPT_NAME.to_owned(), script.into_bytes()));
    Ok(files)
}

pub(super) fn run(config: &MasterConfig, output: &OutputOptions, arguments: UpgradeArguments) -> Result<Exit, Failure> {
    let files = files(config, &arguments)?;
    let listed = files.iter().map(|(name, content)| (name.clone(), content.len() as u64)).collect();
    let mut client = Client::send(config, &Request::StoreFiles(listed))?;
    // A master that refuses stops reading, and says why.
    let _ = files.iter().try_for_each(|(_, content)| client.connection().write_all(content));
    let Response::Stored(trees) = client.receive()? else { return Err(unexpected()) };

    let UpgradeArguments { target, attendance, rollout, kind, .. } = arguments;
    let careful = Rollout {
        batch: "10%".parse().ok(),
        canary: Some(Share::Count(1)),
        max_failures: Some(Share::Count(0)),
        batch_wait_us: 0,
    };
    let call =
        Arguments::positional([format!("salt://{SCRIPT_NAME}")]).with("template", "jinja").with("saltenv", "base");
    let job = Submission {
        rollout: Rollout::from(rollout).or(careful),
        ..Submission::plain(kind.expression(target), "cmd.script", call)
    };
    submit(config, Start::WithTrees { job, trees }, attendance.waiting())?.attend(config, output, &attendance)
}
