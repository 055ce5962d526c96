//! What is watched for the drift of each package state.

use brine_api::watch::Watched;
use brine_host::{Host, system};
use brine_proto::Map;

const DATABASES: [&str; 6] = [
    "/var/lib/dpkg/status",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/rpm/Packages",
    "/var/lib/rpm/Packages.db",
    "/lib/apk/db/installed",
];

pub(super) fn watched(_: &Host, function: &str, _: &Map) -> Option<Watched> {
    let is_watched = ["installed", "latest", "removed", "purged", "held", "unheld"].contains(&function);
    let database = DATABASES.into_iter().find(|database| is_watched && system::exists(database))?;
    Some(Watched::sharing(&[database]))
}

/// A newer version in a repository is no drift, so a package that is to be the latest only has to be there.
pub(super) fn adapt_to_drift(function: &mut String, arguments: &mut Map) {
    if function == "latest" {
        "installed".clone_into(function);
    }
    if function == "installed" {
        arguments
            .entries_mut()
            .retain(|name, value| (name.as_str(), value.as_str()) != (Some("version"), Some("latest")));
        arguments.insert("refresh", false);
    }
}
