//! Where grains come from: the minion's settings, and small files of the system.

use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_host::system;
use brine_proto::{Map, Value};

/// The release of Salt whose behaviour Brine follows, which is what formulas that branch on it need to hear.
pub const SALT_VERSION: [i64; 2] = [3008, 4];

pub(super) const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct GrainSources {
    pub minion_id: String,
    /// The `master` setting; null for none.
    pub master: Value,
    /// May hold a YAML file named `grains`.
    pub config_dir: PathBuf,
    pub data_dir: PathBuf,
    /// The `grains` setting.
    pub configured: Map,
    /// The settings that the daemon sends to its master with the grains.
    pub reported_settings: Map,
}

/// A small file's text, trimmed; `None` if it cannot be read.
pub(super) fn read(path: impl AsRef<Path>) -> Option<String> {
    system::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// The names in a folder, sorted; none if it cannot be read.
pub(super) fn list(folder: &str) -> Vec<String> {
    system::list(folder).unwrap_or_default().iter().map(|name| name.to_string_lossy().into_owned()).collect()
}
