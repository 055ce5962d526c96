//! `master schedules`.

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, describe_counts, local_time, print, print_view};
use brine_master_api::local::{Request, Response};
use brine_master_api::{ScheduleInfo, views};
use brine_proto::job::Exit;
use brine_proto::text::one_line;

use super::client::{Client, unexpected};

pub(super) fn list(config: &MasterConfig, output: &OutputOptions) -> Result<Exit, Failure> {
    let Response::Schedules(schedules) = Client::ask(config, &Request::Schedules)? else { return Err(unexpected()) };
    if output.format.is_data() {
        print_view(output.format, &views::schedules(schedules));
        return Ok(Exit::Success);
    }
    let mut table = Table::new(&["SCHEDULE", "WHEN", "RUNS", "NEXT", "LAST JOB", "MINIONS"]);
    for ScheduleInfo { name, when, what, next_us, last } in schedules {
        let (jid, counts) =
            last.map(|job| (job.spec.jid.to_string(), describe_counts(&job.counts))).unwrap_or_default();
        let next = next_us.map(local_time).unwrap_or_default();
        table.row([one_line(&name, 40), one_line(&when, 30), one_line(&what, 50), next, jid, counts]);
    }
    print(&table.to_string());
    Ok(Exit::Success)
}
