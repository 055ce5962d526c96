//! Removing, upgrading and holding packages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_proto::{Map, map};

use super::{Request, STALE_LISTS, Selection, plan_for};
use crate::host::packages::version::meets;
use crate::host::packages::{Inventory, Manager, Operation, Refresh, Settings};
use crate::host::{Host, accounts};
use crate::state::Resource;
use crate::typed::{Plan, State, arguments};
use crate::{Result, fail};

pub(crate) struct Facts {
    manager: &'static dyn Manager,
    inventory: Arc<Inventory>,
    held: BTreeSet<String>,
}

/// A state that needs only the host's own database.
macro_rules! local_state {
    ($name:ident, |$self:ident, $facts:ident| $plan:expr) => {
        impl State for $name {
            type Facts = Facts;
            const INERT: &[&str] = &["normalize", "refresh"];

            fn validate(&self, _: &[String]) -> Result<()> {
                self.selection.requests().map(drop)
            }

            fn resources(&self) -> Vec<Resource> {
                vec![Resource::PackageManager]
            }

            fn check(&self, host: &Host) -> Result<Facts> {
                let manager = host.package_manager()?;
                Ok(Facts { manager, inventory: host.packages()?, held: manager.held(host)? })
            }

            fn plan(&$self, $facts: Facts) -> Result<Plan> {
                $plan
            }
        }
    };
}

fn plan_removal(selection: &Selection, settings: &Settings, facts: &Facts, purge: bool) -> Result<Plan> {
    let (requests, inventory) = (selection.requests()?, &facts.inventory);
    let mut plan =
        plan_for(requests.iter().map(|request| request.name.as_str()), if purge { "purged" } else { "removed" });
    let mut predicted = Map::new();
    for request in &requests {
        let name = inventory.normalized(&request.name);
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
    if !predicted.is_empty() {
        let packages = predicted.keys().map(ToString::to_string).collect();
        plan.transact(settings, Operation::Remove { packages, purge }, predicted);
    }
    Ok(plan)
}

arguments! {
    /// Removes packages, and with them those that depend on them, which a dry run does not predict.
    pub(crate) struct Removed {
        selection: Selection,
        settings: Settings,
    }
}

local_state!(Removed, |self, facts| plan_removal(&self.selection, &self.settings, &facts, false));

arguments! {
    /// Like `pkg.removed`, but apt also deletes the packages' configuration.
    pub(crate) struct Purged {
        selection: Selection,
        settings: Settings,
    }
}

local_state!(Purged, |self, facts| plan_removal(&self.selection, &self.settings, &facts, true));

arguments! {
    /// Holds installed packages at their version. dnf needs its `versionlock` plugin.
    pub(crate) struct Held {
        selection: Selection,
        /// Release every other package.
        replace: bool,
        settings: Settings,
    }
}

local_state!(Held, |self, facts| {
    let mut names = BTreeSet::new();
    for Request { name, version } in self.selection.requests()? {
        let fits = |found: &String| {
            version.as_ref().is_none_or(|wanted| meets(facts.manager, found, wanted, self.selection.ignore_epoch))
        };
        if !facts.inventory.versions(&name).iter().any(fits) {
            return Err(accounts::no_such(
                "installed package",
                format!("{name} {}", version.unwrap_or_default()).trim_end(),
            ));
        }
        names.insert(facts.inventory.normalized(&name).to_owned());
    }
    let mut plan = plan_for(names.iter().map(String::as_str), "held");
    plan.set_holds(
        &self.settings,
        facts.held.difference(&names).filter(|_| self.replace).cloned().collect(),
        false,
        |_| true,
    );
    plan.set_holds(&self.settings, names.difference(&facts.held).cloned().collect(), true, |_| true);
    Ok(plan)
});

arguments! {
    /// Releases held packages.
    pub(crate) struct Unheld {
        selection: Selection,
        /// Release every package.
        all: bool,
        settings: Settings,
    }
}

local_state!(Unheld, |self, facts| {
    let requests = self.selection.requests()?;
    let names: Vec<_> = requests.iter().map(|request| facts.inventory.normalized(&request.name)).collect();
    let mut plan = plan_for(names.iter().copied(), "released");
    let released = facts.held.iter().filter(|name| self.all || names.contains(&name.as_str()));
    plan.set_holds(&self.settings, released.cloned().collect(), false, |_| true);
    Ok(plan)
});

arguments! {
    /// Upgrades every installed package.
    ///
    /// A dry run goes by the package lists as they are.
    pub(crate) struct UpToDate {
        /// Refresh the package lists first.
        refresh: bool,
        /// Upgrade only these.
        pkgs: Vec<Request>,
        /// apt: also add and remove packages as the upgrades need.
        dist_upgrade: bool,
        settings: Settings,
    }
}

impl State for UpToDate {
    type Facts = (Arc<Inventory>, BTreeMap<String, String>, Option<Refresh>);

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.pkgs.iter().any(|request| request.version.is_some()) {
            fail!("`pkg.uptodate` takes no versions");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check(&self, host: &Host) -> Result<Self::Facts> {
        let upgrades =
            host.package_manager()?.upgrades(host, &self.settings, self.dist_upgrade || !self.pkgs.is_empty())?;
        Ok((host.packages()?, upgrades, host.owed_refresh(Some(self.refresh), &self.settings)?))
    }

    fn plan(&self, (inventory, mut upgrades, refresh): Self::Facts) -> Result<Plan> {
        upgrades.retain(|name, _| self.pkgs.is_empty() || self.pkgs.iter().any(|request| request.name == *name));
        if upgrades.is_empty() {
            return Ok(Plan::nothing("The system is up to date").after(refresh, STALE_LISTS));
        }
        let predicted = upgrades
            .iter()
            .map(|(name, new)| (name, map! {"old" => inventory.versions(name).join(","), "new" => new}))
            .collect();
        let packages = upgrades.into_keys().filter(|_| !self.pkgs.is_empty()).collect();
        let mut plan = Plan::new("The system", "upgraded");
        plan.transact(&self.settings, Operation::Upgrade { packages, may_remove: self.dist_upgrade }, predicted);
        Ok(plan.after(refresh, STALE_LISTS))
    }
}
