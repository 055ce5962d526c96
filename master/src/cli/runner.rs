//! `master runner`.

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, nested, parse_call, print, print_data};
use brine_master_api::Returned;
use brine_master_api::local::{Request, Response};
use brine_proto::job::Exit;
use clap::Args;

use super::client::{Client, unexpected};

const EXAMPLES: &str = "\
Examples:
  master runner fileserver.update     fetch every git remote now
  master runner fileserver.remotes    list the remotes with their commits, and when each was fetched
  master runner fileserver.envs       list the environments";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct RunnerArguments {
    /// Such as fileserver.update
    function: String,

    /// The function's arguments, each read as YAML
    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,
}

pub(super) fn run(config: &MasterConfig, output: &OutputOptions, arguments: RunnerArguments) -> Result<Exit, Failure> {
    let request = Request::Runner { arguments: parse_call(&arguments.arguments), function: arguments.function };
    let Response::Returned(Returned { value, succeeded }) = Client::ask(config, &request)? else {
        return Err(unexpected());
    };
    if output.format.is_data() {
        print_data(output.format, &value);
    } else {
        print(&nested(&value, 0));
    }
    Ok(if succeeded { Exit::Success } else { Exit::Failure })
}
