//! apt and dnf behind one interface.

mod apt;
mod dnf;
mod lock;
pub(crate) mod version;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use apt::stanzas;
use brine_proto::{Map, map};
use parking_lot::Mutex;

use super::content::{Content, scratch_copy};
use super::{Host, Writer};
use crate::process::Command;
use crate::typed::{Change, Effect, Report, Word, arguments};
use crate::{Result, fail};

/// How much of a failed run's output is shown.
const QUOTED_LINES: usize = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Debian,
    RedHat,
}

#[derive(Default)]
pub(crate) struct Inventory {
    /// Each installed package and its versions, of which rpm allows several.
    pub installed: BTreeMap<String, Vec<String>>,
    /// Packages that are not fully installed, but have left files.
    pub remnants: BTreeMap<String, String>,
    /// Those of them that are not merely left-over configuration.
    pub broken: BTreeSet<String>,
    /// Names that installed packages answer to besides their own.
    pub provided: BTreeSet<String>,
    /// The native architecture, which may follow a name.
    architecture: String,
    /// Only where the database itself records holds.
    held: BTreeSet<String>,
}

impl Inventory {
    pub(crate) fn versions(&self, name: &str) -> &[String] {
        self.installed.get(self.normalized(name)).map_or(&[], Vec::as_slice)
    }

    /// `name` without the native architecture.
    pub(crate) fn normalized<'a>(&self, name: &'a str) -> &'a str {
        let bare = [&*self.architecture, "noarch"]
            .into_iter()
            .find_map(|suffix| name.strip_suffix(suffix)?.strip_suffix([':', '.']));
        bare.unwrap_or(name)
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

/// What the repositories offer under one name.
#[derive(Default)]
pub(crate) struct Offer {
    /// What an install without a version gives. Absent for a name that other packages provide.
    pub candidate: Option<String>,
    pub versions: Vec<String>,
}

arguments! {
    #[derive(Clone)]
    pub(crate) struct Settings {
        /// apt: the release to prefer. dnf: the only repositories to use.
        fromrepo: Option<Word>,
        /// dnf: repositories to turn on.
        enablerepo: Vec<Word>,
        /// dnf: repositories to turn off.
        disablerepo: Vec<Word>,
        /// dnf: the excludes to ignore.
        disableexcludes: Option<Word>,
        /// dnf: settings, as `name=value`.
        setopt: Vec<Word>,
        /// Accept packages that are not signed.
        skip_verify: bool,
        /// Install recommended packages too.
        install_recommends: bool = true,
        /// apt: replace a changed configuration file with the package's.
        force_conf_new: bool,
        /// apt: do not refresh lists that are younger than this.
        cache_valid_time: Option<Duration>,
        /// Environment variables for the package manager.
        env: Map,
        /// How long to wait for another program's lock.
        lock_timeout: Duration = 600,
    }
}

#[derive(Clone)]
pub(crate) enum Operation {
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

pub(crate) trait Manager: Sync {
    fn family(&self) -> Family;

    fn compare(&self, ours: &str, theirs: &str) -> Ordering;

    /// The files whose change makes an inventory stale.
    fn database(&self, host: &Host) -> Result<Vec<PathBuf>>;

    fn read_inventory(&self, host: &Host) -> Result<Inventory>;

    fn held(&self, host: &Host) -> Result<BTreeSet<String>>;

    /// Leaves out the names that no repository knows. It fetches nothing before the job's refresh.
    fn offers(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Offer>>;

    /// Each package that an upgrade would change, with its new version.
    fn upgrades(&self, host: &Host, settings: &Settings, may_remove: bool) -> Result<BTreeMap<String, String>>;

    /// The name and the version of a package file.
    fn identify(&self, host: &Host, file: &Path) -> Result<(String, String)>;

    /// `None` if there is nothing to do. Without `forced`, the manager's own idea of freshness counts.
    fn refresh_command(&self, host: &Host, settings: &Settings, forced: bool) -> Result<Option<Command>>;

    /// `files` are those of an install.
    fn command(&self, host: &Host, settings: &Settings, operation: &Operation, files: &[&Path]) -> Result<Command>;

    fn locks(&self) -> &'static [lock::Lock];
}

/// What the job has learnt, so that it asks once.
#[derive(Default)]
struct Known {
    database: Option<Vec<PathBuf>>,
    inventory: Option<(Vec<[i64; 4]>, Arc<Inventory>)>,
    /// Whether the lists were fetched since the repositories last changed, and whether by force.
    refreshed: Option<bool>,
}

impl Host<'_> {
    pub(crate) fn package_manager(&self) -> Result<&'static dyn Manager> {
        match self.context.grains().get("os_family").and_then(|family| family.as_str()) {
            Some("Debian") => Ok(&apt::Apt),
            Some("RedHat") => Ok(&dnf::Dnf),
            _ if self.tool("apt-get").is_ok() => Ok(&apt::Apt),
            _ if self.tool("dnf").is_ok() => Ok(&dnf::Dnf),
            _ => fail!("this host has neither apt nor dnf"),
        }
    }

    /// Read again only once the database has changed, which a command may have done too.
    pub(crate) fn packages(&self) -> Result<Arc<Inventory>> {
        let (manager, shared) = (self.package_manager()?, self.context.shared::<Mutex<Known>>());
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

    fn refreshed(&self) -> Option<bool> {
        self.context.shared::<Mutex<Known>>().lock().refreshed
    }

    /// The refresh that is still owed, given a state's `refresh` argument.
    pub(crate) fn owed_refresh(&self, refresh: Option<bool>, settings: &Settings) -> Result<Option<Refresh>> {
        let forced = refresh != Some(false);
        let needless = !forced && self.package_manager()?.family() == Family::Debian;
        let owed = !needless && self.refreshed().is_none_or(|was_forced| forced && !was_forced);
        Ok(owed.then(|| Refresh { settings: settings.clone(), forced, required: refresh == Some(true) }))
    }
}

impl Writer<'_> {
    fn run_package_manager(&self, settings: &Settings, command: Command) -> Result<()> {
        lock::wait(self, self.package_manager()?.locks(), settings.lock_timeout)?;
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
        let output = command.env("PATH", super::program::search_path()).run(self.context)?;
        if output.succeeded() {
            return Ok(());
        }
        self.context.check_running()?;
        let text = output.stdout_text();
        let lines: Vec<_> = text.lines().collect();
        let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
        fail!("`{label}` failed with exit status {}:\n{last}", output.retcode())
    }
}

pub(crate) struct Refresh {
    pub settings: Settings,
    pub forced: bool,
    /// Whether a failure fails the state. Otherwise one dead mirror would stop installs from all the others.
    pub required: bool,
}

impl Change for Refresh {
    fn apply(&self, host: &Writer, _: &mut Report) -> Result<()> {
        if let Some(command) = host.package_manager()?.refresh_command(host, &self.settings, self.forced)? {
            lock::wait(host, host.package_manager()?.locks(), self.settings.lock_timeout)?;
            match host.run_package_manager(&self.settings, command) {
                Err(error) if !self.required => host.context.warn(&format!("the package lists may be stale: {error}")),
                refreshed => refreshed?,
            }
        }
        host.context.shared::<Mutex<Known>>().lock().refreshed = Some(self.forced);
        Ok(())
    }
}

/// Notes that the repositories have changed, so that the next install refreshes the lists.
pub(crate) struct Outdate;

impl Change for Outdate {
    fn apply(&self, host: &Writer, _: &mut Report) -> Result<()> {
        host.context.shared::<Mutex<Known>>().lock().refreshed = None;
        Ok(())
    }
}

/// A transaction for which holds were lifted. If it fails, they are put back.
pub(crate) struct DespiteHolds(pub Transaction, pub Vec<String>);

impl Change for DespiteHolds {
    fn apply(&self, host: &Writer, report: &mut Report) -> Result<()> {
        self.0.apply(host, report).inspect_err(|_| {
            let hold = Transaction { settings: self.0.settings.clone(), operation: Operation::Hold(self.1.clone()) };
            if let Err(error) = if self.1.is_empty() { Ok(()) } else { hold.apply(host, report) } {
                host.context.warn(&format!("cannot hold {} again: {error}", self.1.join(", ")));
            }
        })
    }
}

/// One run of the package manager. It reports every package that changed, dependencies included.
pub(crate) struct Transaction {
    pub settings: Settings,
    pub operation: Operation,
}

impl Change for Transaction {
    fn apply(&self, host: &Writer, report: &mut Report) -> Result<()> {
        let manager = host.package_manager()?;
        lock::wait(host, manager.locks(), self.settings.lock_timeout)?;
        let before = host.packages()?;
        // Both managers know a file by its extension.
        let extension = if manager.family() == Family::Debian { ".deb" } else { ".rpm" };
        let files = if let Operation::Install { files, .. } = &self.operation { &files[..] } else { &[] };
        let copies =
            files.iter().map(|file| scratch_copy(host.context, file, None, extension)).collect::<Result<Vec<_>>>()?;
        let paths: Vec<&Path> = copies.iter().map(AsRef::as_ref).collect();
        let ran =
            host.run_package_manager(&self.settings, manager.command(host, &self.settings, &self.operation, &paths)?);
        host.context.shared::<Mutex<Known>>().lock().inventory = None;
        let after = match host.packages() {
            Ok(after) => after,
            Err(error) => return ran.and(Err(error)),
        };
        report.changes.merge(before.changes_to(&after));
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
                    if *reinstall && !report.changes.contains_key(name) {
                        report.changes.insert(name, map! {"old" => found.join(","), "new" => found.join(",")});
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
