//! The commands that start a job: `master run`, `master orchestrate`, `master jobs retry` and `master jobs apply`.

use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, parse_call, parse_calls, print, print_view, warn};
use brine_master_api::local::{Request, Response};
use brine_master_api::{Application, JobRef, Start, Submission, TargetExpression, views};
use brine_proto::job::{Exit, Rollout, Share};
use brine_proto::text::count;
use brine_proto::{JobId, MinionId, duration};
use clap::Args;

use super::client::{Client, ClientError, unexpected};
use super::target::TargetFlags;
use super::wait::{Interrupt, WaitFlags, Waiter};

const EXAMPLES: &str = "\
Examples:
  master run '*' state.apply                     apply the top file everywhere
  master run 'web*' state.sls nginx test=True    show what would change
  master run -G 'os:Debian' cmd.run 'uptime'     run a command
  master run '*' state.apply --canary 1 -b 10%   one host first, then a tenth at a time
  master run '*' state.apply --async             return at once with a job id
  master run web1 test.ping,cmd.run , uptime     two functions in one job
  master run db1 cmd.run 'cat /etc/hosts' --out raw > hosts";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct RunArguments {
    /// Which minions: a glob on their ids, unless a flag says otherwise
    target: String,

    /// Such as state.apply, state.sls, cmd.run or test.ping, or several with commas between them
    #[arg(required_unless_present = "preview_target")]
    function: Option<String>,

    /// The function's arguments, each read as YAML
    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// The word between the arguments of several functions
    #[arg(long, default_value = ",", value_name = "WORD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    args_separator: String,

    /// List the minions that the target matches, and run nothing
    #[arg(long)]
    preview_target: bool,

    /// End the job on a minion that has had it for this long
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    time_limit: Option<Duration>,

    /// Also send the job to offline minions that connect within this time
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    offline_ttl: Option<Duration>,

    /// Run on only this many of the matching minions, picked at random
    #[arg(long, value_name = "N|N%")]
    subset: Option<Share>,

    #[command(flatten)]
    attendance: Attendance,

    #[command(flatten)]
    rollout: RolloutFlags,

    #[command(flatten)]
    kind: TargetFlags,
}

#[derive(clap::Parser)]
pub(super) struct Attendance {
    /// Print the job's id and return at once
    #[arg(long = "async")]
    background: bool,

    #[command(flatten)]
    wait: WaitFlags,
}

impl Attendance {
    /// `None` if the command returns at once.
    pub(super) fn waiting(&self) -> Option<&WaitFlags> {
        (!self.background).then_some(&self.wait)
    }
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Rollout")]
pub(super) struct RolloutFlags {
    /// Have at most this many minions at work at a time
    #[arg(short, long, alias = "batch-size", value_name = "N|N%")]
    batch: Option<Share>,

    /// Keep a minion's place in the batch empty for this long after it ends
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    batch_wait: Option<Duration>,

    /// Start no other minion until this many have succeeded
    #[arg(long, value_name = "N|N%")]
    canary: Option<Share>,

    /// Start no more minions once more than this many have failed [default: 0 for a state run]
    #[arg(long, value_name = "N|N%")]
    max_failures: Option<Share>,
}

impl From<RolloutFlags> for Rollout {
    fn from(RolloutFlags { batch, batch_wait, canary, max_failures }: RolloutFlags) -> Self {
        Self { batch, batch_wait_us: batch_wait.map_or(0, duration::micros), canary, max_failures }
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  master orchestrate orch.deploy pillar='{version: 1.4.2}'
  master orchestrate orch.deploy test=True       show what each step would change")]
pub(super) struct OrchestrateArguments {
    /// The SLS files of the steps, separated by commas
    sls: String,

    /// Such as pillar=, test=True or saltenv=
    #[arg(value_name = "KEY=VALUE")]
    options: Vec<String>,

    /// End the orchestration, and the jobs of its steps, after this long
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    time_limit: Option<Duration>,

    #[command(flatten)]
    attendance: Attendance,
}

#[derive(Args)]
#[command(after_help = "The rollout is that of the first job, except for the flags that are given.")]
pub(super) struct RetryArguments {
    /// A job's id, or `last`
    jid: JobRef,

    #[command(flatten)]
    attendance: Attendance,

    #[command(flatten)]
    rollout: RolloutFlags,
}

#[derive(Args)]
#[command(after_help = "Example:
  master run 'web*' state.apply test=True        read what would change
  master jobs apply last --canary 1 -b 25%       apply exactly that")]
pub(super) struct ApplyArguments {
    /// The id of a dry run, or `last` if the last job is your own
    jid: JobRef,

    /// Also apply it where some state of the dry run failed
    #[arg(long)]
    include_failed: bool,

    #[command(flatten)]
    attendance: Attendance,

    #[command(flatten)]
    rollout: RolloutFlags,
}

pub(super) fn run(config: &MasterConfig, output: &OutputOptions, arguments: RunArguments) -> Result<Exit, Failure> {
    let target = arguments.kind.expression(arguments.target);
    let Some(function) = arguments.function.filter(|_| !arguments.preview_target) else {
        return preview(config, output, target);
    };
    let job = Submission {
        target,
        arguments: parse_calls(&function, &arguments.arguments, &arguments.args_separator)?,
        function,
        time_limit: arguments.time_limit,
        offline_ttl: arguments.offline_ttl,
        rollout: arguments.rollout.into(),
        subset: arguments.subset,
    };
    start(config, output, Start::Job(job), &arguments.attendance)
}

fn preview(config: &MasterConfig, output: &OutputOptions, target: TargetExpression) -> Result<Exit, Failure> {
    let (shown, minions) = (target.shown(), super::minions::matching(config, target)?);
    if minions.is_empty() {
        return Err(Failure::usage(format!("no minion matches `{shown}`")));
    }
    Ok(print_ids(output, &minions))
}

pub(super) fn print_ids(output: &OutputOptions, minions: &[MinionId]) -> Exit {
    if output.format.is_data() {
        print_view(output.format, &minions);
    } else {
        minions.iter().for_each(|minion| print(&format!("{minion}\n")));
    }
    Exit::Success
}

pub(super) fn retry(config: &MasterConfig, output: &OutputOptions, arguments: RetryArguments) -> Result<Exit, Failure> {
    start(config, output, Start::Retry { job: arguments.jid, rollout: arguments.rollout.into() }, &arguments.attendance)
}

pub(super) fn apply(config: &MasterConfig, output: &OutputOptions, arguments: ApplyArguments) -> Result<Exit, Failure> {
    let ApplyArguments { jid, include_failed, attendance, rollout } = arguments;
    start(config, output, Start::Apply(Application { plan: jid, rollout: rollout.into(), include_failed }), &attendance)
}

pub(super) fn orchestrate(
    config: &MasterConfig,
    output: &OutputOptions,
    arguments: OrchestrateArguments,
) -> Result<Exit, Failure> {
    let OrchestrateArguments { sls, options, time_limit, attendance } = arguments;
    let options = parse_call(&options);
    if let Some(stray) = options.positional.first() {
        return Err(Failure::usage(format!("`{stray}` is not KEY=VALUE\nhint: separate SLS files by commas")));
    }
    start(config, output, Start::Orchestration { sls, options: options.named, time_limit }, &attendance)
}

pub(super) fn start_and_wait(config: &MasterConfig, output: &OutputOptions, what: Start) -> Result<Exit, Failure> {
    start(config, output, what, &<Attendance as clap::Parser>::parse_from([""]))
}

fn start(
    config: &MasterConfig,
    output: &OutputOptions,
    start: Start,
    attendance: &Attendance,
) -> Result<Exit, Failure> {
    submit(config, start, attendance.waiting())?.attend(config, output, attendance)
}

/// A job that the master has confirmed.
pub(super) struct Started {
    pub(super) jid: JobId,
    /// Sorted by id.
    pub(super) minions: Vec<MinionId>,
    client: Client,
    interrupt: Arc<Interrupt>,
}

impl Started {
    /// Waits for the job, or says how to.
    pub(super) fn attend(
        self,
        config: &MasterConfig,
        output: &OutputOptions,
        attendance: &Attendance,
    ) -> Result<Exit, Failure> {
        if !attendance.background {
            return self.wait(config, output, &attendance.wait);
        }
        let Started { jid, minions, .. } = self;
        if output.format.is_data() {
            print_view(output.format, &views::Targets::new(&jid, &minions));
        } else {
            print(&format!(
                "Job {jid} was submitted for {}. Follow it with: master jobs wait {jid}\n",
                count(minions.len(), "minion")
            ));
        }
        Ok(Exit::Success)
    }

    /// `flags` are those that the job was submitted with.
    pub(super) fn wait(
        self,
        config: &MasterConfig,
        output: &OutputOptions,
        flags: &WaitFlags,
    ) -> Result<Exit, Failure> {
        Waiter::new(config, output, flags, false).wait(self.client, Some(self.jid), &self.interrupt)
    }
}

/// With `wait`, the master goes on to send the job's results.
pub(super) fn submit(config: &MasterConfig, start: Start, wait: Option<&WaitFlags>) -> Result<Started, Failure> {
    let proposed_id = JobId::after(None, jiff::Timestamp::now());
    let unconfirmed = format!(
        "Job {proposed_id} may yet run.\n  See whether:  master jobs show {proposed_id}\n  End it:       master jobs kill {proposed_id}"
    );
    let interrupt = Interrupt::install(format!("The master has not confirmed the job. {unconfirmed}"));
    let request = Request::Start { start: Box::new(start), proposed_id, watch: wait.map(|flags| flags.options(false)) };
    let mut client = Client::send(config, &request)?;
    let (jid, minions, warnings) = match client.receive() {
        Ok(Response::Submitted { jid, minions, warnings }) => (jid, minions, warnings),
        Ok(_) => return Err(unexpected()),
        Err(ClientError::Failed(failure)) => return Err(failure),
        Err(ClientError::Silent(silence)) => {
            return Err(Failure::new(
                Exit::Unreachable,
                format!("the master has not answered for {silence}. {unconfirmed}"),
            ));
        }
        Err(ClientError::Disconnected) => {
            let message = format!("the master stopped before it confirmed the job. {unconfirmed}");
            return Err(Failure::new(Exit::Unreachable, message));
        }
    };
    warnings.iter().for_each(|warning| warn(warning));
    Ok(Started { jid, minions, client, interrupt })
}
