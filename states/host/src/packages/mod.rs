//! apt and dnf behind one interface.

mod apt;
mod dnf;
mod lock;
mod refresh;
pub mod version;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brine_proto::{Map, map};
use parking_lot::Mutex;

use crate::change::{Effect, HostChange};
use crate::content::{Content, scratch_copy};
use crate::error::{Error, Result};
use crate::fail;
use crate::handle::{Host, Writer};
use crate::process::{Command, Output};

pub use apt::stanzas;
pub use refresh::{Freshness, Outdate, Refresh};

/// How much of a failed run's output is shown.
const QUOTED_LINES: usize = 30;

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
    /// Names that installed packages answer to besides their own.
    pub provided: BTreeSet<String>,
    family: Family,
    /// The native architecture, which may follow a name.
    architecture: String,
    /// Only where the database itself records holds.
    held: BTreeSet<String>,
}

impl Inventory {
    pub fn versions(&self, name: &str) -> &[String] {
        self.installed.get(self.normalized(name)).map_or(&[], Vec::as_slice)
    }

    /// `name` without the native architecture.
    pub fn normalized<'a>(&self, name: &'a str) -> &'a str {
        let is_native = |suffix: &str| match self.family {
            Family::Debian => [&*self.architecture, "all"].contains(&suffix),
            Family::RedHat => dnf::is_native(suffix, &self.architecture),
        };
        name.rsplit_once(self.separator()).filter(|(_, suffix)| is_native(suffix)).map_or(name, |(bare, _)| bare)
    }

    /// What stands between a name and an architecture.
    pub fn separator(&self) -> char {
        if self.family == Family::Debian { ':' } else { '.' }
    }

    fn changes_to(&self, new: &Self) -> Map {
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

/// How the package manager is run. The `pkg` states document each of these as an argument.
#[derive(Clone, Default)]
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
    /// Like the next two, it fetches nothing before the job's refresh, and an error that a refresh may mend is a lack.
    fn candidates(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Candidate>>;

    /// Every version that the repositories have of each package.
    fn versions(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Vec<String>>>;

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

    fn locks(&self) -> &'static [lock::Lock];

    /// Whether a command ended, having done nothing, because another program holds a lock.
    fn was_locked_out(&self, output: &Output) -> bool;
}

/// What the job has learnt, so that it asks once.
#[derive(Default)]
struct Known {
    database: Option<Vec<PathBuf>>,
    inventory: Option<(Vec<[i64; 4]>, Arc<Inventory>)>,
    /// The refreshes since the repositories last changed, by their scope.
    refreshed: BTreeMap<Vec<String>, refresh::Refreshed>,
}

impl Host {
    pub fn package_manager(&self) -> Result<&'static dyn Manager> {
        match self.os_family().as_deref() {
            Some("Debian") => Ok(&apt::Apt),
            Some("RedHat") => Ok(&dnf::Dnf),
            _ if self.tool("apt-get").is_ok() => Ok(&apt::Apt),
            _ if self.tool("dnf").is_ok() || self.has_dnf5() => Ok(&dnf::Dnf),
            _ => {
                Err(dnf::unsupported_relative(self).unwrap_or_else(|| Error::new("this host has neither apt nor dnf")))
            }
        }
    }

    /// Read again only once the database has changed, which a command may have done too.
    pub fn packages(&self) -> Result<Arc<Inventory>> {
        let (manager, shared) = (self.package_manager()?, self.shared::<Mutex<Known>>());
        let mut known = shared.lock();
        if known.database.is_none() {
            known.database = Some(manager.database(self)?);
        }
        let files =
            known.database.iter().flatten().filter_map(|path| path.metadata().ok()).filter(|found| found.size() > 0);
        let stamp: Vec<_> =
            files.map(|found| [found.ino() as i64, found.size() as i64, found.mtime(), found.mtime_nsec()]).collect();
        match &known.inventory {
            Some((known, inventory)) if *known == stamp => Ok(inventory.clone()),
            _ => Ok(known.inventory.insert((stamp, Arc::new(manager.read_inventory(self)?))).1.clone()),
        }
    }

    /// The inventory's name for each of `names`. The manager is only asked about those that `is_doubtful` picks.
    pub fn package_names<'n>(
        &self,
        names: impl IntoIterator<Item = &'n str>,
        is_doubtful: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let inventory = self.packages()?;
        let names: Vec<_> = names.into_iter().map(|name| inventory.normalized(name)).collect();
        let is_known = |name: &str| inventory.installed.contains_key(name) || inventory.remnants.contains_key(name);
        let asked: Vec<_> = names.iter().copied().filter(|name| !is_known(name) && is_doubtful(name)).collect();
        let foreign = self.package_manager()?.foreign_names(self, &asked)?;
        Ok(names.into_iter().map(|name| foreign.get(name).map_or(name, String::as_str).to_owned()).collect())
    }

    /// [`Host::package_names`], for a caller to whom only what is on the host matters.
    pub fn local_package_names<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<String>> {
        let inventory = self.packages()?;
        self.package_names(names, |name| {
            let mut known = inventory.installed.keys().chain(inventory.remnants.keys());
            known.any(|known| known.strip_prefix(name).is_some_and(|rest| rest.starts_with(inventory.separator())))
        })
    }
}

/// The error for a run of the package manager that went wrong.
fn failure(label: &str, output: &Output) -> Error {
    let text = output.stdout_text();
    let lines: Vec<_> = text.lines().collect();
    let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
    let status = if output.succeeded() { String::new() } else { format!(" with exit status {}", output.retcode()) };
    Error::new(format!("`{label}` failed{status}:\n{last}"))
}

impl Writer<'_> {
    /// Returns the command as a person would write it, and its output.
    fn run_package_manager(&self, settings: &Settings, command: Command) -> Result<(String, Output)> {
        let manager = self.package_manager()?;
        lock::wait(self, manager.locks(), settings.lock_timeout)?;
        let command = settings
            .env
            .iter()
            .fold(command, |command, (name, value)| command.env(name.to_string(), value.to_string()));
        let is_telling =
            |word: &&OsString| !word.as_encoded_bytes().starts_with(b"-") && !word.to_string_lossy().contains("::");
        let words = command.args.iter().filter(is_telling).map(OsString::as_os_str);
        let label = Path::new(&command.program)
            .file_name()
            .into_iter()
            .chain(words)
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ");
        // Maintainer scripts expect the usual umask, and complain on either stream.
        let command = Command { umask: Some(0o022), merge_stderr: true, label: Some(label.clone()), ..command };
        let command = command.env("PATH", crate::program::search_path());
        let output = lock::retrying(self, manager, settings.lock_timeout, || command.run(self))?;
        if !output.succeeded() {
            self.check_running()?;
        }
        Ok((label, output))
    }
}

/// A transaction for which holds were lifted. If it fails, they are put back.
pub struct DespiteHolds(pub Transaction, pub Vec<String>);

impl HostChange for DespiteHolds {
    fn apply(&self, host: &Writer, changes: &mut Map) -> Result<()> {
        self.0.apply(host, changes).inspect_err(|_| {
            let hold = Transaction { settings: self.0.settings.clone(), operation: Operation::Hold(self.1.clone()) };
            if let Err(error) = if self.1.is_empty() { Ok(()) } else { hold.apply(host, changes) } {
                host.warn(&format!("cannot hold {} again: {error}", self.1.join(", ")));
            }
        })
    }
}

/// One run of the package manager. It reports every package that changed, dependencies included.
pub struct Transaction {
    pub settings: Settings,
    pub operation: Operation,
}

impl HostChange for Transaction {
    fn apply(&self, host: &Writer, changes: &mut Map) -> Result<()> {
        let manager = host.package_manager()?;
        lock::wait(host, manager.locks(), self.settings.lock_timeout)?;
        let before = host.packages()?;
        // Both managers know a file by its extension.
        let extension = if manager.family() == Family::Debian { ".deb" } else { ".rpm" };
        let files = if let Operation::Install { files, .. } = &self.operation { &files[..] } else { &[] };
        let copies = files.iter().map(|file| scratch_copy(host, file, None, extension)).collect::<Result<Vec<_>>>()?;
        let paths: Vec<&Path> = copies.iter().map(AsRef::as_ref).collect();
        let ran = host
            .run_package_manager(&self.settings, manager.command(host, &self.settings, &self.operation, &paths)?)
            .and_then(|(label, output)| if output.succeeded() { Ok(()) } else { Err(failure(&label, &output)) });
        host.shared::<Mutex<Known>>().lock().inventory = None;
        let after = match host.packages() {
            Ok(after) => after,
            Err(error) => return ran.and(Err(error)),
        };
        changes.merge(before.changes_to(&after));
        ran?;
        match &self.operation {
            Operation::Install { packages, reinstall, .. } => {
                for (name, version) in packages {
                    let found = after.versions(name);
                    if version
                        .as_ref()
                        .is_some_and(|version| !found.iter().any(|found| manager.compare(found, version).is_eq()))
                    {
                        fail!(
                            "the package manager succeeded, but did not install {name} {}",
                            version.as_deref().unwrap_or_default()
                        );
                    }
                    if *reinstall && !changes.contains_key(name) {
                        changes.insert(name, map! {"old" => found.join(","), "new" => found.join(",")});
                    }
                }
            }
            Operation::Remove { packages, .. }
                if let Some(name) = packages.iter().find(|name| !after.versions(name).is_empty()) =>
            {
                fail!("the package manager succeeded, but did not remove {name}");
            }
            _ => {}
        }
        Ok(())
    }

    fn effect(&self) -> Effect<'_> {
        if matches!(self.operation, Operation::Hold(_) | Operation::Release(_)) {
            Effect::None
        } else {
            Effect::Unknown
        }
    }
}
