//! `master schedules`.

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, describe_counts, local_time, print, print_data};
use brine_master_api::local::{Request, Response};
use brine_master_api::{ScheduleInfo, views};
use brine_proto::job::Exit;
use brine_proto::text::{one_line, utc_time};
use brine_proto::{Map, Value, map};

use super::client::{Client, unexpected};

pub(super) fn list(config: &MasterConfig, output: &OutputOptions) -> Result<Exit, Failure> {
    let Response::Schedules(schedules) = Client::ask(config, &Request::Schedules)? else { return Err(unexpected()) };
    if output.format.is_data() {
        let data = |ScheduleInfo { name, when, what, next_us, last }: ScheduleInfo| {
            let last = last.as_ref().map(|job| Value::of(&views::JobSummary::from(job)));
            (name, map! {"when" => when, "runs" => what, "next" => next_us.map(utc_time), "last_job" => last})
        };
        print_data(output.format, &schedules.into_iter().map(data).collect::<Map>().into());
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
