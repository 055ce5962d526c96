//! `pkg.installed` and `pkg.latest`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_proto::{Map, map};

use super::{Request, STALE_LISTS, Selection, plan_for};
use crate::error::Lack;
use crate::host::Host;
use crate::host::content::Content;
use crate::host::packages::version::meets;
use crate::host::packages::{DespiteHolds, Inventory, Manager, Offer, Operation, Refresh, Settings, Transaction};
use crate::host::source::{Hints, Source, Verification};
use crate::state::Resource;
use crate::typed::{Plan, State, arguments};
use crate::{Error, Result, fail};

const LATEST: &str = "latest";

arguments! {
    struct Installer {
        selection: Selection,
        /// Refresh the package lists first. Absent: once in a run, when something has to be installed.
        refresh: Option<bool>,
        /// Hold the packages at their version, or release them. dnf needs its `versionlock` plugin.
        hold: Option<bool>,
        /// Change a package although it is held, and hold it again.
        update_holds: bool,
        /// Leave out the packages that are not installed.
        only_upgrade: bool,
        settings: Settings,
    }
}

pub(crate) struct Facts {
    manager: &'static dyn Manager,
    inventory: Arc<Inventory>,
    requests: Vec<Request>,
    /// The package files, by name.
    files: BTreeMap<String, Content>,
    offers: BTreeMap<String, Offer>,
    held: BTreeSet<String>,
    refresh: Option<Refresh>,
    reinstall: bool,
}

impl Installer {
    fn is_met(&self, manager: &dyn Manager, version: &str, request: &Request) -> bool {
        request
            .version
            .as_deref()
            .is_none_or(|wanted| wanted != LATEST && meets(manager, version, wanted, self.selection.ignore_epoch))
    }

    /// The repositories are only asked about what the installed packages do not settle.
    fn check(
        &self,
        host: &Host,
        mut requests: Vec<Request>,
        files: BTreeMap<String, Content>,
        reinstall: bool,
    ) -> Result<Facts> {
        let (manager, inventory) = (host.package_manager()?, host.packages()?);
        for request in &mut requests {
            request.name = inventory.normalized(&request.name).to_owned();
        }
        requests.retain(|request| !self.only_upgrade || !inventory.versions(&request.name).is_empty());
        let is_open = |request: &&Request| {
            reinstall || !inventory.versions(&request.name).iter().any(|version| self.is_met(manager, version, request))
        };
        let open: Vec<_> = requests.iter().filter(is_open).map(|request| request.name.as_str()).collect();
        let asked: Vec<_> = open.iter().copied().filter(|name| !files.contains_key(*name)).collect();
        let offers = if asked.is_empty() { BTreeMap::new() } else { manager.offers(host, &asked, &self.settings)? };
        let provided = |name: &&str| {
            inventory.provided.contains(*name) && offers.get(*name).is_some_and(|offer| offer.candidate.is_none())
        };
        let refresh = if open.iter().all(provided) { None } else { host.owed_refresh(self.refresh, &self.settings)? };
        Ok(Facts { manager, requests, files, offers, held: manager.held(host)?, refresh, reinstall, inventory })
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
        let offer = facts.offers.get(name);
        let candidate = offer.and_then(|offer| offer.candidate.as_ref());
        let found = match request.version.as_deref() {
            None | Some(LATEST)
                if candidate.is_none() && (!installed.is_empty() || inventory.provided.contains(name)) =>
            {
                return Ok(None);
            }
            None | Some(LATEST) if candidate.is_none() && offer.is_some() => return Ok(Some(Target::Unknown)),
            Some(LATEST)
                if installed
                    .iter()
                    .any(|version| candidate.is_some_and(|newest| manager.compare(version, newest).is_ge())) =>
            {
                return Ok(None);
            }
            None | Some(LATEST) => candidate,
            Some(_) => {
                let fitting = offer
                    .iter()
                    .flat_map(|offer| &offer.versions)
                    .filter(|version| self.is_met(*manager, version, request));
                candidate
                    .filter(|version| self.is_met(*manager, version, request))
                    .or(fitting.max_by(|ours, theirs| manager.compare(ours, theirs)))
            }
        };
        match (found, offer) {
            (Some(version), _) => Ok(Some(Target::Version(version.clone()))),
            _ if facts.refresh.is_some() => Ok(Some(Target::Unknown)),
            (_, None) => Err(Error::lacking(Lack::Other, format!("no repository has the package {name}"))),
            (_, Some(offer)) => {
                let wanted = request.version.as_deref().unwrap_or_default();
                Err(Error::lacking(
                    Lack::Other,
                    format!("no repository has {name} {wanted}, only: {}", offer.versions.join(", ")),
                ))
            }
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
        let to_hold = names()
            .filter(|name| self.hold.unwrap_or(is_held(name)) && (!is_held(name) || released.contains(name)))
            .collect();
        let lifted: Vec<_> = released.iter().filter(|_| self.hold != Some(false)).cloned().collect();
        plan.set_holds(&self.settings, released, false, |name| !targets.contains_key(name));
        for reinstall in [false, true] {
            let (mut packages, mut files, mut predicted) = (Vec::new(), Vec::new(), Map::new());
            for (name, target) in targets.iter().filter(|(_, target)| matches!(target, Target::Again(_)) == reinstall) {
                let version = if let Target::Version(version) | Target::Again(version) = target {
                    Some(version.clone())
                } else {
                    None
                };
                let old = facts.inventory.versions(name).join(",");
                predicted.insert(name, map! {"old" => old, "new" => version.as_deref().unwrap_or("installed")});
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
                plan.add_as(DespiteHolds(transaction, lifted.clone()), predicted, Map::new());
            }
        }
        plan.set_holds(&self.settings, to_hold, true, |name| !targets.contains_key(name));
        Ok(plan.after(facts.refresh.take(), STALE_LISTS))
    }
}

enum Target {
    Version(String),
    /// The installed version, once more.
    Again(String),
    /// The package manager chooses, or the lists are too old to tell.
    Unknown,
}

arguments! {
    /// Installs packages. A name that another installed package provides counts as installed, unless a package has
    /// that name.
    ///
    /// A dry run does not refresh the package lists, and does not predict dependencies.
    pub(crate) struct Installed {
        installer: Installer,
        /// Package files to install instead, each as `name: source`.
        sources: Map,
        /// Accept a later version than `version`.
        allow_updates: bool,
        /// Install again on every run.
        reinstall: bool,
    }
}

impl State for Installed {
    type Facts = Facts;
    const LACKS: &[&str] = &["pkg_verify", "downloadonly", "debconf", "force_yes", "diff_attr"];
    const INERT: &[&str] = &["skip_suggestions", "normalize", "resolve_capabilities", "split_arch"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.sources.is_empty() {
            self.installer.selection.requests()?;
        } else if self.installer.selection.pkgs.is_some() {
            fail!("only one of `pkgs` and `sources` may be given");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check(&self, host: &Host) -> Result<Facts> {
        let mut requests = if self.sources.is_empty() { self.installer.selection.requests()? } else { Vec::new() };
        let mut files = BTreeMap::new();
        for (wanted, source) in &self.sources {
            let hints = Hints { destination: None, trust_cache: true };
            let content =
                Verification::by_hash(None, false)?.fetch(host, &[Source::new(&source.to_string())?], hints)?.content;
            let (name, version) = host.package_manager()?.identify(host, content.path().unwrap_or("".as_ref()))?;
            if host.packages()?.normalized(&wanted.to_string()) != name {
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
        self.installer.check(host, requests, files, self.reinstall)
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        Ok(self.installer.plan(facts)?.acting_every_time(self.reinstall))
    }
}

arguments! {
    /// Installs the newest version of packages, having refreshed the lists once in the run.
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
        if self
            .installer
            .selection
            .requests()?
            .iter()
            .any(|request| request.version.as_deref().is_some_and(|version| version != LATEST))
        {
            fail!("`pkg.latest` takes no version\nhint: use `pkg.installed`");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check(&self, host: &Host) -> Result<Facts> {
        let requests = self
            .installer
            .selection
            .requests()?
            .into_iter()
            .map(|request| Request { version: Some(LATEST.into()), ..request });
        self.installer.check(host, requests.collect(), BTreeMap::new(), false)
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        self.installer.plan(facts)
    }
}
