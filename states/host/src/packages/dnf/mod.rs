//! dnf 4 and dnf 5.

mod preview;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::lock::{self, Lock};
use super::manager::{Candidate, Family, Freshness, Inventory, Manager, Operation, Settings};
use super::{rpm_names, version};
use crate::error::{Error, Lack, Result};
use crate::handle::Host;
use crate::process::{Command, Output};
use crate::program::which;
use crate::{fail, system};
use preview::Preview;

/// A query format that both rpm and dnf understand.
const FORMAT: &str = "%{name} %{arch} %{epoch}:%{version}-%{release}\n";
const VERSION_LOCKS: [&str; 2] = ["/etc/dnf/plugins/versionlock.list", "/etc/dnf/versionlock.toml"];
/// dnf 5 waits for this one without a limit, even to answer a question.
const DNF5_LOCK: Lock = Lock::Record("/var/lib/dnf/system-repo.lock");
/// Without this option, `install` leaves an installed package at its version.
const NEWEST: &str = "--setopt=best=True";

pub(super) struct Dnf;

/// A line in [`FORMAT`]. A foreign architecture becomes part of the name, and an epoch of 0 is left out.
fn parse(line: &str, native: &str) -> Option<(String, String)> {
    let [name, architecture, version] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let is_binary = !["(none)", "src", "nosrc"].contains(&architecture);
    is_binary
        .then(|| (rpm_names::qualified(name, architecture, native), rpm_names::without_zero_epoch(version).to_owned()))
}

/// The name of the program behind `dnf`, which is often a link.
fn real_program() -> Option<String> {
    let path = system::canonicalize(which("dnf").or_else(|| which("dnf5"))?).ok()?;
    Some(path.file_name()?.to_string_lossy().into_owned())
}

impl Host {
    pub fn has_dnf5(&self) -> bool {
        real_program().is_some_and(|name| name == "dnf5")
    }

    /// The installed packages that provide `name` or make it obsolete.
    pub fn rpm_providers(&self, name: &str) -> Result<BTreeSet<String>> {
        let format = "[%{providename} %{=name}\n][%{obsoletename} %{=name}\n]";
        let listing = self.query(self.tool("rpm")?.with(["--query", "--all", "--queryformat", format]))?;
        Ok(listing.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).map(str::to_owned).collect())
    }
}

impl Settings {
    /// The settings under which dnf accepts any installed version.
    pub fn without_best(&self) -> Self {
        let mut settings = self.clone();
        settings.setopt.push("best=False".to_owned());
        settings
    }
}

/// The error for a host that has one of dnf's relatives in its place.
pub(super) fn unsupported_relative(host: &Host) -> Option<Error> {
    let real = real_program();
    let is_used = |name: &&str| real.as_ref().map_or_else(|| host.tool(name).is_ok(), |real| real == name);
    let name = ["tdnf", "microdnf", "yum"].into_iter().find(is_used)?;
    Some(Error::new(format!("this host's package manager is {name}, which Brine does not support\nhint: install dnf")))
}

fn dnf(host: &Host, settings: &Settings, first: &str) -> Result<Command> {
    if let Some(error) = unsupported_relative(host) {
        return Err(error);
    }
    let tool = host.tool("dnf").or_else(|error| host.tool("dnf5").map_err(|_| error))?;
    let excludes = settings.disableexcludes.iter().map(|which| match &**which {
        _ if !host.has_dnf5() => format!("--disableexcludes={which}"),
        "all" => "--setopt=disable_excludes=*".to_owned(),
        _ => format!("--setopt=disable_excludes={which}"),
    });
    // The host's own settings could hide or colour the output that is read.
    let plain = ["--setopt=exit_on_lock=True", "--setopt=debuglevel=2", "--setopt=color=never"];
    Ok(tool.with([first]).args(plain).args(repository_options(settings)).args(excludes))
}

fn repository_options(settings: &Settings) -> Vec<String> {
    let only = settings.fromrepo.iter().flat_map(|only| ["--disablerepo=*".to_owned(), format!("--enablerepo={only}")]);
    let options =
        [("disablerepo", &settings.disablerepo), ("enablerepo", &settings.enablerepo), ("setopt", &settings.setopt)];
    let options =
        options.into_iter().flat_map(|(option, values)| values.iter().map(move |value| format!("--{option}={value}")));
    only.chain(options).collect()
}

/// Runs dnf so that it changes nothing. Before the job's refresh only its cache is asked, which may not be there yet.
fn ask(host: &Host, settings: &Settings, question: &[&str]) -> Result<Output> {
    let command = dnf(host, settings, "--assumeno")?
        .arg_if(host.refreshed(settings).is_none(), "--cacheonly")
        .arg_if(!settings.install_recommends, "--setopt=install_weak_deps=False");
    let command =
        settings.env.iter().fold(command, |command, (name, value)| command.env(name.to_string(), value.to_string()));
    let command = command.env("LC_ALL", "C.UTF-8").env("LANGUAGE", "C").args(question);
    lock::wait(host, &[DNF5_LOCK], settings.lock_timeout)?;
    lock::retrying(host, &Dnf, settings.lock_timeout, || host.probe(command.clone()))
}

fn refusal(question: &[&str], answer: &Output) -> Error {
    let words: Vec<_> = question.iter().copied().filter(|word| !word.starts_with('-')).collect();
    Error::lacking(Lack::Other, format!("dnf cannot {}: {}", words.join(" "), answer.stderr_text().trim()))
}

/// What `question`, an install or an upgrade, would do. If an argument is unmatched, only that is known.
fn preview(host: &Host, settings: &Settings, question: &[&str]) -> Result<Preview> {
    let answer = ask(host, settings, question)?;
    let table = answer.stdout_text();
    let preview = Preview::parse(&table, &answer.stderr_text(), &host.packages()?.architecture);
    // Declining a transaction counts as a failure.
    let is_answered = answer.succeeded() || table.contains("Transaction Summary") || !preview.unmatched.is_empty();
    if is_answered { Ok(preview) } else { Err(refusal(question, &answer)) }
}

/// What one install of all of `names`, which are no groups, would do about each.
fn resolve(host: &Host, settings: &Settings, options: &[&str], names: &[&str]) -> Result<BTreeMap<String, Candidate>> {
    if names.is_empty() {
        return Ok(BTreeMap::new());
    }
    let inventory = host.packages()?;
    let is_installed = |name: &str| !inventory.versions(name).is_empty();
    let newest = if names.iter().any(|name| is_installed(name)) { &[NEWEST][..] } else { &[] };
    let preview = preview(host, settings, &[options, newest, &["install"], names].concat())?;
    let matched: Vec<_> = names.iter().copied().filter(|name| !preview.unmatched.contains(*name)).collect();
    if matched.len() < names.len() {
        return resolve(host, settings, options, &matched);
    }
    if !preview.unmatched.is_empty() {
        fail!("dnf finds nothing for {}", Vec::from_iter(preview.unmatched).join(", "));
    }
    let mut candidates = BTreeMap::new();
    for name in matched {
        let candidate = match preview.incoming.get(name) {
            Some(version) => Some(Candidate::Version(version.clone())),
            None if preview.obsoleted.contains(name) => Some(Candidate::Others),
            None if preview.incoming.is_empty() || is_installed(name) => Some(Candidate::Satisfied),
            None if names.len() == 1 => Some(Candidate::Others),
            // The table does not say which name a package is installed for, so each is asked alone.
            None => resolve(host, settings, options, &[name])?.remove(name),
        };
        candidates.extend(candidate.map(|candidate| (name.to_owned(), candidate)));
    }
    Ok(candidates)
}

impl Manager for Dnf {
    fn family(&self) -> Family {
        Family::RedHat
    }

    fn compare(&self, ours: &str, theirs: &str) -> Ordering {
        version::compare_rpm(ours, theirs)
    }

    fn database(&self, host: &Host) -> Result<Vec<PathBuf>> {
        let folder = host.query(host.tool("rpm")?.with(["--eval", "%{_dbpath}"]))?;
        Ok(["rpmdb.sqlite", "rpmdb.sqlite-wal", "Packages", "Packages.db"]
            .map(|name| Path::new(folder.trim()).join(name))
            .into())
    }

    fn read_inventory(&self, host: &Host) -> Result<Inventory> {
        let rpm = host.tool("rpm")?;
        let listing =
            host.query(rpm.with(["--query", "--all", "--queryformat", &format!("{FORMAT}[ %{{providename}}\n]")]))?;
        // The kernel's architecture may be wider than that of the packages.
        let architecture = match listing.lines().find_map(|line| line.strip_prefix("rpm ")?.split(' ').next()) {
            Some(own) => own.to_owned(),
            None => host.query(rpm.with(["--eval", "%{_arch}"]))?.trim().to_owned(),
        };
        let mut inventory = Inventory { architecture, family: Family::RedHat, ..Inventory::default() };
        for line in listing.lines() {
            if let Some(provided) = line.strip_prefix(' ') {
                inventory.provided.insert(provided.to_owned());
            } else if let Some((name, version)) = parse(line, &inventory.architecture) {
                inventory.installed.entry(name).or_default().push(version);
            }
        }
        inventory
            .installed
            .values_mut()
            .for_each(|versions| versions.sort_by(|ours, theirs| self.compare(ours, theirs)));
        Ok(inventory)
    }

    fn held(&self, host: &Host) -> Result<BTreeSet<String>> {
        let mut held = BTreeSet::new();
        for line in host
            .read_system_file(VERSION_LOCKS[0])?
            .unwrap_or_default()
            .lines()
            .filter(|line| !line.starts_with(['#', '!']))
        {
            held.extend(line.rsplitn(3, '-').nth(2).map(str::to_owned));
        }
        let locks: toml::Table = toml::from_str(&host.read_system_file(VERSION_LOCKS[1])?.unwrap_or_default())
            .map_err(|cause| Error::cannot("read", VERSION_LOCKS[1], cause))?;
        let items = |list: Option<&toml::Value>| list.and_then(toml::Value::as_array).cloned().unwrap_or_default();
        for lock in items(locks.get("packages")) {
            // `versionlock exclude` rules one version out, and holds nothing.
            let excludes =
                |condition: &toml::Value| condition.get("comparator").and_then(toml::Value::as_str) == Some("!=");
            if !items(lock.get("conditions")).iter().all(excludes) {
                held.extend(lock.get("name").and_then(toml::Value::as_str).map(str::to_owned));
            }
        }
        Ok(held)
    }

    fn candidates(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Candidate>> {
        let (inventory, held) = (host.packages()?, self.held(host)?);
        let (groups, packages): (Vec<&str>, Vec<&str>) = names.iter().partition(|name| name.starts_with('@'));
        let (locked, free): (Vec<&str>, Vec<&str>) =
            packages.iter().partition(|name| held.contains(**name) && !inventory.versions(name).is_empty());
        let unlock = if host.has_dnf5() { "--setopt=disable_excludes=*" } else { "--disableplugin=versionlock" };
        let mut candidates = resolve(host, settings, &[], &free)?;
        candidates.extend(resolve(host, settings, &[unlock], &locked)?);
        for group in groups {
            let preview = preview(host, settings, &["install", group])?;
            if preview.unmatched.is_empty() || !preview.incoming.is_empty() {
                let candidate = if preview.completes_group { Candidate::Others } else { Candidate::Satisfied };
                candidates.insert(group.to_owned(), candidate);
            }
        }
        Ok(candidates)
    }

    fn versions(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Vec<String>>> {
        let mut versions: BTreeMap<String, Vec<String>> = BTreeMap::new();
        if names.is_empty() {
            return Ok(versions);
        }
        let answer = ask(host, settings, &[&["-q", "repoquery", "--queryformat", FORMAT], names].concat())?;
        if !answer.succeeded() {
            return Err(refusal(&[&["look up"], names].concat(), &answer));
        }
        let native = &host.packages()?.architecture;
        for (name, version) in answer.stdout_text().lines().filter_map(|line| parse(line, native)) {
            versions.entry(name).or_default().push(version);
        }
        Ok(versions)
    }

    fn upgrades(&self, host: &Host, settings: &Settings, _: bool) -> Result<BTreeMap<String, String>> {
        let Preview { mut incoming, obsoleted, .. } = preview(host, settings, &["upgrade"])?;
        incoming.extend(obsoleted.into_iter().map(|name| (name, String::new())));
        Ok(incoming)
    }

    fn identify(&self, host: &Host, file: &Path) -> Result<(String, String)> {
        let shown = host.query(
            host.tool("rpm")?.with(["--query", "--nomanifest", "--queryformat", FORMAT, "--package"]).arg(file),
        )?;
        match parse(shown.trim(), &host.packages()?.architecture) {
            Some(identity) => Ok(identity),
            None => fail!("{} is not a binary package", file.display()),
        }
    }

    /// Only dnf knows when its lists expire.
    fn has_lists(&self, _: &Host, _: Freshness, _: &Settings) -> Result<bool> {
        Ok(false)
    }

    fn refresh_scope(&self, settings: &Settings) -> Vec<String> {
        repository_options(settings)
    }

    fn refresh_command(&self, host: &Host, settings: &Settings, forced: bool) -> Result<Command> {
        // Some distributions skip every unreachable repository. This turns that off, unless a repository's own section
        // asks for it.
        let command = dnf(host, settings, "--setopt=skip_if_unavailable=False")?;
        Ok(command.arg("-y").arg_if(forced, "--refresh").arg("makecache"))
    }

    fn reports_skipped_repository(&self, line: &str) -> bool {
        ["Ignoring repositories:", ">>> Usable URL not found", ">>> Librepo error", ">>> Cannot download"]
            .iter()
            .any(|start| line.starts_with(start))
    }

    fn command(&self, host: &Host, settings: &Settings, operation: &Operation, files: &[&Path]) -> Result<Command> {
        let dnf = dnf(host, settings, "-y")?
            .arg_if(settings.skip_verify, "--nogpgcheck")
            .arg_if(!settings.install_recommends, "--setopt=install_weak_deps=False");
        Ok(match operation {
            Operation::Install { packages, reinstall, .. } => {
                let word = |(name, version): &(String, Option<String>)| {
                    version.as_ref().map_or_else(|| name.clone(), |version| rpm_names::with_version(name, version))
                };
                let inventory = host.packages()?;
                let upgrades =
                    packages.iter().any(|(name, version)| version.is_none() && !inventory.versions(name).is_empty());
                dnf.arg_if(upgrades, NEWEST)
                    .arg(if *reinstall { "reinstall" } else { "install" })
                    .args(packages.iter().map(word))
                    .args(files)
            }
            Operation::Remove { packages, .. } => dnf.arg("remove").args(packages),
            Operation::Upgrade { packages, .. } => dnf.arg("upgrade").args(packages),
            Operation::Hold(packages) => dnf.args(["versionlock", "add"]).args(packages),
            Operation::Release(packages) => dnf.args(["versionlock", "delete"]).args(packages),
        })
    }

    fn milestones(&self) -> &'static [&'static str; 2] {
        &["\nTransaction Summary", "\nRunning transaction"]
    }

    fn locks(&self) -> &'static [Lock] {
        &[
            Lock::PidFile("/var/lib/dnf/rpmdb_lock.pid"),
            Lock::PidFile("/var/cache/dnf/metadata_lock.pid"),
            Lock::PidFile("/var/cache/dnf/download_lock.pid"),
            Lock::Record("/var/lib/rpm/.rpm.lock"),
            Lock::Record("/run/dnf/rpmtransaction.lock"),
            DNF5_LOCK,
        ]
    }

    fn was_locked_out(&self, output: &Output) -> bool {
        output.retcode() == 200
    }
}
