//! The `master` command.

mod audit;
mod changes;
mod check;
mod client;
mod cloud;
mod deadline;
mod diff;
mod enrol;
mod events;
mod grains;
mod jobs;
mod join_tokens;
mod keys;
mod masters;
mod minions;
mod offline;
mod on_demand;
mod profile;
mod progress;
mod run;
mod runner;
mod salt;
mod schedules;
mod ssh;
mod store;
mod survey;
mod target;
mod tokens;
mod upgrade;
mod wait;

use std::process::ExitCode;

use brine_config::MasterConfig;
use brine_console::{CommonOptions, Failure, exit_after, finish, start_logging};
use brine_proto::job::Exit;
use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  master serve                             start the daemon
  master key accept 'web*'                 let new minions in
  master run '*' state.apply               apply the top file everywhere
  master run 'web*' state.sls nginx        apply one SLS file
  master jobs show last                    see what the latest job did, or is doing

Exit codes:
  0  every targeted minion succeeded
  1  something failed, or a job was killed, timed out or interrupted
  2  wrong usage or configuration, no minion matched, or no such job
  3  nothing failed, but some minion was offline, lost, expired or had not finished
  4  the master could not be reached, or refused";

/// Brine's master: broadcasts jobs to minions and keeps their results.
#[derive(Parser)]
#[command(name = "master", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    common: CommonOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon in the foreground
    Serve {
        /// Serve this data_dir for as long as a command needs it, and open no port
        #[arg(long, hide = true, value_name = "DIR")]
        on_demand: Option<std::path::PathBuf>,
    },
    /// Run a function on the minions that a target matches
    Run(run::RunArguments),
    /// Run a function on hosts that have no minion, over SSH
    Ssh(ssh::SshArguments),
    /// Take minions to this release, a few at a time; one that does not come back returns to its old release
    Upgrade(upgrade::UpgradeArguments),
    /// Run an SLS file of steps on the master, to order jobs across minions
    #[command(alias = "orch")]
    Orchestrate(run::OrchestrateArguments),
    /// Create, list and destroy cloud machines
    #[command(subcommand)]
    Cloud(cloud::CloudCommand),
    /// Run a function on the master, such as fileserver.update
    Runner(runner::RunnerArguments),
    /// List the accepted minions, whether they are connected, and whether they have drifted
    Minions(minions::MinionsArguments),
    /// List what changed on hosts, who did it, and from which commit
    Changes(changes::ChangesArguments),
    /// List the masters that share the store, and whether their trees differ
    Masters,
    /// List the schedules, with when each runs next and how it last went
    Schedules,
    /// Manage minions' keys, join tokens and the master's own key
    #[command(subcommand)]
    Key(keys::KeyCommand),
    /// List and approve the changed grains that would select new secrets
    #[command(subcommand)]
    Grains(grains::GrainsCommand),
    /// List, inspect, wait for, retry and kill jobs
    #[command(subcommand)]
    Jobs(jobs::JobsCommand),
    /// List who ran each job and changed each key
    Audit(audit::AuditArguments),
    /// Compile the tree for each minion and list what is wrong, changing nothing
    Check(check::CheckArguments),
    /// Show what would compile differently for each minion in another version of the trees, touching no host
    Diff(diff::DiffArguments),
    /// Write a Salt state that installs Brine, on standby, on the minions of a Salt master
    Enrol(enrol::EnrolArguments),
    #[command(flatten)]
    Setup(brine_setup::MasterCommand),
    /// Print jobs, returns, connections and key changes as they happen
    Events(events::EventsArguments),
    /// Create, list and revoke tokens for the HTTP API and the web page
    #[command(subcommand)]
    Token(tokens::TokenCommand),
    /// Back up the SQLite store, or copy it into PostgreSQL
    #[command(subcommand)]
    Store(store::StoreCommand),
}

pub fn main() -> ExitCode {
    finish(salt::execute().unwrap_or_else(|| execute(brine_console::parse_command_line())))
}

fn execute(Cli { command, common }: Cli) -> Result<Exit, Failure> {
    let mut config = match command {
        Command::Serve { .. } | Command::Check(_) | Command::Diff(_) | Command::Setup(_) | Command::Store(_) => {
            MasterConfig::load(common.config_dir.as_deref())?
        }
        _ => MasterConfig::load_readable(common.config_dir.as_deref())?,
    };
    let serving = matches!(command, Command::Serve { .. });
    match &command {
        Command::Serve { on_demand } => config.data_dir = on_demand.clone().unwrap_or(config.data_dir),
        Command::Setup(_) => {}
        _ => on_demand::choose_data_dir(&mut config, matches!(command, Command::Ssh(_))),
    }
    if serving {
        brine_setup::log_at(common.log_level.or(config.log_level));
        brine_setup::become_service_user(&config.data_dir)?;
    } else {
        start_logging(common.log_level);
    }
    match command {
        Command::Serve { .. } => {}
        // These work in this process, where anything may block.
        Command::Check(_) | Command::Diff(_) | Command::Setup(_) | Command::Store(_) => {
            exit_after(common.timeout, Exit::Incomplete)
        }
        _ => deadline::start(common.timeout),
    }
    let output = &common.output;
    match command {
        Command::Serve { on_demand } => crate::serve::serve(config, on_demand.is_some()).map(|()| Exit::Success),
        Command::Ssh(arguments) => ssh::run(&config, output, &arguments),
        Command::Upgrade(arguments) => upgrade::run(&config, output, arguments),
        Command::Run(arguments) => run::run(&config, output, arguments),
        Command::Orchestrate(arguments) => run::orchestrate(&config, output, arguments),
        Command::Runner(arguments) => runner::run(&config, output, &arguments),
        Command::Cloud(command) => cloud::execute(&config, output, command),
        Command::Diff(arguments) => diff::run(config, output, arguments),
        Command::Schedules => schedules::list(&config, output),
        Command::Masters => masters::list(&config, output),
        Command::Store(command) => store::execute(&config, output, command),
        Command::Minions(arguments) => minions::list(&config, output, arguments),
        Command::Changes(arguments) => changes::list(&config, output, arguments),
        Command::Key(command) => {
            brine_setup::with_files_of_service(&config.data_dir, || keys::execute(&config, output, command))
        }
        Command::Grains(command) => grains::execute(&config, output, &command),
        Command::Jobs(command) => jobs::execute(&config, output, command),
        Command::Events(arguments) => events::follow(&config, output, arguments),
        Command::Token(command) => tokens::execute(&config, output, command),
        Command::Audit(arguments) => audit::list(&config, output, arguments),
        Command::Check(arguments) => check::run(config, output, arguments),
        Command::Setup(command) => {
            if matches!(command, brine_setup::MasterCommand::InstallService(_)) {
                crate::serve::end_if_running(&config);
            }
            command.run(&config, output, &Cli::command(), || crate::serve::validate(&config), survey::survey)
        }
        Command::Enrol(arguments) => enrol::run(&config, arguments),
    }
}
