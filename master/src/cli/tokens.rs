//! `master token`.

use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, local_time, print, print_data, print_view, warn};
use brine_master_api::local::{Request, Response};
use brine_master_api::{Grant, Scope, views};
use brine_proto::job::Exit;
use brine_proto::text::one_line;
use brine_proto::{duration, map};
use brine_store::Clock;
use clap::Subcommand;

use super::client::{Client, unexpected};

const EXAMPLES: &str = "\
Examples:
  master token create admin                    all that you may do
  master token create dashboard --read-only
  master token create deploy --allow 'state.apply,test.* on web*' --expires 30d";

#[derive(Subcommand)]
pub(super) enum TokenCommand {
    /// Make a token and print it; it cannot be shown again
    #[command(after_help = EXAMPLES)]
    Create {
        /// Its jobs are recorded under the user token:NAME
        name: String,
        /// It may look, but start, end and change nothing
        #[arg(long)]
        read_only: bool,
        /// Only these function globs, on the minions that a compound target matches; may be repeated
        #[arg(long, value_name = "FUNCTIONS on TARGET")]
        allow: Vec<Grant>,
        /// How long it is good for
        #[arg(long, value_parser = duration::parse, value_name = "DURATION", default_value = "90d")]
        expires: Duration,
    },
    /// List the tokens, without their secrets
    List,
    /// End a token, and the event streams that are open with it
    Revoke { name: String },
}

pub(super) fn execute(config: &MasterConfig, output: &OutputOptions, command: TokenCommand) -> Result<Exit, Failure> {
    match command {
        TokenCommand::Create { name, read_only, allow, expires } => {
            let scope =
                Scope { read_only, grants: Some(allow).filter(|grants| !grants.is_empty()), runners: Vec::new() };
            let scope = Some(scope).filter(|scope| *scope != Scope::EVERYTHING);
            let request = Request::CreateToken { name, scope, lifetime: expires };
            let Response::NewToken { secret, warnings } = Client::ask(config, &request)? else {
                return Err(unexpected());
            };
            warnings.iter().for_each(|warning| warn(warning));
            print(&format!("{secret}\n"));
        }
        TokenCommand::List => list(config, output)?,
        TokenCommand::Revoke { name } => {
            Client::ask(config, &Request::RevokeToken(name.clone()))?;
            if output.format.is_data() {
                print_data(output.format, &map! {"revoked" => name}.into());
            } else {
                print(&format!("The token {name} is revoked.\n"));
            }
        }
    }
    Ok(Exit::Success)
}

fn list(config: &MasterConfig, output: &OutputOptions) -> Result<(), Failure> {
    let Response::Tokens(tokens) = Client::ask(config, &Request::Tokens)? else { return Err(unexpected()) };
    if output.format.is_data() {
        print_view(output.format, &tokens.into_iter().map(views::Token::from).collect::<Vec<_>>());
        return Ok(());
    }
    let mut table = Table::new(&["TOKEN", "CREATOR", "CREATED", "EXPIRES", "SCOPE"]);
    for token in tokens {
        let expires = if token.expires_us <= Clock::system().now_us() {
            "expired".to_owned()
        } else {
            local_time(token.expires_us)
        };
        let scope = one_line(&token.scope.to_string(), 200);
        table.row([token.name, token.creator, local_time(token.created_us), expires, scope]);
    }
    print(&table.to_string());
    Ok(())
}
