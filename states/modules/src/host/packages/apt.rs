use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::lock::Lock;
use super::{Family, Inventory, Manager, Offer, Operation, Settings, version};
use crate::host::Host;
use crate::process::Command;
use crate::{Result, fail};

const STATUS: &str = "/var/lib/dpkg/status";
/// Changes that dpkg has not yet folded into its status file, as after a crash.
const JOURNAL: &str = "/var/lib/dpkg/updates";
/// Otherwise a query would write apt's binary caches.
const READ_ONLY: [&str; 4] = ["-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache="];

pub(super) struct Apt;

/// The paragraphs of a Debian control file, each as a way to look up a field's first line.
pub(crate) fn stanzas<'a>(text: &'a str) -> impl Iterator<Item = impl Fn(&str) -> Option<&'a str>> {
    text.split("\n\n").map(|stanza| {
        move |field: &str| stanza.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim()))
    })
}

fn apt_get(host: &Host, settings: &Settings) -> Result<Command> {
    let command = host.tool("apt-get")?.with(["-q", "-y", "-o", "DPkg::Lock::Timeout=60", "-o", "Dpkg::Use-Pty=0"]);
    let conflicts =
        if settings.force_conf_new { &["--force-confnew"][..] } else { &["--force-confold", "--force-confdef"] };
    let command =
        conflicts.iter().fold(command, |command, flag| command.arg("-o").arg(format!("DPkg::Options::={flag}")));
    let silent = [
        ("DEBIAN_FRONTEND", "noninteractive"),
        ("APT_LISTBUGS_FRONTEND", "none"),
        ("APT_LISTCHANGES_FRONTEND", "none"),
        (if settings.force_conf_new { "UCF_FORCE_CONFFNEW" } else { "UCF_FORCE_CONFFOLD" }, "1"),
    ];
    Ok(silent.into_iter().fold(command, |command, (name, value)| command.env(name, value)))
}

/// A check leaves the caches alone, unless this job has fetched the lists and so is no dry run.
fn without_writing(host: &Host, command: Command) -> Command {
    if host.refreshed().is_some() { command } else { command.args(READ_ONLY) }
}

impl Manager for Apt {
    fn family(&self) -> Family {
        Family::Debian
    }

    fn compare(&self, ours: &str, theirs: &str) -> Ordering {
        version::compare_debian(ours, theirs)
    }

    fn database(&self, _: &Host) -> Result<Vec<PathBuf>> {
        Ok(vec![STATUS.into(), JOURNAL.into()])
    }

    fn read_inventory(&self, host: &Host) -> Result<Inventory> {
        let Some(mut status) = host.read_system_file(STATUS)? else { fail!("{STATUS} is missing") };
        for update in host.list(JOURNAL)?.iter().filter(|path| path.extension().is_none()) {
            status = format!("{status}\n\n{}", host.read_system_file(update)?.unwrap_or_default());
        }
        let native =
            stanzas(&status).find(|field| field("Package") == Some("dpkg")).and_then(|field| field("Architecture"));
        let mut inventory = Inventory { architecture: native.unwrap_or("amd64").to_owned(), ..Inventory::default() };
        let latest: BTreeMap<_, _> =
            stanzas(&status).filter_map(|field| Some(((field("Package")?, field("Architecture")), field))).collect();
        for ((name, architecture), field) in latest {
            let foreign = architecture.filter(|architecture| Some(*architecture) != native && *architecture != "all");
            let name = foreign.map_or_else(|| name.to_owned(), |architecture| format!("{name}:{architecture}"));
            let (state, version) =
                (field("Status").unwrap_or_default(), field("Version").unwrap_or_default().to_owned());
            inventory.held.extend(state.starts_with("hold").then(|| name.clone()));
            match state.rsplit(' ').next() {
                Some("installed" | "triggers-awaited" | "triggers-pending") => {
                    let provided = field("Provides")
                        .unwrap_or_default()
                        .split(',')
                        .filter_map(|one| one.split_whitespace().next());
                    inventory.provided.extend(provided.map(str::to_owned));
                    inventory.installed.insert(name, vec![version]);
                }
                Some("not-installed") | None => {}
                Some(state) => {
                    inventory.broken.extend((state != "config-files").then(|| name.clone()));
                    inventory.remnants.insert(name, version);
                }
            }
        }
        Ok(inventory)
    }

    fn held(&self, host: &Host) -> Result<BTreeSet<String>> {
        Ok(host.packages()?.held.clone())
    }

    fn offers(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Offer>> {
        let command = without_writing(host, host.tool("apt-cache")?.with(["-q", "-o", "APT::Cmd::Pattern-Only=true"]));
        let policy = host.query(command.option("-t", settings.fromrepo.as_ref()).args(["policy", "--"]).args(names))?;
        let mut offers: Vec<(String, Offer)> = Vec::new();
        for line in policy.lines() {
            let words: Vec<_> = line.split_whitespace().filter(|word| *word != "***").collect();
            match (offers.last_mut(), &words[..]) {
                (_, [name]) if !line.starts_with(' ') => {
                    offers.push((name.trim_end_matches(':').to_owned(), Offer::default()));
                }
                (Some((_, offer)), ["Candidate:", version]) if *version != "(none)" => {
                    offer.candidate = Some((*version).to_owned());
                }
                (Some((_, offer)), [version, priority, ..])
                    if priority.parse::<i32>().is_ok() && !version.ends_with(':') =>
                {
                    offer.versions.push((*version).to_owned());
                }
                _ => {}
            }
        }
        Ok(offers.into_iter().collect())
    }

    fn upgrades(&self, host: &Host, settings: &Settings, may_remove: bool) -> Result<BTreeMap<String, String>> {
        let command = without_writing(host, host.tool("apt-get")?.with(["--simulate", "-o", "Dir::Log::Planner="]));
        let command =
            command.option("-t", settings.fromrepo.as_ref()).arg(if may_remove { "dist-upgrade" } else { "upgrade" });
        let upgrade = |line: &str| {
            let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
            Some((name.to_owned(), rest.split_once('(')?.1.split(' ').next()?.to_owned()))
        };
        Ok(host.query(command)?.lines().filter_map(upgrade).collect())
    }

    fn identify(&self, host: &Host, file: &Path) -> Result<(String, String)> {
        let shown =
            host.query(host.tool("dpkg-deb")?.with(["--show", "--showformat=${Package} ${Version}", "--"]).arg(file))?;
        let (name, version) = shown.split_once(' ').unwrap_or((&shown, ""));
        Ok((name.to_owned(), version.to_owned()))
    }

    fn refresh_command(&self, host: &Host, settings: &Settings, forced: bool) -> Result<Option<Command>> {
        let age = Path::new("/var/lib/apt/lists/partial")
            .metadata()
            .and_then(|found| found.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        let fresh = settings.cache_valid_time.zip(age).is_some_and(|(valid, age)| age < valid);
        Ok((forced && !fresh).then_some(apt_get(host, settings)?.arg("update")))
    }

    fn command(&self, host: &Host, settings: &Settings, operation: &Operation, files: &[&Path]) -> Result<Command> {
        let installer = apt_get(host, settings)?
            .option("-t", settings.fromrepo.as_ref())
            .arg_if(settings.skip_verify, "--allow-unauthenticated")
            .arg_if(!settings.install_recommends, "--no-install-recommends")
            .args(["-o", "APT::Cmd::Pattern-Only=true"]);
        Ok(match operation {
            Operation::Install { packages, reinstall, .. } => {
                let word = |(name, version): &(String, Option<String>)| {
                    version.as_ref().map_or(name.clone(), |version| format!("{name}={version}"))
                };
                installer
                    .arg_if(*reinstall, "--reinstall")
                    .args(["--allow-downgrades", "install", "--"])
                    .args(packages.iter().map(word))
                    .args(files)
            }
            Operation::Remove { packages, purge } => {
                installer.args([if *purge { "purge" } else { "remove" }, "--"]).args(packages)
            }
            Operation::Upgrade { packages, may_remove } if packages.is_empty() => {
                installer.arg(if *may_remove { "dist-upgrade" } else { "upgrade" })
            }
            Operation::Upgrade { packages, .. } => installer.args(["--only-upgrade", "install", "--"]).args(packages),
            Operation::Hold(packages) => host.tool("apt-mark")?.with(["hold", "--"]).args(packages),
            Operation::Release(packages) => host.tool("apt-mark")?.with(["unhold", "--"]).args(packages),
        })
    }

    fn locks(&self) -> &'static [Lock] {
        &[
            Lock::Record("/var/lib/dpkg/lock-frontend"),
            Lock::Record("/var/lib/dpkg/lock"),
            Lock::Record("/var/lib/apt/lists/lock"),
            Lock::Record("/var/cache/apt/archives/lock"),
        ]
    }
}
