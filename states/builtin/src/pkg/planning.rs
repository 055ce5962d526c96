//! Planning that the package states have in common.

use brine_api::{Plan, Result};
use brine_host::packages::{Operation, Refresh, Settings, Transaction};
use brine_proto::{Map, map};

pub(super) const STALE_LISTS: &str = "The dry run did not refresh the package lists";

/// Turns an error that the pending `refresh` may fix, such as a release missing from the lists, into an empty answer.
pub(super) fn until_refreshed<T: Default>(answer: Result<T>, refresh: Option<&Refresh>) -> Result<T> {
    match answer {
        Err(error) if error.lack().is_some() && refresh.is_some() => Ok(T::default()),
        answer => answer,
    }
}

pub(super) fn plan_for<'a>(names: impl IntoIterator<Item = &'a str>, participle: &str) -> Plan {
    let names: Vec<_> = names.into_iter().collect();
    if names.is_empty() {
        Plan::nothing("No package was named")
    } else {
        Plan::new(format_args!("Package {}", names.join(", ")), participle)
    }
}

/// Adds a transaction, which reports what it really changed.
pub(super) fn transact(plan: &mut Plan, settings: &Settings, operation: Operation, predicted: Map) {
    plan.add_as(Transaction { settings: settings.clone(), operation }, predicted, Map::new());
}

/// Holds or releases `packages`, and reports it for those that `news` picks.
pub(super) fn set_holds(
    plan: &mut Plan,
    settings: &Settings,
    packages: Vec<String>,
    hold: bool,
    news: impl Fn(&str) -> bool,
) {
    let (old, new) = if hold { ("install", "hold") } else { ("hold", "install") };
    let changes =
        packages.iter().filter(|name| news(name)).map(|name| (name, map! {"old" => old, "new" => new})).collect();
    if !packages.is_empty() {
        let operation = if hold { Operation::Hold(packages) } else { Operation::Release(packages) };
        plan.add(Transaction { settings: settings.clone(), operation }, changes);
    }
}
