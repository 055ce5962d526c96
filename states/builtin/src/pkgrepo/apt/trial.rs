//! apt's verdict on a change to its sources.

use brine_api::arguments::Fields;
use brine_api::{Change, Error, Report, Result, WriteHandle};
use brine_host::files::FileChange;
use brine_proto::Map;

use super::Entry;
use crate::pkg::options::ManagerOptions;

/// Undoes the change if apt cannot use it. Left in place, it would fail every later refresh, and yet the next run
/// would find it right.
pub(crate) struct Trial {
    pub entry: Entry,
    pub refreshes: bool,
    /// Whether apt accepted its sources before. If not, another state may be about to fix them.
    pub was_readable: bool,
    pub undo: Vec<FileChange>,
}

impl Trial {
    /// Whether the `output` of a failed refresh blames only other repositories.
    fn blames_others(&self, output: &str) -> bool {
        let Entry { uri, suite, enabled, default_architectures, .. } = &self.entry;
        let native = default_architectures.first().map_or("", String::as_str);
        let [uri, suite] = [uri, suite].map(|text| text.replace("$(ARCH)", native));
        // apt shows an address without its password.
        let address = uri.rsplit('@').next().unwrap_or(&uri);
        let address = address.split_once("://").map_or(address, |(_, rest)| rest).trim_end_matches('/');
        // apt shows the flat repository `/` as an empty release.
        let suite = if suite == "/" { "" } else { &suite };
        let mut own = vec![format!("{address} {suite} ")];
        if self.entry.components.is_empty() {
            own.extend(["InRelease", "Release", "Packages", "Sources"].map(|file| format!("{address}/{suite}{file}")));
        } else {
            own.extend([format!("{address} {suite}/"), format!("{address}/dists/{suite}/")]);
        }
        let errors: Vec<_> =
            output.lines().filter(|line| line.starts_with("Err:") || line.starts_with("E: ")).collect();
        errors.iter().any(|line| line.contains(":/"))
            && !(*enabled && errors.iter().any(|line| own.iter().any(|name| line.contains(name))))
    }

    fn run(&self, host: &WriteHandle) -> Result<()> {
        host.read_apt_sources()?;
        if self.refreshes
            && let Err(failed) = host.writer().refresh_lists(&*ManagerOptions::from_named("", &Map::new())?, true)?
        {
            if !self.blames_others(&failed.output) {
                return Err(failed.error);
            }
            failed.warn(host);
        }
        Ok(())
    }
}

impl Change for Trial {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let Err(error) = self.run(host) else { return Ok(()) };
        if !self.was_readable && host.read_apt_sources().is_err() {
            return Err(error);
        }
        if let Err(cause) = self.undo.iter().try_for_each(|change| change.apply(host, report)) {
            return Err(Error::new(format!("{error}\nThe change could not be undone: {cause}")));
        }
        report.changes = Map::new();
        Err(Error::new(format!("{error}\nThe change was undone")))
    }
}
