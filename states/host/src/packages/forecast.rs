//! Which installations may share a transaction, and whose each package then is, going by the packages' dependencies.

use std::collections::{BTreeMap, BTreeSet};

use super::joint::{Installation, Requests};
use super::manager::{Dependencies, Inventory, with_version};
use crate::error::Result;
use crate::handle::Host;

/// What the installations would do, as far as the known dependencies tell.
pub(super) struct Forecast {
    /// For as many installations as may be joined, from the first: what each asks for, less what an earlier one brings.
    pub(super) members: Vec<Requests>,
    pub(super) packages: BTreeSet<String>,
    /// The packages whose dependencies would have to be known as well.
    unknown: BTreeSet<String>,
}

/// Stops at an installation that would change what an earlier one does.
///
/// Where a dependency offers a choice, apt takes a package that it is installing anyway, and otherwise the first. So
/// `php` brings Apache if it is installed before `php-fpm`, but not together with it.
fn forecast(installations: &[Installation], inventory: &Inventory, dependencies: &Dependencies) -> Forecast {
    let (mut members, mut unknown) = (Vec::new(), BTreeSet::new());
    let (mut coming, mut passed_over) = (BTreeSet::new(), BTreeSet::new());
    for Installation { packages, .. } in installations {
        if packages.iter().any(|(name, version)| version.is_some() && coming.contains(name)) {
            break;
        }
        let own: Vec<_> = packages.iter().filter(|(name, _)| !coming.contains(name)).collect();
        let mut brought: Vec<&String> = own.iter().map(|(name, _)| name).collect();
        coming.extend(brought.iter().copied());
        let (mut next, mut alternatives) = (0, Vec::new());
        while let Some(&name) = brought.get(next) {
            next += 1;
            unknown.extend((!dependencies.contains_key(name)).then(|| name.clone()));
            for choices in dependencies.get(name).into_iter().flatten() {
                if choices.iter().any(|name| coming.contains(name)) {
                    continue;
                }
                // An installed package may be too old to count, so its alternatives are passed over all the same.
                let is_installed = |name: &String| inventory.installed.contains_key(name);
                let first = choices.first().filter(|_| !choices.iter().any(is_installed));
                coming.extend(first);
                brought.extend(first);
                alternatives.extend(choices.iter().filter(|name| Some(*name) != first && !is_installed(name)));
            }
        }
        if brought.iter().any(|name| passed_over.contains(name)) {
            break;
        }
        passed_over.extend(alternatives);
        members.push(own.into_iter().cloned().collect());
    }
    Forecast { members, packages: coming.into_iter().cloned().collect(), unknown }
}

/// Gives each touched package to the member that names it, or else to the first that needs it. `dependencies` has those of
/// the touched packages, and of the packages that a failed transaction did not get to.
pub(super) fn apportion(
    members: &[Requests],
    touched: &BTreeSet<String>,
    dependencies: &Dependencies,
) -> Vec<BTreeSet<String>> {
    let needs = |name: &String| dependencies.get(name).into_iter().flatten().flatten();
    let named = members.iter().enumerate().flat_map(|(member, own)| own.iter().map(move |(name, _)| (name, member)));
    let mut owners: BTreeMap<&String, usize> = named.collect();
    for (member, own) in members.iter().enumerate() {
        let mut pending: Vec<&String> = own.iter().map(|(name, _)| name).collect();
        while let Some(name) = pending.pop() {
            for needed in needs(name).filter(|needed| touched.contains(*needed) || dependencies.contains_key(*needed)) {
                owners.entry(needed).or_insert_with(|| {
                    pending.push(needed);
                    member
                });
            }
        }
    }
    let mut portions = vec![BTreeSet::new(); members.len()];
    for name in touched {
        // A package that nobody needs was upgraded to keep in step with one that it depends on.
        let owner = owners.get(name).or_else(|| needs(name).filter_map(|needed| owners.get(needed)).min());
        portions[owner.copied().unwrap_or(0)].insert(name.clone());
    }
    portions
}

/// The name, with its version if it is requested with one, since its dependencies may differ from the candidate's.
pub(super) fn as_requested(name: &str, requests: &Requests) -> String {
    requests.iter().find(|(requested, _)| requested == name).map_or_else(|| name.to_owned(), with_version)
}

impl Host {
    pub(super) fn forecast(&self, installations: &[Installation]) -> Result<Forecast> {
        let (manager, inventory, settings) = (self.package_manager()?, self.packages()?, &installations[0].settings);
        let requests: Requests = installations.iter().flat_map(|it| it.packages.clone()).collect();
        let named = requests.iter().map(|(name, _)| as_requested(name, &requests)).collect();
        let mut dependencies = manager.dependencies(self, &named, settings)?;
        // Only apt knows which package it would take for a virtual name, and so whose changes that would be.
        let is_real = |it: &&Installation| it.packages.iter().all(|(name, _)| dependencies.contains_key(name));
        let installations = &installations[..installations.iter().take_while(is_real).count()];
        loop {
            let forecast = forecast(installations, &inventory, &dependencies);
            if forecast.unknown.is_empty() {
                return Ok(forecast);
            }
            let found = manager.dependencies(self, &forecast.unknown, settings)?;
            dependencies.extend(forecast.unknown.into_iter().map(|name| (name, Vec::new())).chain(found));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packages::Settings;

    /// `a: b|c d` says that `a` needs `b` or `c`, and `d`.
    fn dependencies(lines: &[&str]) -> Dependencies {
        let choices = |group: &str| group.split('|').map(str::to_owned).collect();
        let lines = lines.iter().filter_map(|line| line.split_once(':'));
        lines.map(|(name, needs)| (name.to_owned(), needs.split_whitespace().map(choices).collect())).collect()
    }

    fn request(word: &str) -> (String, Option<String>) {
        word.split_once('=').map_or((word.into(), None), |(name, version)| (name.into(), Some(version.into())))
    }

    fn joined(states: &[&str], installed: &[&str], lines: &[&str]) -> Vec<String> {
        let installation = |state: &&str| Installation {
            settings: Settings::default(),
            packages: state.split(' ').map(request).collect(),
        };
        let installed = installed.iter().map(|name| ((*name).to_owned(), vec!["1".to_owned()])).collect();
        let (installations, inventory) =
            (states.iter().map(installation).collect::<Vec<_>>(), Inventory { installed, ..Inventory::default() });
        let members = forecast(&installations, &inventory, &dependencies(lines)).members;
        members.into_iter().map(|own| own.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn a_state_that_would_change_an_earlier_choice_is_not_joined() {
        let php = ["php: php8", "php8: mod-php|fpm8", "fpm: fpm8"];
        assert_eq!(joined(&["php", "vim", "fpm", "git"], &[], &php), ["php", "vim"]);
        assert_eq!(joined(&["fpm", "php"], &[], &php), ["fpm", "php"]);
        assert_eq!(joined(&["php", "fpm"], &["mod-php"], &php), ["php"]);
        assert_eq!(joined(&["php", "fpm"], &["fpm8"], &php), ["php", "fpm"]);
    }

    #[test]
    fn a_package_that_an_earlier_state_brings_is_left_to_it() {
        assert_eq!(joined(&["app", "lib tool"], &[], &["app: lib"]), ["app", "tool"]);
        assert_eq!(joined(&["app", "lib=2"], &[], &["app: lib"]), ["app"]);
        assert_eq!(joined(&["app=1", "app=2"], &[], &[]), ["app"]);
    }

    #[test]
    fn each_change_goes_to_the_first_state_that_needs_it() {
        let members = [vec![request("a")], vec![request("b")], vec![request("c")]];
        let touched = ["a", "b", "c", "shared", "own", "own-dev", "stray"].map(str::to_owned).into();
        let needs =
            dependencies(&["a: installed c", "b: shared", "c: shared unreached", "unreached: own", "own-dev: own"]);
        let portions = apportion(&members, &touched, &needs);
        let portions: Vec<_> = portions.into_iter().map(|names| Vec::from_iter(names).join(" ")).collect();
        assert_eq!(portions, ["a stray", "b shared", "c own own-dev"]);
    }
}
