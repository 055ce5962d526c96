//! `master key token`.

use std::num::NonZeroU32;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, local_time, print, print_data};
use brine_master_api::JoinTokenInfo;
use brine_master_api::local::{Request, Response};
use brine_proto::text::utc_time;
use brine_proto::{Arguments, Map, duration, map};
use clap::Args;

use super::client::{Client, unexpected};

const EXAMPLES: &str = "\
Examples:
  master key token                                    one host, within an hour
  master key token --uses 50 --ttl 1d --id 'web*'     fifty web hosts, within a day
  master key token --grain role=db                    one host, whose role is fixed

Then, on each host:
  minion join MASTER --token TOKEN";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct TokenArguments {
    /// How long it is good for
    #[arg(long, alias = "expires", value_parser = duration::parse, value_name = "DURATION", default_value = "1h")]
    ttl: Duration,

    /// How many hosts may join with it
    #[arg(long, default_value = "1")]
    uses: NonZeroU32,

    /// The ids that may join with it
    #[arg(long, value_name = "GLOB", default_value = "*")]
    id: String,

    /// A grain that each such host gets, and that its pillar is approved under; may be repeated
    #[arg(long = "grain", value_name = "NAME=VALUE", conflicts_with_all = ["list", "revoke"])]
    grains: Vec<String>,

    /// List the tokens that are still good, instead
    #[arg(long, conflicts_with_all = ["ttl", "uses", "id", "revoke"])]
    list: bool,

    /// End the token that --list shows with this id, instead
    #[arg(long, value_name = "ID", conflicts_with_all = ["ttl", "uses", "id"])]
    revoke: Option<String>,
}

pub(super) fn execute(config: &MasterConfig, output: &OutputOptions, arguments: TokenArguments) -> Result<(), Failure> {
    let request = match arguments {
        TokenArguments { list: true, .. } => Request::JoinTokens,
        TokenArguments { revoke: Some(id), .. } => Request::RevokeJoinToken(id),
        TokenArguments { ttl, uses, id, grains, .. } => {
            Request::CreateJoinToken { ids: id, uses: uses.get(), lifetime: ttl, grains: parse_grains(&grains)? }
        }
    };
    match Client::ask(config, &request)? {
        Response::NewToken { secret, .. } => print(&format!("{secret}\n")),
        Response::JoinTokens(join_tokens) => list(output, join_tokens),
        Response::Done if output.format.is_data() => print_data(output.format, &map! {"revoked" => true}.into()),
        Response::Done => print("The token is revoked.\n"),
        _ => return Err(unexpected()),
    }
    Ok(())
}

fn parse_grains(words: &[String]) -> Result<Map, Failure> {
    let Arguments { positional, named } = brine_render::parse_arguments(words);
    match positional.first() {
        Some(word) => Err(Failure::usage(format!("--grain takes NAME=VALUE, such as role=web, and not `{word}`"))),
        None => Ok(named),
    }
}

fn list(output: &OutputOptions, join_tokens: Vec<JoinTokenInfo>) {
    if output.format.is_data() {
        let data = |each: JoinTokenInfo| {
            map! {
                "id" => each.id(),
                "ids" => each.ids,
                "uses_left" => each.uses_left,
                "expires" => utc_time(each.expires_us),
                "creator" => each.creator,
                "grains" => each.grains,
            }
        };
        return print_data(output.format, &join_tokens.into_iter().map(data).collect());
    }
    let mut table = Table::new(&["ID", "FOR", ">USES LEFT", "EXPIRES", "CREATOR", "GRAINS"]);
    for each in join_tokens {
        let grains: Vec<_> = each.grains.iter().map(|(name, value)| format!("{name}={value}")).collect();
        table.row([
            each.id(),
            each.ids,
            each.uses_left.to_string(),
            local_time(each.expires_us),
            each.creator,
            grains.join(" "),
        ]);
    }
    print(&table.to_string());
}
