//! Packages, through apt or dnf.

mod database;
mod debconf;
mod functions;
mod install;
pub(crate) mod options;
mod others;
mod planning;
mod selection;
mod watched;

use brine_api::state::Documented;
use brine_api::{Declared, Subject, Traits};

pub(crate) use install::{Installed, Latest};
pub(crate) use others::{Held, Purged, Removed, Unheld, UpToDate};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[STATES, debconf::STATES],
    functions: &[functions::FUNCTIONS, database::FUNCTIONS],
    traits: &[(
        "pkg",
        Traits {
            installs_software: true,
            installs_by_name,
            may_download: installs_by_name,
            changes_are_keyed_by_name: true,
            watched: watched::watched,
            adapt_to_drift: watched::adapt_to_drift,
            ..USES_PACKAGE_MANAGER
        },
    )],
};

fn installs_by_name(function: &str, arguments: &brine_proto::Map) -> bool {
    matches!(function, "installed" | "latest") && !arguments.contains_key("sources")
}

pub(crate) const USES_PACKAGE_MANAGER: Traits = Traits {
    works_on: brine_host::Host::has_apt_or_dnf,
    resources: |_| vec![brine_api::Resource::PackageManager],
    ..Traits::NONE
};

const STATES: &[&dyn Documented] = &[
    &Declared::<Installed>::new("pkg.installed", "name: web, pkgs: [nginx, curl: '>=7.88']")
        .by_position("version refresh fromrepo skip_verify skip_suggestions pkgs"),
    &Declared::<Latest>::new("pkg.latest", "name: openssl")
        .by_position("refresh fromrepo skip_verify pkgs watch_flags"),
    &Declared::<Removed>::new("pkg.removed", "name: telnetd").by_position("version pkgs normalize ignore_epoch"),
    &Declared::<Purged>::new("pkg.purged", "name: exim4").by_position("version pkgs normalize ignore_epoch"),
    &Declared::<UpToDate>::new("pkg.uptodate", "name: upgrades, refresh: True").by_position("refresh pkgs"),
    &Declared::<Held>::new("pkg.held", "name: postgresql-15").by_position("version pkgs replace"),
    &Declared::<Unheld>::new("pkg.unheld", "name: postgresql-15").by_position("version pkgs all"),
];
