//! One transaction that installs the packages of several states, and which of its changes belong to each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_proto::Map;

use super::manager::{Dependencies, Family, Inventory, Operation, Settings};
use super::transaction::Transaction;
use crate::change::HostChange;
use crate::error::{Error, Result};
use crate::handle::{Host, Writer};

/// The packages that one state installs by name, each with an exact version or none.
#[derive(Clone)]
pub struct Installation {
    pub settings: Settings,
    pub packages: Vec<(String, Option<String>)>,
}

/// Installations that have the same result together as one after another.
pub struct Joint {
    settings: Settings,
    /// What each installation asks for, less what an earlier one brings as a dependency.
    members: Vec<Vec<(String, Option<String>)>>,
}

/// One installation's part in a joint transaction that has ended.
pub struct Portion {
    before: Arc<Inventory>,
    /// The packages that the transaction touched on its behalf.
    pub packages: BTreeSet<String>,
    failure: Option<Error>,
    /// The transaction failed, and no package shows whose fault that was.
    takes_blame: bool,
}

/// What the installations would do, as far as the known dependencies tell.
struct Forecast {
    /// As in [`Joint`], for as many installations as may be joined, from the first.
    members: Vec<Vec<(String, Option<String>)>>,
    packages: BTreeSet<String>,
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
                let is_met = choices.iter().any(|name| coming.contains(name) || inventory.installed.contains_key(name));
                if let Some((first, others)) = choices.split_first().filter(|_| !is_met) {
                    coming.insert(first);
                    brought.push(first);
                    alternatives.extend(others);
                }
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

/// Gives each touched package to the member that names it, or else to the first that needs it.
fn apportion(
    members: &[Vec<(String, Option<String>)>],
    touched: &BTreeSet<String>,
    dependencies: &Dependencies,
) -> Vec<BTreeSet<String>> {
    let needs = |name: &String| dependencies.get(name).into_iter().flatten().flatten();
    let named = members.iter().enumerate().flat_map(|(member, own)| own.iter().map(move |(name, _)| (name, member)));
    let mut owners: BTreeMap<&String, usize> = named.collect();
    for (member, own) in members.iter().enumerate() {
        let mut pending: Vec<&String> = own.iter().map(|(name, _)| name).collect();
        while let Some(name) = pending.pop() {
            for needed in needs(name).filter(|needed| touched.contains(*needed)) {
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

impl Host {
    /// Joins as many of the installations as can be, from the first. All must have the first one's settings.
    pub fn join_installations(&self, installations: &[Installation]) -> Result<Option<Joint>> {
        let (manager, inventory) = (self.package_manager()?, self.packages()?);
        // A package that is already broken fails every transaction.
        if manager.family() != Family::Debian || !inventory.broken.is_empty() || installations.len() < 2 {
            return Ok(None);
        }
        let members = self.forecast(installations)?.members;
        Ok((members.len() > 1).then(|| Joint { settings: installations[0].settings.clone(), members }))
    }

    /// The packages that an installation will probably bring.
    pub(super) fn expected_packages(&self, installation: &Installation) -> Result<BTreeSet<String>> {
        Ok(self.forecast(std::slice::from_ref(installation))?.packages)
    }

    fn forecast(&self, installations: &[Installation]) -> Result<Forecast> {
        let (manager, inventory, mut dependencies) = (self.package_manager()?, self.packages()?, Dependencies::new());
        loop {
            let forecast = forecast(installations, &inventory, &dependencies);
            if forecast.unknown.is_empty() {
                return Ok(forecast);
            }
            let found = manager.dependencies(self, &forecast.unknown, &installations[0].settings)?;
            dependencies.extend(forecast.unknown.into_iter().map(|name| (name, Vec::new())).chain(found));
        }
    }
}

impl Joint {
    /// How many installations it joins.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Returns a portion for each installation, even if the transaction fails.
    pub fn install(self, host: &Writer) -> Result<Vec<Portion>> {
        let (before, packages) = (host.packages()?, self.members.concat());
        // A state that replaces a package does so in its own turn.
        let settings = Settings { refuses_removals: true, ..self.settings };
        let operation = Operation::Install { packages: packages.clone(), files: Vec::new(), reinstall: false };
        let transaction = Transaction { settings, operation };
        let failure = transaction.apply(host, &mut Map::new()).err();
        let after = host.packages()?;
        let mut touched: BTreeSet<_> = before.changes_to(&after).keys().map(ToString::to_string).collect();
        touched.extend(after.broken.iter().cloned());
        // The changes must be reported even if the job has been stopped, and no command can say what needs what.
        let dependencies = host.package_manager()?.dependencies(host, &touched, &transaction.settings);
        let is_unexplained =
            after.broken.is_empty() && packages.iter().all(|(name, _)| touched.contains(name)) && failure.is_some();
        let portions = apportion(&self.members, &touched, &dependencies.unwrap_or_default()).into_iter().enumerate();
        let portion = |(member, packages)| Portion {
            before: before.clone(),
            packages,
            failure: failure.clone(),
            takes_blame: is_unexplained && member == 0,
        };
        Ok(portions.map(portion).collect())
    }
}

impl Portion {
    /// What has become of its packages since the transaction began, and its error if this portion is to blame.
    pub fn outcome(&self, host: &Host) -> Result<(Map, Option<&Error>)> {
        let now = host.packages()?;
        let mut changes = self.before.changes_to(&now);
        changes.entries_mut().retain(|name, _| self.packages.contains(&name.to_string()));
        let is_to_blame = self.takes_blame || !self.packages.is_disjoint(&now.broken);
        Ok((changes, self.failure.as_ref().filter(|_| is_to_blame)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(joined(&["php", "fpm"], &["mod-php"], &php), ["php", "fpm"]);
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
        let needs = dependencies(&["a: untouched c", "b: shared", "c: shared own", "own-dev: own", "untouched: own"]);
        let portions = apportion(&members, &touched, &needs);
        let portions: Vec<_> = portions.into_iter().map(|names| Vec::from_iter(names).join(" ")).collect();
        assert_eq!(portions, ["a stray", "b shared", "c own own-dev"]);
    }
}
