//! The `minion` command.

use std::process::ExitCode;

use brine_config::MinionConfig;
use brine_console::{CommonOptions, Failure, exit_after, finish, print, start_logging};
use brine_proto::job::Exit;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{call, daemon, doctor, enrol, join, salt_call};

const EXAMPLES: &str = "\
Examples:
  minion join MASTER --token TOKEN       enrol this host; `master key token` makes the token
  minion doctor                          say why this host cannot connect
  minion serve                           connect to the master in minion.yaml and run its jobs
  minion call state.apply                apply the top file to this host now
  minion call --local state.sls nginx    the same without a master";

/// Brine's minion: runs the states and functions that a master, or you, ask for.
#[derive(Parser)]
#[command(name = "minion", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    common: CommonOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon in the foreground
    Serve,
    /// Run a function on this host
    Call(call::CallArguments),
    /// Enrol this host with a master, and save its address and pin
    Join(join::JoinArguments),
    /// What the state of `master enrol` runs on a Salt minion
    #[command(hide = true)]
    Enrol(enrol::EnrolArguments),
    /// What `master ssh` runs on a host
    #[command(hide = true)]
    SshSession { folder: std::path::PathBuf },
    /// What `master ssh --install` runs there: it joins, and installs the service
    #[command(hide = true)]
    Adopt(join::JoinArguments),
    /// Say why this host cannot connect to its master
    Doctor,
    /// Print the fingerprint of this minion's key, to compare with what the master shows
    Fingerprint,
    #[command(flatten)]
    Setup(brine_setup::MinionCommand),
}

pub fn main() -> ExitCode {
    finish(if brine_console::salt::is_called(salt_call::NAME) {
        salt_call::execute()
    } else {
        execute(brine_console::parse_command_line())
    })
}

fn execute(Cli { command, common }: Cli) -> Result<Exit, Failure> {
    if let Command::SshSession { folder } = &command {
        return daemon::over_ssh::serve(folder).map(|()| Exit::Success);
    }
    if let (Command::Join(_) | Command::Enrol(_), Some(folder)) = (&command, &common.config_dir) {
        // If this fails, loading the configuration reports that the folder is missing.
        let _ = std::fs::create_dir_all(folder);
    }
    let mut config = MinionConfig::load(common.config_dir.as_deref())?;
    let serving = matches!(command, Command::Serve);
    config.log_level = common.log_level.or(config.log_level.filter(|_| serving));
    if serving {
        brine_setup::log_at(config.log_level)
    } else {
        start_logging(config.log_level)
    }
    if !matches!(command, Command::Serve | Command::Call(_)) {
        exit_after(
            common.timeout,
            if matches!(command, Command::Setup(_)) { Exit::Incomplete } else { Exit::Unreachable },
        );
    }
    match command {
        Command::Serve => daemon::serve(config, common.log_level)?,
        Command::Setup(command) => return command.run(&config, &common.output, &Cli::command()),
        Command::Call(arguments) => return call::call(config, &common.output, common.timeout, arguments),
        Command::Join(arguments) => join::join(config, arguments)?,
        Command::Enrol(arguments) => enrol::enrol(&config, arguments, &Cli::command())?,
        Command::Adopt(arguments) => join::adopt(config, arguments, &Cli::command())?,
        Command::SshSession { .. } => unreachable!("it needs no configuration"),
        Command::Doctor => return doctor::doctor(&config, &common.output),
        Command::Fingerprint => {
            let credentials = daemon::credentials(&config, config.minion_id()?)?;
            print(&format!("{}\n", daemon::fingerprint(&credentials)?));
        }
    }
    Ok(Exit::Success)
}
