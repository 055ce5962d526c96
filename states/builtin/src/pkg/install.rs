//! `pkg.installed` and `pkg.latest`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_api::source::{Hints, Source, Verification};
use brine_api::state::{Installs, Prefetched};
use brine_api::{Error, Offline, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::Lack;
use brine_host::content::Content;
use brine_host::packages::version::meets;
use brine_host::packages::{
    Candidate, DespiteHolds, Family, Freshness, Inventory, Manager, Operation, Refresh, Transaction,
};
use brine_proto::{Map, map};

use super::options::ManagerOptions;
use super::planning::{STALE_LISTS, plan_for, set_holds, until_refreshed};
use super::selection::{Request, Selection, refuse_groups, renamed};

const LATEST: &str = "latest";

arguments! {
    struct Installer {
        selection: Selection,
        /// Refresh the package lists first. Absent: once in a run, when something has to be installed.
        refresh: Option<bool>,
        /// Hold the packages at their version, or release them. dnf needs its `versionlock` plugin, and holds the
        /// package that provides or succeeds a name.
        hold: Option<bool>,
        /// Change a package although it is held, and hold it again.
        update_holds: bool,
        /// Leave out the packages that are not installed.
        only_upgrade: bool,
        settings: ManagerOptions,
    }
}

pub(crate) struct Facts {
    manager: &'static dyn Manager,
    inventory: Arc<Inventory>,
    requests: Vec<Request>,
    /// The package files, by name.
    files: BTreeMap<String, Content>,
    candidates: BTreeMap<String, Candidate>,
    /// What the repositories have of the packages whose version is prescribed.
    versions: BTreeMap<String, Vec<String>>,
    held: BTreeSet<String>,
    refresh: Option<Refresh>,
    reinstall: bool,
}

impl Request {
    fn condition(&self) -> Option<&str> {
        self.version.as_deref().filter(|version| *version != LATEST)
    }
}

impl Installer {
    fn is_met(&self, manager: &dyn Manager, version: &str, request: &Request) -> bool {
        request
            .version
            .as_deref()
            .is_none_or(|wanted| wanted != LATEST && meets(manager, version, wanted, self.selection.ignore_epoch))
    }

    /// Asks the repositories only about the requests that the installed packages do not already meet.
    fn check(
        &self,
        host: &ReadHandle,
        requests: Vec<Request>,
        files: BTreeMap<String, Content>,
        reinstall: bool,
        needs_every_repository: bool,
    ) -> Result<Facts> {
        let (manager, inventory) = (host.package_manager()?, host.packages()?);
        if let Some(group) = requests.iter().find(|request| request.is_group() && manager.family() == Family::Debian) {
            fail!("{} is a group of dnf's, and this host has apt", group.name);
        }
        let names = requests.iter().map(|request| request.name.as_str());
        let names = host.package_names(names, |name| !files.contains_key(name))?;
        let mut requests = renamed(requests, names);
        requests.retain(|request| !self.only_upgrade || !inventory.versions(&request.name).is_empty());
        let is_open = |request: &&Request| {
            reinstall || !inventory.versions(&request.name).iter().any(|version| self.is_met(manager, version, request))
        };
        let open: Vec<_> = requests.iter().filter(is_open).collect();
        let required = needs_every_repository && self.refresh != Some(false);
        let pending = |freshness| host.pending_refresh(freshness, required, &self.settings);
        let freshness = if self.refresh == Some(false) { Freshness::Any } else { Freshness::Current };
        let mut refresh = if open.is_empty() { None } else { pending(freshness)? };

        let asked = || open.iter().filter(|request| !files.contains_key(&request.name));
        let prescribed: Vec<_> =
            asked().filter(|request| request.condition().is_some()).map(|request| request.name.as_str()).collect();
        let versions = until_refreshed(manager.versions(host, &prescribed, &self.settings), refresh.as_ref())?;
        let has_choice = |request: &&&Request| {
            let offered = versions.get(&request.name).into_iter().flatten();
            request.condition().is_none()
                || offered.filter(|version| self.is_met(manager, version, request)).count() > 1
        };
        let undecided: Vec<_> = asked().filter(has_choice).map(|request| request.name.as_str()).collect();
        let mut candidates = until_refreshed(manager.candidates(host, &undecided, &self.settings), refresh.as_ref())?;
        if manager.family() == Family::RedHat {
            candidates.extend(self.met_by_others(host, &open, &candidates)?);
        }

        // A name that other packages provide would otherwise cost a refresh in every run.
        let is_satisfied = |request: &&Request| {
            request.version.is_none() && matches!(candidates.get(&request.name), Some(Candidate::Satisfied))
        };
        if self.refresh.is_none() && refresh.is_some() && open.iter().all(is_satisfied) {
            refresh = pending(Freshness::Present)?;
        }
        if manager.family() == Family::RedHat && self.hold.is_some() {
            requests = with_providers(host, requests, &candidates)?;
        }
        let mut held = manager.held(host)?;
        // dnf installs a locked package at the version of its lock.
        held.retain(|name| manager.family() == Family::Debian || !inventory.versions(name).is_empty());
        Ok(Facts { manager, inventory, requests, files, candidates, versions, held, refresh, reinstall })
    }

    /// With `best`, dnf would upgrade an installed package that provides a name, though any version of it is enough.
    fn met_by_others(
        &self,
        host: &ReadHandle,
        open: &[&Request],
        candidates: &BTreeMap<String, Candidate>,
    ) -> Result<BTreeMap<String, Candidate>> {
        let names = open.iter().filter(|request| request.version.is_none() && !request.is_group());
        let names = names.map(|request| request.name.as_str());
        let names: Vec<_> = names.filter(|name| matches!(candidates.get(*name), Some(Candidate::Others))).collect();
        let mut met = host.package_manager()?.candidates(host, &names, &self.settings.without_best())?;
        met.retain(|_, candidate| matches!(candidate, Candidate::Satisfied));
        Ok(met)
    }

    /// `None` if the package is right. Otherwise the version to install, where that is known.
    fn target(&self, facts: &Facts, request: &Request) -> Result<Option<Target>> {
        let Facts { manager, inventory, .. } = facts;
        let (name, installed) = (&request.name, inventory.versions(&request.name));
        if let Some(version) = installed.iter().find(|version| self.is_met(*manager, version, request)) {
            return Ok(facts.reinstall.then(|| Target::Again(version.clone())));
        }
        if facts.files.contains_key(name) {
            return Ok(request.version.clone().map(Target::Version));
        }
        let (candidate, offered) = (facts.candidates.get(name), facts.versions.get(name));
        let missing = |what: String| match facts.refresh {
            Some(_) => Ok(Some(Target::Unknown)),
            None => Err(Error::lacking(Lack::Other, format!("no repository has {what}"))),
        };
        let Some(wanted) = request.condition() else {
            return match candidate {
                Some(Candidate::Version(newest)) => {
                    let is_behind = installed.iter().all(|version| manager.compare(version, newest).is_lt());
                    Ok(is_behind.then(|| Target::Candidate(newest.clone())))
                }
                Some(Candidate::Others) => Ok(Some(Target::Unknown)),
                None if request.is_group() => missing(format!("the group {name}")),
                None if installed.is_empty() && !inventory.provided.contains(name) => {
                    missing(format!("the package {name}"))
                }
                Some(Candidate::Satisfied) | None => Ok(None),
            };
        };
        let fits = |version: &&String| self.is_met(*manager, version, request);
        let preferred = if let Some(Candidate::Version(version)) = candidate { Some(version) } else { None };
        let highest = offered.into_iter().flatten().filter(fits).max_by(|ours, theirs| manager.compare(ours, theirs));
        match (preferred.filter(fits).or(highest), offered) {
            (Some(version), _) => Ok(Some(Target::Version(version.clone()))),
            (None, Some(offered)) => missing(format!("{name} {wanted}, only: {}", offered.join(", "))),
            (None, None) => missing(format!("the package {name}")),
        }
    }

    fn plan(&self, mut facts: Facts) -> Result<Plan> {
        let mut plan = plan_for(facts.requests.iter().map(|request| request.name.as_str()), "installed");
        let mut targets = BTreeMap::new();
        for request in &facts.requests {
            targets.extend(self.target(&facts, request)?.map(|target| (request.name.clone(), target)));
        }
        let is_held = |name: &String| facts.held.contains(name);
        if let Some(name) = targets.keys().find(|name| is_held(name) && !self.update_holds && self.hold != Some(false))
        {
            fail!("the package {name} is held\nhint: `update_holds` changes it anyway");
        }
        let names = || facts.requests.iter().map(|request| request.name.clone());
        let released: Vec<_> =
            names().filter(|name| is_held(name) && (self.hold == Some(false) || targets.contains_key(name))).collect();
        let is_dnf = facts.manager.family() == Family::RedHat;
        // dnf's choice for such a name is known only once it is installed, so the next pass holds it.
        let awaits_provider = |name: &String| {
            is_dnf && self.hold == Some(true) && matches!(facts.candidates.get(name), Some(Candidate::Others))
        };
        let to_hold = names()
            .filter(|name| !awaits_provider(name))
            .filter(|name| self.hold.unwrap_or(is_held(name)) && (!is_held(name) || released.contains(name)))
            .collect();
        let lifted: Vec<_> = released.iter().filter(|_| self.hold != Some(false)).cloned().collect();
        set_holds(&mut plan, &self.settings, released, false, |name| !targets.contains_key(name));
        for reinstall in [false, true] {
            let (mut packages, mut files, mut predicted) = (Vec::new(), Vec::new(), Map::new());
            for (name, target) in targets.iter().filter(|(_, target)| matches!(target, Target::Again(_)) == reinstall) {
                let (new, version) = match target {
                    Target::Version(version) | Target::Again(version) => (version.as_str(), Some(version.clone())),
                    Target::Candidate(version) => (version.as_str(), None),
                    Target::Unknown => ("installed", None),
                };
                predicted.insert(name, map! {"old" => facts.inventory.versions(name).join(","), "new" => new});
                match facts.files.get(name) {
                    Some(file) => files.push(file.clone()),
                    None => packages.push((name.clone(), version)),
                }
            }
            if !predicted.is_empty() {
                let transaction = Transaction {
                    settings: self.settings.clone(),
                    operation: Operation::Install { packages, files, reinstall },
                };
                // The inventory shows every other change.
                let groups =
                    predicted.clone().into_iter().filter(|(name, _)| name.to_string().starts_with('@')).collect();
                plan.add_as(DespiteHolds(transaction, lifted.clone()), predicted, groups);
            }
        }
        set_holds(&mut plan, &self.settings, to_hold, true, |name| !targets.contains_key(name));
        Ok(plan.uncovering_more(is_dnf).after(facts.refresh.take(), STALE_LISTS))
    }
}

fn prefetch(state: &impl State, installer: &Installer, host: &ReadHandle) -> Result<Prefetched> {
    if !host.can_prefetch_packages(&installer.settings) {
        return Ok(Prefetched::NotYet);
    }
    if let Installs::Only(installation) = state.plan(state.check(host)?)?.installs() {
        host.prefetch_packages(&installation)?;
    }
    Ok(Prefetched::Done)
}

/// Puts the installed packages that provide or succeed a name in its place, since a lock on that name holds nothing.
fn with_providers(
    host: &ReadHandle,
    requests: Vec<Request>,
    candidates: &BTreeMap<String, Candidate>,
) -> Result<Vec<Request>> {
    let (inventory, mut all) = (host.packages()?, Vec::new());
    for request in requests {
        let is_provided = request.condition().is_none()
            && inventory.versions(&request.name).is_empty()
            && matches!(candidates.get(&request.name), Some(Candidate::Satisfied));
        let others = if is_provided { host.rpm_providers(&request.name)? } else { BTreeSet::new() };
        if others.is_empty() {
            all.push(request);
        }
        all.extend(others.into_iter().map(|name| Request { name, version: None }));
    }
    Ok(all)
}

enum Target {
    Version(String),
    /// The package manager chooses, and has said that it would be this one.
    Candidate(String),
    /// The installed version, once more.
    Again(String),
    /// The package manager chooses, or the lists are too old to tell.
    Unknown,
}

arguments! {
    /// Installs packages. A name that another installed package provides counts as installed, unless a package has
    /// that name. For dnf, so does a package whose successor is installed, and a name may be that of a group or a
    /// module, such as `@core` or `@nodejs:20`.
    ///
    /// A repository that cannot be reached is a warning. A dry run does not refresh the package lists, and does not
    /// predict dependencies.
    pub(crate) struct Installed {
        installer: Installer,
        /// Package files to install instead, each as `name: source`. One on the web is asked for in every run.
        sources: Map,
        /// Accept a later version than `version`.
        allow_updates: bool,
        /// Install again on every run.
        reinstall: bool,
    }
}

impl State for Installed {
    type Facts = Facts;
    const OFFLINE: Offline = Offline { plain_files: Some("sources"), ..Offline::NONE };
    const LACKS: &[&str] = &["pkg_verify", "downloadonly", "debconf", "force_yes", "diff_attr"];
    const INERT: &[&str] = &["skip_suggestions", "normalize", "resolve_capabilities", "split_arch"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.sources.is_empty() {
            let requests = self.installer.selection.requests()?;
            if self.installer.hold == Some(true) {
                refuse_groups(&requests)?;
            }
        } else if self.installer.selection.pkgs.is_some() {
            fail!("only one of `pkgs` and `sources` may be given");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn prefetch(&self, host: &ReadHandle) -> Result<Prefetched> {
        prefetch(self, &self.installer, host)
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let mut requests = if self.sources.is_empty() { self.installer.selection.requests()? } else { Vec::new() };
        let mut files = BTreeMap::new();
        for (wanted, source) in &self.sources {
            let sources = [Source::new(&source.to_string())?];
            let content = Verification::by_hash(None, false)?.fetch(host, &sources, Hints::default())?.content;
            let (name, version) = host.package_manager()?.identify(host, content.path().unwrap_or("".as_ref()))?;
            let (inventory, wanted) = (host.packages()?, wanted.to_string());
            let bare = name.rsplit_once(inventory.separator()).map(|(bare, _)| bare);
            if inventory.normalized(&wanted) != name && bare != Some(&wanted) {
                fail!("the source given for {wanted} holds the package {name}");
            }
            files.insert(name.clone(), content);
            requests.push(Request { name, version: Some(version) });
        }
        let is_exact = |version: &&mut String| *version != LATEST && !version.starts_with(['<', '>', '!']);
        for version in requests
            .iter_mut()
            .filter_map(|request| request.version.as_mut())
            .filter(is_exact)
            .filter(|_| self.allow_updates)
        {
            *version = format!(">={}", version.trim_start_matches('='));
        }
        self.installer.check(host, requests, files, self.reinstall, false)
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        Ok(self.installer.plan(facts)?.acting_every_time(self.reinstall))
    }
}

arguments! {
    /// Installs the newest version of packages, having refreshed the lists once in the run. The newest is the one that
    /// the package manager would choose, by its pins or priorities. It fails if a repository cannot be reached.
    ///
    /// A dry run goes by the lists as they are.
    pub(crate) struct Latest {
        installer: Installer,
    }
}

impl State for Latest {
    type Facts = Facts;
    const INERT: &[&str] = &["watch_flags", "resolve_capabilities"];

    fn validate(&self, _: &[String]) -> Result<()> {
        let requests = self.installer.selection.requests()?;
        refuse_groups(&requests)?;
        if requests.iter().any(|request| request.condition().is_some()) {
            fail!("`pkg.latest` takes no version\nhint: use `pkg.installed`");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn prefetch(&self, host: &ReadHandle) -> Result<Prefetched> {
        prefetch(self, &self.installer, host)
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let requests = self
            .installer
            .selection
            .requests()?
            .into_iter()
            .map(|request| Request { version: Some(LATEST.into()), ..request });
        self.installer.check(host, requests.collect(), BTreeMap::new(), false, true)
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        self.installer.plan(facts)
    }
}
