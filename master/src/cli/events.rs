//! `master events`.

use brine_config::MasterConfig;
use brine_console::{Failure, Format, OutputOptions, local_time, print, print_data};
use brine_master_api::local::{Request, Response};
use brine_master_api::{Event, JobRef};
use brine_proto::Value;
use brine_proto::job::Exit;
use brine_proto::text::{count, one_line};
use clap::Args;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::client::{Client, ClientError, unexpected};

const EXAMPLES: &str = "\
Examples:
  master events
  master events --out jsonl | jq 'select(.status == \"failed\")'
  master events --job last --after 0       all that is kept of one job, and what follows";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct EventsArguments {
    /// Start after the event with this id, instead of now
    #[arg(long, value_name = "ID")]
    after: Option<u64>,
    /// Only the events of this job
    #[arg(long, value_name = "JID")]
    job: Option<JobRef>,
    /// Stop after this many
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

pub(super) fn follow(
    config: &MasterConfig,
    output: &OutputOptions,
    arguments: EventsArguments,
) -> Result<Exit, Failure> {
    let mut client = Client::send(config, &Request::Events { after: arguments.after, job: arguments.job })?;
    let (mut wanted, mut reached) = (arguments.count.unwrap_or(usize::MAX), None);
    while wanted > 0 && !reader_has_gone() {
        if reached.is_some() && !client.hears_in_time() {
            return Ok(if arguments.count.is_some() { Exit::Incomplete } else { Exit::Success });
        }
        let events = match client.receive() {
            Ok(Response::Events { events, position }) => {
                reached = Some(position);
                events
            }
            Ok(_) => return Err(unexpected()),
            Err(ClientError::Disconnected) => {
                let reached = reached.or(arguments.after).unwrap_or(0);
                let message = format!("the master has stopped\nhint: resume with `master events --after {reached}`");
                return Err(Failure::new(Exit::Unreachable, message));
            }
            Err(error) => return Err(error.into()),
        };
        for event in events.into_iter().take(wanted) {
            wanted -= 1;
            match output.format {
                Format::Yaml => print_data(Format::Yaml, &Value::List(vec![event.data().into()])),
                format if format.is_data() => print_data(Format::Jsonl, &event.data().into()),
                _ => print(&line(&event)),
            }
        }
    }
    Ok(Exit::Success)
}

/// As after `| head`.
pub(super) fn reader_has_gone() -> bool {
    let stdout = std::io::stdout();
    poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

fn line(event: &Event) -> String {
    let (id, kind, time) = (event.id, event.kind.name(), event.at_us.map(local_time).unwrap_or_default());
    let detail = |(key, value): (&Value, &Value)| match value {
        Value::Null => None,
        Value::List(minions) => Some(count(minions.len(), "minion")),
        _ if matches!(key.as_str(), Some("jid" | "function" | "minion" | "status" | "outcome" | "state")) => {
            Some(value.to_string())
        }
        _ => Some(format!("{key}={}", one_line(&value.to_string(), 80))),
    };
    format!(
        "{id:>6}  {time:19}  {kind:19}  {}\n",
        event.details().iter().filter_map(detail).collect::<Vec<_>>().join("  ")
    )
}
