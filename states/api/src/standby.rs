//! A host is on standby while Salt still manages it. Brine then applies no state there, and starts nothing by itself.

use std::path::{Path, PathBuf};

use brine_host::{Result, fail, system};

/// The host is on standby for as long as this file exists.
pub fn marker(data_dir: &Path) -> PathBuf {
    data_dir.join("standby")
}

pub fn is_on(data_dir: &Path) -> bool {
    system::exists(marker(data_dir))
}

/// `what` says what is not done, such as "applies no state".
pub fn refuse(data_dir: &Path, what: &str) -> Result<()> {
    if is_on(data_dir) {
        fail!(
            "Salt still manages this host, so Brine {what} here\nhint: `cutover.to_brine` switches it, and `state.compare_salt` compares the two first"
        );
    }
    Ok(())
}
