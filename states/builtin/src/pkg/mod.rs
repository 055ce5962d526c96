//! Packages, through apt or dnf.

mod debconf;
mod functions;
mod install;
pub(crate) mod options;
mod others;

use brine_api::arguments::{Argument, Line, Word};
use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, Result, Subject, Traits, arguments, fail};
use brine_host::packages::{Operation, Refresh, Settings, Transaction};
use brine_proto::{Map, Value, map};

pub(crate) use install::{Installed, Latest};
pub(crate) use others::{Held, Purged, Removed, Unheld, UpToDate};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[STATES, debconf::STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[("pkg", Traits { installs_software: true, ..Traits::NONE })],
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

const STALE_LISTS: &str = "The dry run did not refresh the package lists";

/// A package, and perhaps a condition on its version.
#[derive(Clone)]
struct Request {
    name: String,
    version: Option<String>,
}

impl Request {
    /// One of dnf's groups or modules.
    fn is_group(&self) -> bool {
        self.name.starts_with('@')
    }
}

fn refuse_groups(requests: &[Request]) -> Result<()> {
    match requests.iter().find(|request| request.is_group()) {
        Some(group) => fail!("{} is a group, which only `pkg.installed` takes, and without `hold`", group.name),
        None => Ok(()),
    }
}

/// `requests` under the names that the inventory has for them, which are in the same order.
fn renamed(requests: Vec<Request>, names: Vec<String>) -> Vec<Request> {
    requests.into_iter().zip(names).map(|(request, name)| Request { name, ..request }).collect()
}

/// Takes an empty answer for a lack that the owed `refresh` may mend, such as lists without the release in `fromrepo`.
fn until_refreshed<T: Default>(answer: Result<T>, refresh: Option<&Refresh>) -> Result<T> {
    match answer {
        Err(error) if error.lack().is_some() && refresh.is_some() => Ok(T::default()),
        answer => answer,
    }
}

impl Argument for Request {
    fn kind() -> String {
        "name, or `name: version`".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let (name, version) = match value.as_map().map(|map| map.iter().collect::<Vec<_>>()).as_deref() {
            Some([(name, version)]) => (*name, *version),
            Some(_) => return Err("must list one package in each item".into()),
            None => (value, &Value::Null),
        };
        let name = match name.as_str().filter(|name| name.len() > 1 && name.starts_with('@')) {
            Some(group) if !version.is_null() => return Err(format!("cannot give a version for the group {group}")),
            Some(_) => Line::parse(name)?.to_string(),
            None => Word::parse(name)?.to_string(),
        };
        // To a package manager, these would be patterns or files.
        let is_package = !name.contains(['=', '/', '<', '>']) && name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if name.contains(['*', '?', '[']) || !(is_package || name.starts_with('@')) {
            return Err(format!("must name a package, not {name:?}"));
        }
        let version = Some(version).filter(|version| !version.is_null()).map(Line::parse).transpose()?;
        Ok(Self { name, version: version.map(|version| version.to_string()).filter(|version| !version.is_empty()) })
    }
}

arguments! {
    struct Selection {
        /// The package, unless `pkgs` is given.
        name: Option<String>,
        /// Its version: exact, with `*`, or conditions such as `>=1.2, <2`.
        version: Option<Line>,
        /// Several packages, handled in one transaction.
        pkgs: Option<Vec<Request>>,
        /// Compare versions without their epoch. Absent: only where the wanted one has none.
        ignore_epoch: Option<bool>,
    }
}

impl Selection {
    fn requests(&self) -> Result<Vec<Request>> {
        if let Some(requests) = &self.pkgs {
            return Ok(requests.clone());
        }
        let only = map! {self.name.as_deref().unwrap_or_default() => self.version.as_deref()};
        Request::parse(&only.into())
            .map(|request| vec![request])
            .map_err(|complaint| Error::new(format!("`name` {complaint}")))
    }
}

fn plan_for<'a>(names: impl IntoIterator<Item = &'a str>, participle: &str) -> Plan {
    let names: Vec<_> = names.into_iter().collect();
    if names.is_empty() {
        Plan::nothing("No package was named")
    } else {
        Plan::new(format_args!("Package {}", names.join(", ")), participle)
    }
}

/// Adds a transaction, which reports what it really changed.
fn transact(plan: &mut Plan, settings: &Settings, operation: Operation, predicted: Map) {
    plan.add_as(Transaction { settings: settings.clone(), operation }, predicted, Map::new());
}

/// Holds or releases `packages`. `news` are those of which to report it.
fn set_holds(plan: &mut Plan, settings: &Settings, packages: Vec<String>, hold: bool, news: impl Fn(&str) -> bool) {
    let (old, new) = if hold { ("install", "hold") } else { ("hold", "install") };
    let changes =
        packages.iter().filter(|name| news(name)).map(|name| (name, map! {"old" => old, "new" => new})).collect();
    if !packages.is_empty() {
        let operation = if hold { Operation::Hold(packages) } else { Operation::Release(packages) };
        plan.add(Transaction { settings: settings.clone(), operation }, changes);
    }
}
