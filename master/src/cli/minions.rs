//! `master minions`.

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, local_time, print, print_data, utc_time};
use brine_proto::job::Exit;
use brine_proto::{JobId, Map, Value, map};

use super::client::{Client, unexpected};
use crate::control::{MinionInfo, Request, Response};

pub(super) fn list(config: &MasterConfig, output: &OutputOptions) -> Result<Exit, Failure> {
    let Response::Minions(minions) = Client::ask(config, &Request::Minions)? else { return Err(unexpected()) };
    if output.format.is_data() {
        print_data(
            output.format,
            &minions.iter().map(|minion| (minion.id.as_str(), data(minion))).collect::<Map>().into(),
        );
        return Ok(Exit::Success);
    }
    let mut table = Table::new(&["MINION", "STATUS", "LAST SEEN", "ADDRESS", "RELEASE", ">JOBS"]);
    for MinionInfo { id, connected, sighting, active_jobs } in minions {
        let (status, seen) = match &sighting {
            _ if connected => ("online", "now".to_owned()),
            Some(sighting) => ("offline", local_time(sighting.at_us)),
            None => ("offline", "never".to_owned()),
        };
        let sighting = sighting.unwrap_or_default();
        table.row([
            id.to_string(),
            status.to_owned(),
            seen,
            sighting.address,
            sighting.release,
            active_jobs.len().to_string(),
        ]);
    }
    print(&table.to_string());
    Ok(Exit::Success)
}

fn data(minion: &MinionInfo) -> Map {
    let sighting = minion.sighting.as_ref();
    map! {
        "connected" => minion.connected,
        "last_seen" => sighting.map(|sighting| utc_time(sighting.at_us)),
        "address" => sighting.map(|sighting| &sighting.address),
        "release" => sighting.map(|sighting| &sighting.release),
        "jobs" => minion.active_jobs.iter().map(JobId::as_str).collect::<Value>(),
    }
}
