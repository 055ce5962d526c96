//! Removing, upgrading and holding packages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_api::{Error, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::packages::version::meets;
use brine_host::packages::{Family, Freshness, Inventory, Manager, Operation, Refresh, Settings};
use brine_host::{Lack, accounts};
use brine_proto::{Map, map};

use super::options::ManagerOptions;
use super::planning::{STALE_LISTS, plan_for, set_holds, transact, until_refreshed};
use super::selection::{Request, Selection, refuse_groups, renamed};

pub(crate) struct Facts {
    manager: &'static dyn Manager,
    inventory: Arc<Inventory>,
    held: BTreeSet<String>,
    requests: Vec<Request>,
}

fn with_local_names(host: &ReadHandle, requests: Vec<Request>) -> Result<Vec<Request>> {
    let names = host.local_package_names(requests.iter().map(|request| request.name.as_str()))?;
    Ok(renamed(requests, names))
}

/// A state that needs only the host's own database.
macro_rules! local_state {
    ($name:ident, |$self:ident, $facts:ident| $plan:expr) => {
        impl State for $name {
            type Facts = Facts;
            const INERT: &[&str] = &["normalize", "refresh"];

            fn validate(&self, _: &[String]) -> Result<()> {
                refuse_groups(&self.selection.requests()?)
            }

            fn resources(&self) -> Vec<Resource> {
                vec![Resource::PackageManager]
            }

            fn check(&self, host: &ReadHandle) -> Result<Facts> {
                let manager = host.package_manager()?;
                let requests = with_local_names(host, self.selection.requests()?)?;
                Ok(Facts { manager, inventory: host.packages()?, held: manager.held(host)?, requests })
            }

            fn plan(&$self, $facts: Facts) -> Result<Plan> {
                $plan
            }
        }
    };
}

fn plan_removal(selection: &Selection, settings: &Settings, facts: &Facts, purge: bool) -> Result<Plan> {
    let Facts { requests, inventory, .. } = facts;
    let mut plan =
        plan_for(requests.iter().map(|request| request.name.as_str()), if purge { "purged" } else { "removed" });
    let mut predicted = Map::new();
    for request in requests {
        let name = request.name.as_str();
        let remnant = inventory.remnants.get(name).filter(|_| purge || inventory.broken.contains(name));
        let fits = |version: &&String| {
            request.version.as_ref().is_none_or(|wanted| meets(facts.manager, version, wanted, selection.ignore_epoch))
        };
        let versions: Vec<_> = inventory.versions(name).iter().chain(remnant).collect();
        // Of several installed versions, as of a kernel, only those that were asked for may go.
        let only_some = !versions.iter().all(fits);
        for version in versions.into_iter().filter(fits) {
            predicted.insert(
                if only_some { format!("{name}-{version}") } else { name.to_owned() },
                map! {"old" => version, "new" => ""},
            );
        }
    }
    // dnf's locks only keep other versions out.
    if let Some(name) =
        facts.held.iter().find(|name| facts.manager.family() == Family::Debian && predicted.contains_key(name))
    {
        return Err(Error::lacking(Lack::Other, format!("the package {name} is held\nhint: `pkg.unheld` releases it")));
    }
    if !predicted.is_empty() {
        let packages = predicted.keys().map(ToString::to_string).collect();
        transact(&mut plan, settings, Operation::Remove { packages, purge }, predicted);
    }
    Ok(plan)
}

arguments! {
    /// Removes packages, and with them those that depend on them, which a dry run does not predict. apt does not
    /// remove a package that is held.
    pub(crate) struct Removed {
        selection: Selection,
        settings: ManagerOptions,
    }
}

local_state!(Removed, |self, facts| plan_removal(&self.selection, &self.settings, &facts, false));

arguments! {
    /// Like `pkg.removed`, but apt also deletes the packages' configuration.
    pub(crate) struct Purged {
        selection: Selection,
        settings: ManagerOptions,
    }
}

local_state!(Purged, |self, facts| plan_removal(&self.selection, &self.settings, &facts, true));

arguments! {
    /// Holds installed packages at their version. dnf needs its `versionlock` plugin.
    pub(crate) struct Held {
        selection: Selection,
        /// Release every other package.
        replace: bool,
        settings: ManagerOptions,
    }
}

local_state!(Held, |self, facts| {
    let mut names = BTreeSet::new();
    for Request { name, version } in facts.requests.iter().cloned() {
        let fits = |found: &String| {
            version.as_ref().is_none_or(|wanted| meets(facts.manager, found, wanted, self.selection.ignore_epoch))
        };
        if !facts.inventory.versions(&name).iter().any(fits) {
            return Err(accounts::no_such(
                "installed package",
                format!("{name} {}", version.unwrap_or_default()).trim_end(),
            ));
        }
        names.insert(name);
    }
    let mut plan = plan_for(names.iter().map(String::as_str), "held");
    set_holds(
        &mut plan,
        &self.settings,
        facts.held.difference(&names).filter(|_| self.replace).cloned().collect(),
        false,
        |_| true,
    );
    set_holds(&mut plan, &self.settings, names.difference(&facts.held).cloned().collect(), true, |_| true);
    Ok(plan)
});

arguments! {
    /// Releases held packages.
    pub(crate) struct Unheld {
        selection: Selection,
        /// Release every package.
        all: bool,
        settings: ManagerOptions,
    }
}

local_state!(Unheld, |self, facts| {
    let names: Vec<_> = facts.requests.iter().map(|request| request.name.as_str()).collect();
    let mut plan = plan_for(names.iter().copied(), "released");
    let released = facts.held.iter().filter(|name| self.all || names.contains(&name.as_str()));
    set_holds(&mut plan, &self.settings, released.cloned().collect(), false, |_| true);
    Ok(plan)
});

arguments! {
    /// Upgrades every installed package.
    ///
    /// A dry run goes by the package lists as they are.
    pub(crate) struct UpToDate {
        /// Refresh the package lists first, and fail if a repository cannot be reached. A host that has no lists always
        /// does.
        refresh: bool,
        /// Upgrade only these.
        pkgs: Vec<Request>,
        /// apt: also add and remove packages as the upgrades need.
        dist_upgrade: bool,
        settings: ManagerOptions,
    }
}

impl State for UpToDate {
    type Facts = (Arc<Inventory>, BTreeMap<String, String>, Option<Refresh>);

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.pkgs.iter().any(|request| request.version.is_some()) {
            fail!("`pkg.uptodate` takes no versions");
        }
        refuse_groups(&self.pkgs)
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let freshness = if self.refresh { Freshness::Current } else { Freshness::Present };
        let refresh = host.pending_refresh(freshness, true, &self.settings)?;
        let upgrades =
            host.package_manager()?.upgrades(host, &self.settings, self.dist_upgrade || !self.pkgs.is_empty());
        let (mut upgrades, inventory) = (until_refreshed(upgrades, refresh.as_ref())?, host.packages()?);
        if !self.pkgs.is_empty() {
            let only = with_local_names(host, self.pkgs.clone())?;
            upgrades.retain(|name, _| {
                !inventory.versions(name).is_empty() && only.iter().any(|request| request.name == *name)
            });
        }
        Ok((inventory, upgrades, refresh))
    }

    fn plan(&self, (inventory, upgrades, refresh): Self::Facts) -> Result<Plan> {
        if upgrades.is_empty() {
            return Ok(Plan::nothing("The system is up to date").after(refresh, STALE_LISTS));
        }
        let predicted = upgrades
            .iter()
            .map(|(name, new)| (name, map! {"old" => inventory.versions(name).join(","), "new" => new}))
            .collect();
        let packages = upgrades.into_keys().filter(|_| !self.pkgs.is_empty()).collect();
        let mut plan = Plan::new("The system", "upgraded");
        transact(&mut plan, &self.settings, Operation::Upgrade { packages, may_remove: self.dist_upgrade }, predicted);
        Ok(plan.uncovering_more(true).after(refresh, STALE_LISTS))
    }
}
