//! One transaction that installs the packages of several states, and which of its changes and faults belong to each.

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_proto::Map;

use super::forecast::{apportion, as_requested};
use super::manager::{Inventory, Operation, Settings};
use super::transaction::Transaction;
use crate::change::HostChange;
use crate::error::{Error, Result};
use crate::handle::{Host, Writer};

/// Packages by name, each with an exact version or none.
pub(super) type Requests = Vec<(String, Option<String>)>;

/// The packages that one state installs.
#[derive(Clone)]
pub struct Installation {
    pub settings: Settings,
    pub packages: Requests,
}

/// Installations that have the same result together as one after another.
pub struct Joint {
    installations: Vec<Installation>,
    /// What the transaction is asked for on behalf of each.
    members: Vec<Requests>,
    expected: BTreeSet<String>,
}

/// One installation's part in a joint transaction that has ended.
pub struct Portion {
    before: Arc<Inventory>,
    requested: Requests,
    /// The packages that the transaction touched on its behalf.
    pub packages: BTreeSet<String>,
    failure: Option<Error>,
    /// It is to blame for the failure, although its own turn may find nothing wrong.
    takes_blame: bool,
    /// The other members' packages that failed to configure.
    broken_by_others: BTreeSet<String>,
}

/// What a joint transaction means for the result of a member's own turn.
pub enum Verdict {
    Stands,
    Fails(Error),
    /// Its packages are installed. apt fails anyway for as long as another member's package is broken.
    Succeeds,
}

impl Host {
    /// Only apt's dependencies can be asked for cheaply, and a package that is already broken fails every transaction.
    pub fn can_join_installations(&self) -> bool {
        self.has_apt() && self.packages().is_ok_and(|inventory| inventory.broken.is_empty())
    }

    /// Joins as many of the installations as can be, from the first. All must have the first one's settings.
    pub fn join_installations(&self, mut installations: Vec<Installation>) -> Result<Option<Joint>> {
        if installations.len() < 2 {
            return Ok(None);
        }
        let forecast = self.forecast(&installations)?;
        installations.truncate(forecast.members.len());
        let joint = Joint { installations, members: forecast.members, expected: forecast.packages };
        Ok(Some(joint).filter(|joint| joint.size() > 1))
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
        let settings = Settings { is_joint: true, ..self.installations[0].settings.clone() };
        let operation = Operation::Install { packages: packages.clone(), files: Vec::new(), reinstall: false };
        let failure = Transaction { settings: settings.clone(), operation }.apply(host, &mut Map::new()).err();
        let undone = if failure.is_some() { host.unblock_apt(&settings, &before)? } else { BTreeSet::new() };

        let after = host.packages()?;
        let mut touched: BTreeSet<_> = before.changes_to(&after).keys().map(ToString::to_string).collect();
        touched.extend(after.broken.iter().chain(&undone).cloned());
        let involved = touched.union(&self.expected).map(|name| as_requested(name, &packages)).collect();
        // The changes must be reported even if the job has been stopped, and no command can say what needs what.
        let dependencies = host.package_manager()?.dependencies(host, &involved, &settings).unwrap_or_default();
        let is_done =
            |requests: &Requests| requests.iter().all(|(name, _)| after.has_other_version_than(&before, name));
        let is_unexplained = after.broken.is_empty() && undone.is_empty() && is_done(&packages);
        let portion = |(member, (packages, installation)): (usize, (BTreeSet<String>, Installation))| Portion {
            before: before.clone(),
            failure: failure.clone(),
            takes_blame: (is_unexplained && member == 0)
                || (is_done(&installation.packages) && !undone.is_disjoint(&packages)),
            broken_by_others: &after.broken - &packages,
            requested: installation.packages,
            packages,
        };
        let portions = apportion(&self.members, &touched, &dependencies).into_iter().zip(self.installations);
        Ok(portions.enumerate().map(portion).collect())
    }
}

impl Portion {
    /// What has become of its packages since the transaction began.
    pub fn outcome(&self, host: &Host) -> Result<(Map, Verdict)> {
        let now = host.packages()?;
        let mut changes = self.before.changes_to(&now);
        changes.entries_mut().retain(|name, _| self.packages.contains(&name.to_string()));
        let is_done = self.requested.iter().all(|(name, version)| {
            now.has_other_version_than(&self.before, name) && version.iter().all(|it| now.versions(name).contains(it))
        });
        let verdict = match &self.failure {
            Some(failure) if self.takes_blame || !self.packages.is_disjoint(&now.broken) => {
                Verdict::Fails(failure.clone())
            }
            Some(_) if is_done && !now.broken.is_empty() && now.broken.is_subset(&self.broken_by_others) => {
                Verdict::Succeeds
            }
            _ => Verdict::Stands,
        };
        Ok((changes, verdict))
    }
}
