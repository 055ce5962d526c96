//! Which packages a state is about.

use brine_api::arguments::{Argument, Line, Word};
use brine_api::{Error, Result, arguments, fail};
use brine_proto::{Value, map};

/// A package, and perhaps a condition on its version.
#[derive(Clone)]
pub(super) struct Request {
    pub(super) name: String,
    pub(super) version: Option<String>,
}

impl Request {
    /// One of dnf's groups or modules.
    pub(super) fn is_group(&self) -> bool {
        self.name.starts_with('@')
    }
}

pub(super) fn refuse_groups(requests: &[Request]) -> Result<()> {
    match requests.iter().find(|request| request.is_group()) {
        Some(group) => fail!("{} is a group, which only `pkg.installed` takes, and without `hold`", group.name),
        None => Ok(()),
    }
}

/// `requests` under the names that the inventory has for them, which are in the same order.
pub(super) fn renamed(requests: Vec<Request>, names: Vec<String>) -> Vec<Request> {
    requests.into_iter().zip(names).map(|(request, name)| Request { name, ..request }).collect()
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
    pub(super) struct Selection {
        /// The package, unless `pkgs` is given.
        pub(super) name: Option<String>,
        /// Its version: exact, with `*`, or conditions such as `>=1.2, <2`.
        pub(super) version: Option<Line>,
        /// Several packages, handled in one transaction.
        pub(super) pkgs: Option<Vec<Request>>,
        /// Compare versions without their epoch. Absent: only where the wanted one has none.
        pub(super) ignore_epoch: Option<bool>,
    }
}

impl Selection {
    pub(super) fn requests(&self) -> Result<Vec<Request>> {
        if let Some(requests) = &self.pkgs {
            return Ok(requests.clone());
        }
        let only = map! {self.name.as_deref().unwrap_or_default() => self.version.as_deref()};
        Request::parse(&only.into())
            .map(|request| vec![request])
            .map_err(|complaint| Error::new(format!("`name` {complaint}")))
    }
}
