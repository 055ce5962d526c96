//! `master run`.

use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, count, parse_call, print, print_data, warn};
use brine_proto::duration;
use brine_proto::job::Exit;
use clap::Args;

use super::client::{Client, Trouble, unexpected};
use super::target::TargetFlags;
use super::wait::{WaitFlags, Waiter};
use crate::control::{Request, Response, Submission};
use crate::data::targets_data;

const EXAMPLES: &str = "\
Examples:
  master run '*' state.apply                     apply the top file everywhere
  master run 'web*' state.sls nginx test=True    show what would change
  master run -G 'os:Debian' cmd.run 'uptime'     run a command
  master run '*' state.apply --async             return at once with a job id
  master run db1 cmd.run 'cat /etc/hosts' --out raw > hosts";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct RunArguments {
    /// Which minions: a glob on their ids, unless a flag says otherwise
    target: String,

    /// Such as state.apply, state.sls, cmd.run or test.ping
    function: String,

    /// The function's arguments, each read as YAML
    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// Print the job's id and return at once
    #[arg(long = "async")]
    background: bool,

    /// End the job on a minion that has had it for this long
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    time_limit: Option<Duration>,

    /// Also send the job to offline minions that connect within this time
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    offline_ttl: Option<Duration>,

    #[command(flatten)]
    wait: WaitFlags,

    #[command(flatten)]
    kind: TargetFlags,
}

pub(super) fn run(config: &MasterConfig, output: &OutputOptions, arguments: RunArguments) -> Result<Exit, Failure> {
    let job = Submission {
        target: arguments.kind.expression(arguments.target),
        function: arguments.function,
        arguments: parse_call(&arguments.arguments),
        time_limit: arguments.time_limit,
        offline_ttl: arguments.offline_ttl,
    };
    let waiter = (!arguments.background).then(|| Waiter::new(config, output, &arguments.wait, false));
    let mut client = Client::send(config, &Request::Submit { job, watch: waiter.as_ref().map(Waiter::options) })?;
    let (jid, minions, warnings) = match client.receive() {
        Ok(Response::Submitted { jid, minions, warnings }) => (jid, minions, warnings),
        Ok(_) => return Err(unexpected()),
        Err(Trouble::Failed(failure)) => return Err(failure),
        Err(Trouble::Disconnected) => {
            let message =
                "the master stopped before it confirmed the job\nhint: `master jobs list` shows whether it was taken";
            return Err(Failure::new(Exit::Unreachable, message));
        }
    };
    warnings.iter().for_each(|warning| warn(warning));
    if let Some(waiter) = waiter {
        return waiter.wait(client);
    }
    if output.format.is_data() {
        print_data(output.format, &targets_data(&jid, &minions).into());
    } else {
        print(&format!(
            "Job {jid} was submitted for {}. Follow it with: master jobs wait {jid}\n",
            count(minions.len(), "minion")
        ));
    }
    Ok(Exit::Success)
}
