//! `master masters`.

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, local_time, note, print, print_view};
use brine_master_api::local::{Request, Response};
use brine_master_api::views;
use brine_proto::job::Exit;
use brine_proto::text::one_line;

use super::client::{Client, unexpected};

pub(super) fn list(config: &MasterConfig, output: &OutputOptions) -> Result<Exit, Failure> {
    let Response::Masters(masters) = Client::ask(config, &Request::Masters)? else { return Err(unexpected()) };
    let own = masters.iter().find(|master| master.is_this).map(|master| master.trees).unwrap_or_default();
    let views = views::masters(&masters);
    if output.format.is_data() {
        print_view(output.format, &views);
    } else {
        let mut table =
            Table::new(&["MASTER", "STATUS", "STARTED", "RELEASE", ">MINIONS", "STATES", "PILLAR", "DUTIES"]);
        for (master, view) in masters.iter().zip(views) {
            let [states, pillar] = [view.states, view.pillar].map(|hash| hash.unwrap_or_else(|| "-".to_owned()));
            table.row([
                one_line(&master.name, 80),
                if master.is_this { "this one" } else { view.status }.to_owned(),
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
