use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{self, AtomicBool};

use super::lock::Lock;
use super::manager::{
    Candidate, Dependencies, Family, Freshness, Inventory, Manager, Operation, Settings, with_version,
};
use super::version;
use crate::error::{Error, Lack, Result};
use crate::handle::{Host, Writer};
use crate::process::{Command, Output};
use crate::{fail, system};

const STATUS: &str = "/var/lib/dpkg/status";
/// Changes that dpkg has not yet folded into its status file, as after a crash.
const JOURNAL: &str = "/var/lib/dpkg/updates";
const ARCHITECTURES: &str = "/var/lib/dpkg/arch";
const LISTS: &str = "/var/lib/apt/lists";
/// Without these options, a query would write apt's binary caches.
const READ_ONLY: [&str; 4] = ["-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache="];

/// Otherwise apt would take a name that it does not know for a regular expression.
pub(super) const BY_NAME: [&str; 3] = ["-q", "-o", "APT::Cmd::Pattern-Only=true"];

/// apt gives this hook the downloaded archives, and stops before dpkg runs if it fails.
const REFUSE_CONFIGURERS: &str = "DPkg::Pre-Install-Pkgs::=! xargs -r -d '\\n' -I @ dpkg-deb --info @ conffiles 2>/dev/null \
                                  | grep -E '^/etc/(apt/|dpkg/dpkg.cfg)' >/dev/null";

pub(super) struct Apt;

/// The paragraphs of a Debian control file, each as a way to look up a field's first line.
pub fn stanzas<'a>(text: &'a str) -> impl Iterator<Item = impl Fn(&str) -> Option<&'a str>> {
    text.split("\n\n").map(|stanza| {
        move |field: &str| stanza.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim()))
    })
}

fn conflict_flags(settings: &Settings) -> &'static [&'static str] {
    if settings.force_conf_new { &["--force-confnew"] } else { &["--force-confold", "--force-confdef"] }
}

fn apt_get(host: &Host, settings: &Settings) -> Result<Command> {
    let command = host.tool("apt-get")?.with(["-q", "-y", "-o", "DPkg::Lock::Timeout=60", "-o", "Dpkg::Use-Pty=0"]);
    let flags = conflict_flags(settings).iter();
    Ok(without_prompts(
        flags.fold(command, |command, flag| command.arg("-o").arg(format!("DPkg::Options::={flag}"))),
        settings,
    ))
}

fn without_prompts(command: Command, settings: &Settings) -> Command {
    let silent = [
        ("DEBIAN_FRONTEND", "noninteractive"),
        ("APT_LISTBUGS_FRONTEND", "none"),
        ("APT_LISTCHANGES_FRONTEND", "none"),
        (if settings.force_conf_new { "UCF_FORCE_CONFFNEW" } else { "UCF_FORCE_CONFFOLD" }, "1"),
    ];
    silent.into_iter().fold(command, |command, (name, value)| command.env(name, value))
}

/// Whether the job changes packages, and so is not a dry run.
#[derive(Default)]
struct IsChanging(AtomicBool);

/// Queries the package lists. It leaves apt's caches alone until the job changes packages, though it then takes ten
/// times as long.
fn ask(host: &Host, settings: &Settings, command: Command, question: &[&str]) -> Result<String> {
    let command =
        if host.shared::<IsChanging>().0.load(atomic::Ordering::Relaxed) { command } else { command.args(READ_ONLY) };
    host.query(command.option("-t", settings.fromrepo.as_ref()).args(question)).map_err(|error| {
        match settings.fromrepo.as_ref().filter(|_| error.to_string().contains("APT::Default-Release")) {
            Some(release) => Error::lacking(Lack::Other, format!("the package lists have no release {release}")),
            None => error,
        }
    })
}

/// What `apt-cache policy` says of one name.
#[derive(Default)]
struct Policy {
    /// Absent for a name that other packages provide.
    candidate: Option<String>,
    versions: Vec<String>,
}

fn policies(host: &Host, names: &[&str], settings: &Settings) -> Result<Vec<(String, Policy)>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let command = host.tool("apt-cache")?.with(BY_NAME);
    let mut policies: Vec<(String, Policy)> = Vec::new();
    for line in ask(host, settings, command, &[&["policy", "--"], names].concat())?.lines() {
        let words: Vec<_> = line.split_whitespace().filter(|word| *word != "***").collect();
        match (policies.last_mut(), &words[..]) {
            (_, [name]) if !line.starts_with(' ') => {
                policies.push((name.trim_end_matches(':').to_owned(), Policy::default()));
            }
            (Some((_, policy)), ["Candidate:", version]) if *version != "(none)" => {
                policy.candidate = Some((*version).to_owned());
            }
            (Some((_, policy)), [version, priority, ..])
                if priority.parse::<i32>().is_ok() && !version.ends_with(':') =>
            {
                policy.versions.push((*version).to_owned());
            }
            _ => {}
        }
    }
    Ok(policies)
}

/// In what `apt-cache depends` prints, a `|` says that the next dependency is an alternative to this one. The packages
/// that provide a name follow it, and a name that no package has is in angle brackets.
fn parse_dependencies(text: &str) -> Dependencies {
    let (mut packages, mut is_alternative) = (Vec::<(String, Vec<Vec<String>>)>::new(), false);
    for line in text.lines() {
        let Some((_, groups)) = packages.last_mut().filter(|_| line.starts_with(' ')) else {
            packages.push((line.to_owned(), Vec::new()));
            continue;
        };
        if !line.starts_with("   ") {
            groups.extend((!is_alternative).then(Vec::new));
            is_alternative = line.starts_with(" |");
        }
        if let Some((group, name)) = groups.last_mut().zip(line.rsplit(' ').next()) {
            group.extend((!name.starts_with('<')).then(|| name.to_owned()));
        }
    }
    packages.into_iter().collect()
}

impl Host {
    /// Fails with apt's complaint if it cannot make sense of its sources.
    pub fn read_apt_sources(&self) -> Result<()> {
        let command = self.tool("apt-get")?.with(READ_ONLY).args(["indextargets", "--no-release-info"]);
        let output = self.probe(command)?;
        if !output.succeeded() {
            fail!("apt refuses its sources: {}", output.stderr_text().trim());
        }
        Ok(())
    }
}

impl Writer<'_> {
    /// Lets the job's queries use and update apt's caches from now on.
    pub fn begin_package_changes(&self) {
        self.shared::<IsChanging>().0.store(true, atomic::Ordering::Relaxed);
    }

    /// After a failed transaction, apt refuses all others while an unpacked package lacks a dependency. So this
    /// configures what can be, and then removes the new packages that are still only unpacked. It returns those.
    pub(super) fn unblock_apt(&self, settings: &Settings, before: &Inventory) -> Result<BTreeSet<String>> {
        let dpkg = |verb: &str, names: &BTreeSet<String>| {
            if let (Ok(dpkg), false) = (self.tool("dpkg"), names.is_empty()) {
                let command = without_prompts(dpkg.with(conflict_flags(settings)), settings).args([verb, "--"]);
                // The inventory shows how far it got.
                let _ = self.run_package_manager(settings, command.args(names));
                self.forget_packages();
            }
        };
        dpkg("--configure", &self.packages()?.unpacked);
        let mut stuck = self.packages()?.unpacked.clone();
        stuck.retain(|name| before.versions(name).is_empty());
        dpkg("--remove", &stuck);
        Ok(stuck)
    }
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
                    inventory.unpacked.extend((state == "unpacked").then(|| name.clone()));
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

    fn foreign_names(&self, host: &Host, names: &[&str]) -> Result<BTreeMap<String, String>> {
        if host.read_system_file(ARCHITECTURES)?.is_none_or(|listed| listed.lines().count() < 2) {
            return Ok(BTreeMap::new());
        }
        let bare: Vec<_> = names.iter().copied().filter(|name| !name.contains(':')).collect();
        let settings = Settings::default();
        let real = policies(host, &bare, &settings)?.into_iter().filter(|(_, policy)| !policy.versions.is_empty());
        Ok(real.filter_map(|(name, _)| Some((name.split_once(':')?.0.to_owned(), name))).collect())
    }

    fn candidates(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Candidate>> {
        let inventory = host.packages()?;
        let candidate = |(name, policy): (String, Policy)| {
            let is_there = inventory.provided.contains(&name) || inventory.installed.contains_key(&name);
            let without_version = if is_there { Candidate::Satisfied } else { Candidate::Others };
            (name, policy.candidate.map_or(without_version, Candidate::Version))
        };
        Ok(policies(host, names, settings)?.into_iter().map(candidate).collect())
    }

    fn versions(&self, host: &Host, names: &[&str], settings: &Settings) -> Result<BTreeMap<String, Vec<String>>> {
        Ok(policies(host, names, settings)?.into_iter().map(|(name, policy)| (name, policy.versions)).collect())
    }

    fn dependencies(&self, host: &Host, names: &BTreeSet<String>, settings: &Settings) -> Result<Dependencies> {
        if names.is_empty() {
            return Ok(Dependencies::new());
        }
        let command = host.tool("apt-cache")?.with(BY_NAME);
        let mut question = vec!["depends", "--no-suggests", "--no-enhances", "--no-conflicts", "--no-breaks"];
        question.extend((!settings.install_recommends).then_some("--no-recommends"));
        question.extend(["--no-replaces", "--"].into_iter().chain(names.iter().map(String::as_str)));
        Ok(parse_dependencies(&ask(host, settings, command, &question)?))
    }

    fn upgrades(&self, host: &Host, settings: &Settings, may_remove: bool) -> Result<BTreeMap<String, String>> {
        let command = host.tool("apt-get")?.with(["--simulate", "-o", "Dir::Log::Planner="]);
        let simulation = ask(host, settings, command, &[if may_remove { "dist-upgrade" } else { "upgrade" }])?;
        let upgrade = |line: &str| {
            let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
            Some((name.to_owned(), rest.split_once('(')?.1.split(' ').next()?.to_owned()))
        };
        Ok(simulation.lines().filter_map(upgrade).collect())
    }

    fn identify(&self, host: &Host, file: &Path) -> Result<(String, String)> {
        let format = "--showformat=${Package}:${Architecture} ${Version}";
        let shown = host.query(host.tool("dpkg-deb")?.with(["--show", format, "--"]).arg(file))?;
        let (name, version) = shown.split_once(' ').unwrap_or((&shown, ""));
        Ok((host.packages()?.normalized(name).to_owned(), version.to_owned()))
    }

    fn has_lists(&self, host: &Host, freshness: Freshness, settings: &Settings) -> Result<bool> {
        let any = || Ok(host.list(LISTS)?.iter().any(|path| path.to_string_lossy().contains("_Packages")));
        let modified = |path: PathBuf| system::stat(path).ok()?.modified();
        let is_young = |valid| {
            let fetched = modified(Path::new(LISTS).join("partial"));
            fetched > modified(host.stale_lists_marker())
                && fetched.and_then(|time| time.elapsed().ok()).is_some_and(|age| age < valid)
        };
        match freshness {
            Freshness::Any => Ok(true),
            Freshness::Current if !settings.cache_valid_time.is_some_and(is_young) => Ok(false),
            Freshness::Present | Freshness::Current => any(),
        }
    }

    fn refresh_scope(&self, _: &Settings) -> Vec<String> {
        Vec::new()
    }

    fn refresh_command(&self, host: &Host, settings: &Settings, _: bool) -> Result<Command> {
        // By default, a mirror that cannot be reached leaves the exit status at 0.
        Ok(apt_get(host, settings)?.args(["-o", "APT::Update::Error-Mode=any", "update"]))
    }

    /// An apt before 2.1.16 may not know `Error-Mode`.
    fn reports_failed_refresh(&self, line: &str) -> bool {
        line.starts_with("W: Some index files failed to download")
    }

    fn reports_skipped_repository(&self, line: &str) -> bool {
        line.starts_with("W: Skipping acquire of configured file")
    }

    fn command(&self, host: &Host, settings: &Settings, operation: &Operation, files: &[&Path]) -> Result<Command> {
        let installer = apt_get(host, settings)?
            .option("-t", settings.fromrepo.as_ref())
            .arg_if(settings.skip_verify, "--allow-unauthenticated")
            .arg_if(!settings.install_recommends, "--no-install-recommends")
            .arg_if(settings.is_joint, "--no-remove")
            .option("-o", settings.is_joint.then_some(REFUSE_CONFIGURERS))
            .args(["-o", "APT::Cmd::Pattern-Only=true"]);
        Ok(match operation {
            Operation::Install { packages, reinstall, .. } => installer
                .arg_if(*reinstall, "--reinstall")
                .args(["--allow-downgrades", "install", "--"])
                .args(packages.iter().map(with_version))
                .args(files),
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

    fn milestones(&self) -> &'static [&'static str; 2] {
        &[" newly installed, ", "\nFetched "]
    }

    fn locks(&self) -> &'static [Lock] {
        &[
            Lock::Record("/var/lib/dpkg/lock-frontend"),
            Lock::Record("/var/lib/dpkg/lock"),
            Lock::Record("/var/lib/apt/lists/lock"),
            Lock::Record("/var/cache/apt/archives/lock"),
        ]
    }

    fn was_locked_out(&self, output: &Output) -> bool {
        let text = output.stdout_text();
        let mut errors = text.lines().filter(|line| line.starts_with("E: "));
        // A maintainer script that calls apt is refused too, but then dpkg's failure follows.
        !output.succeeded()
            && errors.all(|line| line.starts_with("E: Could not get lock") || line.starts_with("E: Unable to lock"))
            && text.contains("E: Could not get lock")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn alternatives_and_providers_are_one_dependency() {
        let text = "a\n |Depends: <mta>\n    exim\n  Depends: relay\n    postfix\n  PreDepends: libc\nb\n";
        let dependencies = super::parse_dependencies(text);
        assert_eq!(dependencies["a"], [vec!["exim", "relay", "postfix"], vec!["libc"]]);
        assert!(dependencies["b"].is_empty());
    }
}
