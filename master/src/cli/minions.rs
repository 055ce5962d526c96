//! `master minions`.

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, local_time, print, print_view};
use brine_master_api::local::{Request, Response};
use brine_master_api::{HostStatus, MinionInfo, TargetExpression, views};
use brine_proto::MinionId;
use brine_proto::job::Exit;
use brine_proto::text::one_line;

use super::client::{Client, unexpected};
use super::target::TargetFlags;

/// How many of a minion's drifted states the text names.
const STATES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(super) struct MinionsArguments {
    /// Only those that this matches
    target: Option<String>,
    #[command(flatten)]
    kind: TargetFlags,
}

fn fetch(config: &MasterConfig, target: Option<TargetExpression>) -> Result<Vec<MinionInfo>, Failure> {
    let request = target.map_or(Request::Minions, Request::MatchingMinions);
    let Response::Minions(minions) = Client::ask(config, &request)? else { return Err(unexpected()) };
    Ok(minions)
}

/// The accepted minions that the target matches.
pub(super) fn matching(config: &MasterConfig, target: TargetExpression) -> Result<Vec<MinionId>, Failure> {
    Ok(fetch(config, Some(target))?.into_iter().map(|minion| minion.id).collect())
}

pub(super) fn list(
    config: &MasterConfig,
    output: &OutputOptions,
    arguments: MinionsArguments,
) -> Result<Exit, Failure> {
    let target = arguments.target.map(|target| arguments.kind.expression(target));
    let minions = fetch(config, target.clone())?;
    if let Some(target) = target.filter(|_| minions.is_empty()) {
        return Err(Failure::usage(format!("no minion matches `{}`", target.shown())));
    }
    if output.format.is_data() {
        print_view(output.format, &views::minions(minions));
        return Ok(Exit::Success);
    }
    let columns = [
        "MINION",
        "STATUS",
        "LAST SEEN",
        "ADDRESS",
        "VIA",
        "RELEASE",
        ">JOBS",
        "HIGHSTATE",
        "LAST CONVERGED",
        "MASTER",
    ];
    let shown = columns.len() - usize::from(minions.iter().all(|minion| minion.master.is_none()));
    let mut table = Table::new(&columns[..shown]);
    let mut drifted = Table::new(&["MINION", "DRIFTED STATE", "FUNCTION", "SLS", "SINCE", "REPAIR"]);
    let has_drift = minions.iter().any(|minion| minion.drift.count > 0);
    for minion in minions {
        let highstate = Some(minion.status()).filter(|it| *it != HostStatus::Unchecked).map_or("-", HostStatus::name);
        let MinionInfo { id, connected, master, last_seen, clone, active_jobs, convergence, drift, .. } = minion;
        for state in drift.states.iter().take(STATES_SHOWN) {
            let [state_id, function, sls] = [&state.id, &state.function, &state.sls].map(|text| one_line(text, 60));
            drifted.row([
                id.to_string(),
                state_id,
                function,
                sls,
                local_time(state.since_us),
                state.repair.name().to_owned(),
            ]);
        }
        if let more @ 1.. = (drift.count as usize).saturating_sub(STATES_SHOWN) {
            drifted.row([id.to_string(), format!("and {more} more")]);
        }
        let (status, seen) = match &last_seen {
            _ if connected && clone.is_some() => ("online, cloned", "now".to_owned()),
            _ if connected => ("online", "now".to_owned()),
            Some(last_seen) => ("offline", local_time(last_seen.at_us)),
            None => ("offline", "never".to_owned()),
        };
        let via = last_seen.as_ref().map_or("", |seen| seen.transport.name());
        let last_seen = last_seen.unwrap_or_default();
        let row = [
            id.to_string(),
            status.to_owned(),
            seen,
            last_seen.address,
            via.to_owned(),
            last_seen.release,
            active_jobs.len().to_string(),
            highstate.to_owned(),
            convergence.and_then(|latest| latest.converged_us).map_or_else(|| "never".to_owned(), local_time),
            master.unwrap_or_default(),
        ];
        table.row(row.into_iter().take(shown));
    }
    print(&table.to_string());
    if has_drift {
        print(&format!("\n{drifted}"));
    }
    Ok(Exit::Success)
}
