//! `master audit`.

use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, local_time, print, print_data};
use brine_master_api::local::{Request, Response};
use brine_master_api::{AuditEntry, AuditFilter};
use brine_proto::job::Exit;
use brine_proto::text::{one_line, utc_time};
use brine_proto::{duration, map};
use brine_store::Clock;
use clap::Args;

use super::client::{Client, unexpected};

#[derive(Args)]
pub(super) struct AuditArguments {
    /// Only what this user did
    #[arg(long)]
    user: Option<String>,

    /// Only what happened within this time
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    since: Option<Duration>,

    /// The latest this many
    #[arg(long, default_value_t = 100)]
    limit: u32,
}

pub(super) fn list(config: &MasterConfig, output: &OutputOptions, arguments: AuditArguments) -> Result<Exit, Failure> {
    let since_us = arguments.since.map(|since| Clock::system().ago_us(since));
    let request = Request::Audit(AuditFilter { user: arguments.user, since_us, limit: arguments.limit });
    let Response::Audit(entries) = Client::ask(config, &request)? else { return Err(unexpected()) };
    let entries = entries.into_iter().rev();
    if output.format.is_data() {
        let data = |AuditEntry { at_us, user, action, subject }| {
            map! {"time" => utc_time(at_us), "user" => user, "action" => action, "subject" => subject}
        };
        print_data(output.format, &entries.map(data).collect());
    } else {
        let mut table = Table::new(&["TIME", "USER", "ACTION", "SUBJECT"]);
        for AuditEntry { at_us, user, action, subject } in entries {
            table.row([local_time(at_us), user, action, one_line(&subject, 200)]);
        }
        print(&table.to_string());
    }
    Ok(Exit::Success)
}
