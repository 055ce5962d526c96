//! Which package manager the host has, and what it has installed.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::manager::{Family, Inventory, Manager};
use super::{apt, dnf};
use crate::error::{Error, Result};
use crate::handle::Host;
use crate::system;

/// What the job has learnt, so that it asks once.
#[derive(Default)]
struct Cache {
    database: Option<Vec<PathBuf>>,
    inventory: Option<(Vec<[i64; 4]>, Arc<Inventory>)>,
}

impl Host {
    /// SUSE and Arch can have an `apt-get` or a `dnf` that does not manage the system.
    pub fn has_apt_or_dnf(&self) -> bool {
        match self.os_family().as_deref() {
            Some("Suse" | "Arch" | "Alpine") => false,
            Some("RedHat") => dnf::unsupported_relative(self).is_none(),
            _ => self.package_manager().is_ok(),
        }
    }

    pub(super) fn has_apt(&self) -> bool {
        self.package_manager().is_ok_and(|manager| manager.family() == Family::Debian)
    }

    pub fn package_manager(&self) -> Result<&'static dyn Manager> {
        match self.os_family().as_deref() {
            Some("Debian") => Ok(&apt::Apt),
            Some("RedHat") => Ok(&dnf::Dnf),
            _ if self.tool("apt-get").is_ok() => Ok(&apt::Apt),
            _ if self.tool("dnf").is_ok() || self.has_dnf5() => Ok(&dnf::Dnf),
            _ => {
                Err(dnf::unsupported_relative(self).unwrap_or_else(|| Error::new("this host has neither apt nor dnf")))
            }
        }
    }

    /// The installed packages. They are read again only when the database has changed, which a command can also cause.
    pub fn packages(&self) -> Result<Arc<Inventory>> {
        let (manager, shared) = (self.package_manager()?, self.shared::<Mutex<Cache>>());
        let mut known = shared.lock();
        if known.database.is_none() {
            known.database = Some(manager.database(self)?);
        }
        let files =
            known.database.iter().flatten().filter_map(|path| system::stat(path).ok()).filter(|found| found.size > 0);
        let stamp: Vec<_> =
            files.map(|found| [found.ino as i64, found.size as i64, found.mtime, found.mtime_nsec]).collect();
        match &known.inventory {
            Some((known, inventory)) if *known == stamp => Ok(inventory.clone()),
            _ => Ok(known.inventory.insert((stamp, Arc::new(manager.read_inventory(self)?))).1.clone()),
        }
    }

    pub(super) fn forget_packages(&self) {
        self.shared::<Mutex<Cache>>().lock().inventory = None;
    }

    /// The inventory's name for each of `names`. The manager is only asked about those that `is_doubtful` picks.
    pub fn package_names<'n>(
        &self,
        names: impl IntoIterator<Item = &'n str>,
        is_doubtful: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let inventory = self.packages()?;
        let names: Vec<_> = names.into_iter().map(|name| inventory.normalized(name)).collect();
        let is_known = |name: &str| inventory.installed.contains_key(name) || inventory.remnants.contains_key(name);
        let asked: Vec<_> = names.iter().copied().filter(|name| !is_known(name) && is_doubtful(name)).collect();
        let foreign = self.package_manager()?.foreign_names(self, &asked)?;
        Ok(names.into_iter().map(|name| foreign.get(name).map_or(name, String::as_str).to_owned()).collect())
    }

    /// Like [`Host::package_names`], for a caller that cares only about packages which are on the host.
    pub fn local_package_names<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<String>> {
        let inventory = self.packages()?;
        self.package_names(names, |name| {
            let mut known = inventory.installed.keys().chain(inventory.remnants.keys());
            known.any(|known| known.strip_prefix(name).is_some_and(|rest| rest.starts_with(inventory.separator())))
        })
    }
}
