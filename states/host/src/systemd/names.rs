//! The names that `systemctl disable` takes away: a unit's aliases, and the link to a file outside systemd's folders.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::enablement::{Install, SEARCH_PATH, file_name, is_in_search_path};
use super::full_name;
use crate::error::{Error, Result};
use crate::handle::{Host, Writer};
use crate::system;

/// The unit behind each alias that this job has followed.
#[derive(Default)]
struct Aliases(Mutex<HashMap<String, String>>);

impl Host {
    pub(super) fn remember_alias(&self, alias: &str, unit: &str) {
        self.shared::<Aliases>().0.lock().insert(alias.to_owned(), unit.to_owned());
    }

    /// `name`, unless it is an alias without its link. Then it is the unit that it meant earlier in this job, or else
    /// the only one that declares it.
    pub fn unit_meant_by(&self, name: &str) -> Result<String> {
        let alias = full_name(name);
        if self.unit_file(&alias).is_some() {
            return Ok(name.to_owned());
        }
        let remembered = self.shared::<Aliases>().0.lock().get(&alias).cloned();
        if let Some(unit) = remembered {
            return Ok(unit);
        }
        // A generated or a transient unit has no file in those folders.
        if self.live_unit(name)?.is_some_and(|unit| unit.exists() && unit.id() == alias) {
            return Ok(name.to_owned());
        }
        let mut declaring = BTreeSet::new();
        for folder in SEARCH_PATH {
            for path in self.list(folder)?.iter().filter(|path| path.extension() == Path::new(&alias).extension()) {
                // An unrelated unit that cannot be read is no reason to fail.
                let text = self.read_system_file(path).ok().flatten();
                if Install::parse(text.as_slice()).aliases.contains(&alias) {
                    declaring.insert(self.real_name(&file_name(path))?);
                }
            }
        }
        Ok(declaring.pop_first().filter(|_| declaring.is_empty()).unwrap_or_else(|| name.to_owned()))
    }

    /// The link through which systemd finds a unit whose file is elsewhere, and its target.
    pub(super) fn outside_link(&self, unit: &str) -> Option<(PathBuf, PathBuf)> {
        let link = self.unit_file(&full_name(unit))?;
        let (target, file) = (self.link_target(&link).ok()?, system::canonicalize(&link).ok()?);
        (system::is_file(&file) && !is_in_search_path(&file)).then_some((link, target))
    }
}

impl Writer<'_> {
    /// Restores the link from [`Host::outside_link`], since a disabled unit must still exist.
    pub(super) fn restore_link(&self, link: &Path, target: &Path) -> Result<()> {
        if self.exists(link) {
            return Ok(());
        }
        std::os::unix::fs::symlink(target, link).map_err(|cause| Error::cannot("link", link, cause))?;
        if self.exists("/run/systemd/system") {
            self.run(&self.tool("systemctl")?.with(["daemon-reload"]))?;
        }
        Ok(())
    }
}
