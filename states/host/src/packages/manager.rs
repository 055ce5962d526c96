//! What Brine asks of a package manager, and the types of its answers.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_proto::{Map, map};

use super::lock::Lock;
use super::rpm_names::is_native;
use crate::content::Content;
use crate::error::Result;
use crate::handle::Host;
use crate::process::{Command, Output};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Family {
    #[default]
    Debian,
    RedHat,
}

#[derive(Default)]
pub struct Inventory {
    /// Each installed package and its versions, of which rpm allows several.
    pub installed: BTreeMap<String, Vec<String>>,
    /// Packages that are not fully installed, but have left files.
    pub remnants: BTreeMap<String, String>,
    /// Those of them that are not merely left-over configuration.
    pub broken: BTreeSet<String>,
    /// Those of the broken ones whose configuration has not begun.
    pub(super) unpacked: BTreeSet<String>,
    /// Names that installed packages answer to besides their own.
    pub provided: BTreeSet<String>,
    pub(super) family: Family,
    /// The native architecture, which may follow a name.
    pub(super) architecture: String,
    /// The held packages, if the database itself records holds.
    pub(super) held: BTreeSet<String>,
}

impl Inventory {
    pub fn versions(&self, name: &str) -> &[String] {
        self.installed.get(self.normalized(name)).map_or(&[], Vec::as_slice)
    }

    /// `name` without the native architecture.
    pub fn normalized<'a>(&self, name: &'a str) -> &'a str {
        let is_native = |suffix: &str| match self.family {
            Family::Debian => [&*self.architecture, "all"].contains(&suffix),
            Family::RedHat => is_native(suffix, &self.architecture),
        };
        name.rsplit_once(self.separator()).filter(|(_, suffix)| is_native(suffix)).map_or(name, |(bare, _)| bare)
    }

    /// What stands between a name and an architecture.
    pub fn separator(&self) -> char {
        if self.family == Family::Debian { ':' } else { '.' }
    }

    pub(super) fn has_other_version_than(&self, earlier: &Self, name: &str) -> bool {
        !self.versions(name).is_empty() && self.versions(name) != earlier.versions(name)
    }

    pub(super) fn changes_to(&self, new: &Self) -> Map {
        let all: BTreeSet<_> =
            [self, new].into_iter().flat_map(|side| side.installed.keys().chain(side.remnants.keys())).collect();
        let change = |name: &String| {
            let (old_version, new_version) = (self.versions(name).join(","), new.versions(name).join(","));
            let purged = self.remnants.get(name).filter(|_| !new.remnants.contains_key(name) && new_version.is_empty());
            let old_version = purged.cloned().unwrap_or(old_version);
            (old_version != new_version).then(|| (name.clone(), map! {"old" => old_version, "new" => new_version}))
        };
        all.into_iter().filter_map(change).collect()
    }
}

/// What the package manager would do if it were asked to install a name.
#[derive(Clone)]
pub enum Candidate {
    /// Install the package of that name, unless that version or a later one is there.
    Version(String),
    /// Install others: one that provides the name, one that succeeds the package, or the members of a group.
    Others,
    /// Nothing, since what is installed will do.
    Satisfied,
}

/// How the package manager is run. The `pkg` states document all but the last of these as an argument.
#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub fromrepo: Option<String>,
    pub enablerepo: Vec<String>,
    pub disablerepo: Vec<String>,
    pub disableexcludes: Option<String>,
    pub setopt: Vec<String>,
    pub skip_verify: bool,
    pub install_recommends: bool,
    pub force_conf_new: bool,
    pub cache_valid_time: Option<Duration>,
    pub env: Map,
    pub lock_timeout: Duration,
    /// apt: change nothing if a package would be removed, or would configure apt or dpkg for the packages after it.
    pub is_joint: bool,
}

impl Settings {
    pub(super) fn with_environment(&self, command: Command) -> Command {
        self.env.iter().fold(command, |command, (name, value)| command.env(name.to_string(), value.to_string()))
    }
}

/// For each package, the dependencies that an installation follows, each as the packages that would meet it.
pub type Dependencies = BTreeMap<String, Vec<Vec<String>>>;

/// A package with its version, as apt takes it and as plans show it.
pub(super) fn with_version((name, version): &(String, Option<String>)) -> String {
    version.as_ref().map_or_else(|| name.clone(), |version| format!("{name}={version}"))
}

#[derive(Clone)]
pub enum Operation {
    /// Names with an exact version or none, and package files.
    Install {
        packages: Vec<(String, Option<String>)>,
        files: Vec<Content>,
        reinstall: bool,
    },
    Remove {
        packages: Vec<String>,
        purge: bool,
    },
    /// Everything, if no package is named.
    Upgrade {
        packages: Vec<String>,
        may_remove: bool,
    },
    Hold(Vec<String>),
    Release(Vec<String>),
}

/// How new the package lists have to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// apt's lists are used as they are. dnf goes by its own expiry.
    Any,
    /// Like `Any`, but apt must have lists.
    Present,
    /// Fetched in this job.
    Current,
}

pub trait Manager: Sync {
    fn family(&self) -> Family;

    fn compare(&self, ours: &str, theirs: &str) -> Ordering;

    /// The files whose change makes an inventory stale.
    fn database(&self, host: &Host) -> Result<Vec<PathBuf>>;

    fn read_inventory(&self, host: &Host) -> Result<Inventory>;

    fn held(&self, host: &Host) -> Result<BTreeSet<String>>;

    /// Those of the bare `names` that the manager takes for a foreign architecture's package, with its full name.
    fn foreign_names(&self, _: &Host, _names: &[&str]) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    /// Disregards holds, and leaves out the names that no repository knows.
    ///
    /// Like the next two methods, it fetches nothing before the job's refresh. An error that a refresh may fix is a
    /// [`Lack`](crate::Lack).
    fn candidates(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Candidate>>;

    /// Every version that the repositories have of each package.
    fn versions(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Vec<String>>>;

    /// The direct dependencies of these packages. Only apt is asked.
    fn dependencies(&self, _: &Host, _names: &BTreeSet<String>, _: &Settings) -> Result<Dependencies> {
        Ok(Dependencies::new())
    }

    /// Each package that an upgrade would change, with its new version, which is empty if another replaces it.
    fn upgrades(&self, host: &Host, settings: &Settings, may_remove: bool) -> Result<BTreeMap<String, String>>;

    /// The name and the version of a package file.
    fn identify(&self, host: &Host, file: &Path) -> Result<(String, String)>;

    /// Whether the lists are known to be fresh enough without a refresh.
    fn has_lists(&self, host: &Host, freshness: Freshness, settings: &Settings) -> Result<bool>;

    /// Equal for all settings under which a refresh fetches the same repositories.
    fn refresh_scope(&self, settings: &Settings) -> Vec<String>;

    /// Without `forced`, the manager's own idea of freshness counts.
    fn refresh_command(&self, host: &Host, settings: &Settings, forced: bool) -> Result<Command>;

    /// Whether a line of a refresh's output says that it failed, whatever its exit status.
    fn reports_failed_refresh(&self, _line: &str) -> bool {
        false
    }

    /// Whether such a line says that a repository was left out, as the host's configuration allows.
    fn reports_skipped_repository(&self, line: &str) -> bool;

    /// `files` are those of an install.
    fn command(&self, host: &Host, settings: &Settings, operation: &Operation, files: &[&Path]) -> Result<Command>;

    /// What a transaction prints once it has decided what to do, and once it has downloaded that.
    fn milestones(&self) -> &'static [&'static str; 2];

    fn locks(&self) -> &'static [Lock];

    /// Whether a command ended, having done nothing, because another program holds a lock.
    fn was_locked_out(&self, output: &Output) -> bool;
}
