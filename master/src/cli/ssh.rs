//! `master ssh`.

use std::io::{BufRead, IsTerminal};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use brine_config::{MasterAddress, MasterConfig};
use brine_console::{Failure, OutputOptions, note, parse_calls, print};
use brine_host::program::quote;
use brine_master_api::local::{Request, Response};
use brine_master_api::{MinionInfo, Start, Submission, TargetExpression};
use brine_proto::job::{Exit, Share};
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Map, MinionId, Value, duration, map};
use brine_ssh::{Binaries, Host, Plan, Roster};
use clap::Args;
use rustix::termios::{self, LocalModes, OptionalActions};

use super::client::{Client, unexpected};
use super::on_demand;
use super::run::{Attendance, RolloutFlags, Started, submit};
use super::target::TargetFlags;
use super::wait::WaitFlags;
use crate::registry::REGISTRY;

/// A rollout may take long to come to a host.
const TOKEN_LIFETIME: Duration = Duration::from_secs(6 * 3600);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

const EXAMPLES: &str = "\
Examples:
  master ssh '*' state.apply                             the hosts in the file `roster`, beside master.yaml
  master ssh -N web state.sls nginx --roster-file hosts  a group of an Ansible inventory
  master ssh admin@new1 test.ping --sudo --accept-new    a host that is in no roster
  master ssh 'web*' --install brine.example.com          install the minion there, and join it";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct SshArguments {
    /// Which hosts of the roster: a glob on their ids, unless a flag says otherwise. Or one USER@HOST
    target: String,

    /// Such as state.apply, state.sls, cmd.run or test.ping
    #[arg(required_unless_present_any = ["preview_target", "install", "forget"], conflicts_with_all = ["install", "forget"])]
    function: Option<String>,

    /// The function's arguments, each read as YAML
    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// List the hosts that the target matches, and run nothing
    #[arg(long)]
    preview_target: bool,

    /// Install the minion as a service, and join it to the master at this HOST or HOST:PORT
    #[arg(long, value_name = "MASTER", value_delimiter = ',')]
    install: Vec<MasterAddress>,

    /// Delete the stored grains and mine of the hosts whose ids match the glob
    #[arg(long, conflicts_with = "install")]
    forget: bool,

    /// End the job on a host that has had it for this long
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    time_limit: Option<Duration>,

    /// Run on only this many of the matching hosts, picked at random
    #[arg(long, value_name = "N|N%")]
    subset: Option<Share>,

    #[command(flatten)]
    attendance: Attendance,

    #[command(flatten)]
    login: LoginFlags,

    #[command(flatten)]
    rollout: RolloutFlags,

    #[command(flatten)]
    kind: TargetFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct LoginFlags {
    /// A roster or an Ansible inventory [default: `roster_file` in master.yaml]
    #[arg(long, alias = "inventory", value_name = "PATH")]
    pub(super) roster_file: Option<PathBuf>,

    /// Log in as this user, where the roster names none
    #[arg(long)]
    user: Option<String>,

    /// Log in with this private key, where the roster names none
    #[arg(long = "priv", value_name = "FILE")]
    key: Option<String>,

    /// Become root with sudo, where the roster does not say
    #[arg(long)]
    sudo: bool,

    /// Ask once, on the terminal, for the password of logins and of sudo
    #[arg(long)]
    askpass: bool,

    /// Trust and remember a host key that is not known yet. A changed one is still refused
    #[arg(long)]
    pub(super) accept_new: bool,

    /// An option of ssh_config, such as ProxyJump=gate; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    pub(super) ssh_option: Vec<String>,

    /// Have at most this many connections at a time
    #[arg(long, default_value = "256", value_name = "N")]
    max_procs: NonZeroUsize,

    /// The minion's program for an architecture; may be repeated
    #[arg(long, value_name = "FILE")]
    minion_binary: Vec<PathBuf>,
}

fn ask_for_password() -> Result<String, Failure> {
    let input = std::io::stdin();
    let usual = termios::tcgetattr(&input).ok().filter(|_| input.is_terminal());
    let usual = usual.ok_or_else(|| Failure::usage("--askpass needs a terminal\nhint: put `passwd` in the roster"))?;
    let (mut silent, mut line) = (usual.clone(), String::new());
    silent.local_modes.remove(LocalModes::ECHO);
    termios::tcsetattr(&input, OptionalActions::Flush, &silent).map_err(Failure::usage)?;
    note("Password:");
    let read = input.lock().read_line(&mut line);
    let _ = termios::tcsetattr(&input, OptionalActions::Now, &usual);
    read.map(|_| line.trim_end_matches('\n').to_owned()).map_err(Failure::usage)
}

pub(super) fn read_roster(config: &MasterConfig, path: &Path) -> Result<Roster, String> {
    Roster::read(path, &|path, source| brine_core::pillar::render_operators_file(config, &REGISTRY, path, source))
}

impl LoginFlags {
    /// The hosts that the target matches. `weakest` and `flags` are entries that count below and above the settings.
    pub(super) fn hosts(
        &self,
        config: &MasterConfig,
        target: &TargetExpression,
        [weakest, flags]: [Map; 2],
    ) -> Result<Vec<Host>, Failure> {
        let (mut defaults, mut text) = (weakest, target.text.as_str());
        defaults.merge(map! {"minion_opts" => config.ssh_minion_opts.clone()});
        defaults.merge(config.roster_defaults.clone());
        defaults.extend(
            [("user", self.user.clone()), ("priv", self.key.clone())].into_iter().filter(|(_, it)| it.is_some()),
        );
        defaults.extend(self.sudo.then_some(("sudo", true)));
        defaults.extend(self.askpass.then(ask_for_password).transpose()?.map(|password| ("passwd", password)));
        defaults.extend(flags);
        let roster = match text.split_once('@').filter(|_| target.kind == TargetKind::Glob) {
            Some((user, host)) => {
                let mut alone = Roster::default();
                text = host;
                alone.add(host, map! {"user" => user}.into()).map(|()| alone)
            }
            None => read_roster(config, self.roster_file.as_ref().unwrap_or(&config.roster_file)),
        };
        let options = self.ssh_option.iter().map(String::as_str);
        let options = options.chain(self.accept_new.then_some("StrictHostKeyChecking=accept-new"));
        let forced = map! {"ssh_options" => options.collect::<Value>()};
        let hosts =
            roster.and_then(|roster| roster.select((target.kind, text), &config.nodegroups, [&defaults, &forced]));
        match hosts.map_err(Failure::usage)? {
            none if none.is_empty() => {
                Err(Failure::usage(format!("no host in the roster matches `{}`", target.shown())))
            }
            hosts => Ok(hosts),
        }
    }

    /// Submits the job, and starts the process that reaches its hosts.
    pub(super) fn start(
        &self,
        config: &MasterConfig,
        job: Submission,
        hosts: Vec<Host>,
        wait: Option<&WaitFlags>,
    ) -> Result<Started, Failure> {
        let binaries =
            Binaries::find(config.minion_binaries.iter().chain(&self.minion_binary)).map_err(Failure::usage)?;
        on_demand::ensure_master(config)?;
        let listed = hosts.iter().map(|host| (host.id.clone(), host.grains())).collect();
        let started = submit(config, Start::OverSsh { job, hosts: listed }, wait)?;
        let (jid, data_dir, max_connections) = (started.jid.clone(), config.data_dir.clone(), self.max_procs.get());
        let hosts = hosts.into_iter().filter(|host| started.minions.binary_search(&host.id).is_ok()).collect();
        let plan = Plan { jid, data_dir, hosts, binaries, max_connections };
        plan.carry_out()
            .map_err(|error| Failure::new(Exit::Failure, format!("cannot start the connections: {error}")))?;
        // A master that runs on demand must not end before that process has reached it.
        if wait.is_none() {
            Client::ask(config, &Request::AwaitAttendance(started.jid.clone()))?;
        }
        Ok(started)
    }
}

/// The call that installs and joins a host. Each host gets a token of its own, which is no part of the job.
fn installation(config: &MasterConfig, masters: &[MasterAddress], hosts: &mut [Host]) -> Result<Arguments, Failure> {
    if on_demand::ensure_master(config)? {
        return Err(Failure::new(
            Exit::Unreachable,
            "no master is running that the hosts could join\nhint: run `master install-service`",
        ));
    }
    for host in hosts {
        let request = Request::CreateJoinToken {
            ids: host.id.to_string(),
            uses: 1,
            lifetime: TOKEN_LIFETIME,
            grains: host.grains(),
        };
        let Response::NewToken { secret, .. } = Client::ask(config, &request)? else { return Err(unexpected()) };
        host.join_token = Some(secret);
    }
    let masters: Vec<_> = masters.iter().map(|master| quote(&master.to_string())).collect();
    Ok(Arguments::positional([format!("\"$BRINE_PROGRAM\" adopt --id \"$BRINE_MINION_ID\" {}", masters.join(" "))])
        .with("shell", "/bin/sh"))
}

/// The next command may be a job for the new minions.
fn await_minions(config: &MasterConfig, ids: &[MinionId]) -> Result<(), Failure> {
    let began = Instant::now();
    loop {
        let Response::Minions(minions) = Client::ask(config, &Request::Minions)? else { return Err(unexpected()) };
        match minions.iter().find(|minion| !minion.connected && ids.binary_search(&minion.id).is_ok()) {
            None => return Ok(()),
            Some(_) if began.elapsed() < CONNECT_TIMEOUT => std::thread::sleep(Duration::from_millis(200)),
            Some(MinionInfo { id, .. }) => {
                return Err(Failure::new(
                    Exit::Incomplete,
                    format!("{id} is installed, but has not connected\nhint: run `minion doctor` there"),
                ));
            }
        }
    }
}

fn forget(config: &MasterConfig, pattern: &str) -> Result<Exit, Failure> {
    on_demand::ensure_master(config)?;
    let Response::Forgotten(hosts) = Client::ask(config, &Request::ForgetSshHosts(pattern.to_owned()))? else {
        return Err(unexpected());
    };
    hosts.iter().for_each(|host| print(&format!("Forgot {host}.\n")));
    if hosts.is_empty() {
        Err(Failure::usage(format!("no host that SSH has reached matches `{pattern}`")))
    } else {
        Ok(Exit::Success)
    }
}

pub(super) fn run(config: &MasterConfig, output: &OutputOptions, arguments: &SshArguments) -> Result<Exit, Failure> {
    let SshArguments { target, function, login, attendance, .. } = arguments;
    if arguments.forget {
        return forget(config, target);
    }
    let target = arguments.kind.expression(target.clone());
    let mut hosts = login.hosts(config, &target, Default::default())?;
    if arguments.preview_target {
        return Ok(super::run::print_ids(output, &hosts.into_iter().map(|host| host.id).collect::<Vec<_>>()));
    }
    let plain = match function {
        Some(function) => Submission::plain(target, function, parse_calls(function, &arguments.arguments, ",")?),
        None => Submission::plain(target, "cmd.run", installation(config, &arguments.install, &mut hosts)?),
    };
    let job = Submission {
        time_limit: arguments.time_limit,
        subset: arguments.subset,
        rollout: arguments.rollout.into(),
        ..plain
    };
    let ids: Vec<_> = hosts.iter().map(|host| host.id.clone()).collect();
    let exit = login.start(config, job, hosts, attendance.waiting())?.attend(config, output, attendance)?;
    if function.is_none() && exit == Exit::Success && attendance.waiting().is_some() {
        await_minions(config, &ids)?;
    }
    Ok(exit)
}
