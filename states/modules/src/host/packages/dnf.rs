use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::lock::Lock;
use super::{Family, Inventory, Manager, Offer, Operation, Settings, version};
use crate::host::Host;
use crate::process::Command;
use crate::{Result, fail};

/// Both rpm and dnf understand it.
const FORMAT: &str = "%{name} %{arch} %{epoch}:%{version}-%{release}\n";
const VERSION_LOCKS: [&str; 2] = ["/etc/dnf/plugins/versionlock.list", "/etc/dnf/versionlock.toml"];

pub(super) struct Dnf;

/// A line in [`FORMAT`]. A foreign architecture becomes part of the name, and an epoch of 0 is left out.
fn parse(line: &str, native: &str) -> Option<(String, String)> {
    let [name, architecture, version] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let version = version.strip_prefix("0:").or(version.strip_prefix("(none):")).unwrap_or(version).to_owned();
    match architecture {
        "(none)" | "src" => None,
        _ if architecture == native || architecture == "noarch" => Some((name.to_owned(), version)),
        _ => Some((format!("{name}.{architecture}"), version)),
    }
}

fn dnf(host: &Host, settings: &Settings) -> Result<Command> {
    let only = settings.fromrepo.iter().flat_map(|only| ["--disablerepo=*".to_owned(), format!("--enablerepo={only}")]);
    let options =
        [("disablerepo", &settings.disablerepo), ("enablerepo", &settings.enablerepo), ("setopt", &settings.setopt)];
    let options =
        options.into_iter().flat_map(|(option, values)| values.iter().map(move |value| format!("--{option}={value}")));
    let excludes = settings.disableexcludes.iter().map(|which| format!("--disableexcludes={which}"));
    Ok(host.tool("dnf")?.with(["-y", "--setopt=exit_on_lock=True"]).args(only).args(options).args(excludes))
}

/// Before the job's refresh only dnf's cache is asked, which may not be there yet.
fn query(host: &Host, settings: &Settings, arguments: &[&str]) -> Result<Vec<(String, String)>> {
    let cached = host.refreshed().is_none();
    let command = dnf(host, settings)?
        .arg_if(cached, "--cacheonly")
        .args(["-q", "repoquery", "--queryformat", FORMAT])
        .args(arguments);
    let listing = if cached { host.probe(command)?.stdout_text() } else { host.query(command)? };
    let native = &host.packages()?.architecture;
    Ok(listing.lines().filter_map(|line| parse(line, native)).collect())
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
        let architecture = rustix::system::uname().machine().to_string_lossy().into_owned();
        let mut inventory = Inventory { architecture, ..Inventory::default() };
        let format = format!("{FORMAT}[%{{providename}}\n]");
        for line in host.query(host.tool("rpm")?.with(["--query", "--all", "--queryformat", &format]))?.lines() {
            match parse(line, &inventory.architecture) {
                Some((name, version)) => inventory.installed.entry(name).or_default().push(version),
                None => drop(inventory.provided.insert(line.to_owned())),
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
        for line in host.read_system_file(VERSION_LOCKS[1])?.unwrap_or_default().lines() {
            held.extend(line.strip_prefix("name = ").map(|name| name.trim_matches('"').to_owned()));
        }
        Ok(held)
    }

    fn offers(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Offer>> {
        let mut offers: BTreeMap<String, Offer> = BTreeMap::new();
        for (name, version) in query(host, settings, names)? {
            offers.entry(name).or_default().versions.push(version);
        }
        for offer in offers.values_mut() {
            offer.candidate = offer.versions.iter().max_by(|ours, theirs| self.compare(ours, theirs)).cloned();
        }
        for name in names {
            if !offers.contains_key(*name) && !query(host, settings, &["--whatprovides", name])?.is_empty() {
                offers.insert((*name).to_owned(), Offer::default());
            }
        }
        Ok(offers)
    }

    fn upgrades(&self, host: &Host, settings: &Settings, _: bool) -> Result<BTreeMap<String, String>> {
        Ok(query(host, settings, &["--upgrades", "--latest-limit=1"])?.into_iter().collect())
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

    fn refresh_command(&self, host: &Host, settings: &Settings, forced: bool) -> Result<Option<Command>> {
        Ok(Some(dnf(host, settings)?.arg_if(forced, "--refresh").arg("makecache")))
    }

    fn command(&self, host: &Host, settings: &Settings, operation: &Operation, files: &[&Path]) -> Result<Command> {
        let dnf = dnf(host, settings)?
            .arg_if(settings.skip_verify, "--nogpgcheck")
            .arg_if(!settings.install_recommends, "--setopt=install_weak_deps=False");
        Ok(match operation {
            Operation::Install { packages, reinstall, .. } => {
                let word = |(name, version): &(String, Option<String>)| match (version, name.strip_suffix(".i686")) {
                    (Some(version), Some(bare)) => format!("{bare}-{version}.i686"),
                    (Some(version), None) => format!("{name}-{version}"),
                    (None, _) => name.clone(),
                };
                dnf.arg(if *reinstall { "reinstall" } else { "install" }).args(packages.iter().map(word)).args(files)
            }
            Operation::Remove { packages, .. } => dnf.arg("remove").args(packages),
            Operation::Upgrade { packages, .. } => dnf.arg("upgrade").args(packages),
            Operation::Hold(packages) => dnf.args(["versionlock", "add"]).args(packages),
            Operation::Release(packages) => dnf.args(["versionlock", "delete"]).args(packages),
        })
    }

    fn locks(&self) -> &'static [Lock] {
        &[
            Lock::PidFile("/var/lib/dnf/rpmdb_lock.pid"),
            Lock::PidFile("/var/cache/dnf/metadata_lock.pid"),
            Lock::PidFile("/var/cache/dnf/download_lock.pid"),
            Lock::Record("/var/lib/rpm/.rpm.lock"),
            Lock::Record("/run/dnf/rpmtransaction.lock"),
        ]
    }
}
