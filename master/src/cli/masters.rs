//! `master masters`.

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, local_time, note, print, print_data};
use brine_master_api::MasterInfo;
use brine_master_api::local::{Request, Response};
use brine_proto::job::Exit;
use brine_proto::text::{one_line, utc_time};
use brine_proto::{Digest, Value, map};

use super::client::{Client, unexpected};

fn short(digest: Option<Digest>) -> Option<String> {
    digest.map(|digest| format!("{:012x}", digest.prefix() >> 16))
}

pub(super) fn list(config: &MasterConfig, output: &OutputOptions) -> Result<Exit, Failure> {
    let Response::Masters(masters) = Client::ask(config, &Request::Masters)? else { return Err(unexpected()) };
    let own = masters.iter().find(|master| master.is_this).map(|master| master.trees).unwrap_or_default();
    let status = |master: &MasterInfo| if master.is_silent { "silent" } else { "online" };
    if output.format.is_data() {
        let data = |master: &MasterInfo| {
            map! {
                "name" => &master.name,
                "this" => master.is_this,
                "status" => status(master),
                "release" => &master.release,
                "started" => utc_time(master.started_us),
                "minions" => master.minions,
                "states" => short(master.trees.states),
                "pillar" => short(master.trees.pillar),
                "differs" => own.difference(master.trees).is_some(),
                "duties" => master.leases.clone(),
            }
        };
        print_data(output.format, &masters.iter().map(data).collect::<Value>());
    } else {
        let mut table =
            Table::new(&["MASTER", "STATUS", "STARTED", "RELEASE", ">MINIONS", "STATES", "PILLAR", "DUTIES"]);
        for master in &masters {
            let [states, pillar] =
                [master.trees.states, master.trees.pillar].map(|tree| short(tree).unwrap_or_else(|| "-".to_owned()));
            table.row([
                one_line(&master.name, 80),
                if master.is_this { "this one" } else { status(master) }.to_owned(),
                local_time(master.started_us),
                one_line(&master.release, 40),
                master.minions.to_string(),
                states,
                pillar,
                one_line(&master.leases.join(", "), 80),
            ]);
        }
        print(&table.to_string());
    }
    let mut exit = Exit::Success;
    for (master, what) in masters.iter().filter_map(|master| Some((master, own.difference(master.trees)?))) {
        note(&format!("{} has other {what} than this master", one_line(&master.name, 80)));
        exit = Exit::Failure;
    }
    Ok(exit)
}
