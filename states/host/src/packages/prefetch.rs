//! Downloads packages into apt's cache ahead of their transaction. It takes none of apt's locks.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::apt::BY_NAME;
use super::forecast::as_requested;
use super::joint::Installation;
use super::manager::Settings;
use crate::error::{Error, Result};
use crate::handle::Host;
use crate::process::Command;

/// apt drops to this user to download.
const SANDBOX_USER: &str = "_apt";

impl Host {
    /// Whether this is apt, and the job has fetched its lists since the repositories last changed.
    pub fn can_prefetch_packages(&self, settings: &Settings) -> bool {
        self.has_apt() && self.refreshed(settings).is_some_and(|made| made.succeeded)
    }

    /// Fetches the packages and the dependencies that they will probably bring. apt verifies each, and refuses one that
    /// is not signed.
    pub fn prefetch_packages(&self, installation: &Installation) -> Result<()> {
        let Installation { settings, packages } = installation;
        let word = |name: &String| as_requested(name, packages);
        let download = self.tool("apt-get")?.with(BY_NAME).option("-t", settings.fromrepo.as_ref());
        let download = settings.with_environment(download.arg("download"));
        let coming = self.forecast(std::slice::from_ref(installation))?.packages;
        let archives = self.apt_archives()?;
        let listed = self.query(download.clone().args(["--print-uris", "--"]).args(coming.iter().map(word)))?;
        let is_missing = |line: &&str| {
            let is_local = ["'file:", "'copy:", "'cdrom:"].iter().any(|scheme| line.starts_with(scheme));
            !is_local && line.split(' ').nth(1).is_some_and(|file| !self.exists(archives.join(file)))
        };
        let missing = listed.lines().filter(is_missing).filter_map(|line| line.split(' ').nth(1)?.split('_').next());
        let missing: BTreeSet<&str> = missing.collect();
        let wanted: Vec<_> =
            coming.iter().filter(|name| missing.contains(name.split(':').next().unwrap_or(name))).map(word).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        // The refresh has shown that the repositories answer.
        self.note_progress();
        // A transaction must never find half a file, and `apt-get clean` expects no folder among the archives.
        let parent = archives.parent().unwrap_or(&archives);
        let failed = |cause| Error::cannot("download into", parent, cause);
        let folder = tempfile::Builder::new().prefix("brine-").tempdir_in(parent).map_err(failed)?;
        std::os::unix::fs::chown(folder.path(), Some(self.user(SANDBOX_USER)?.uid.as_raw()), None).map_err(failed)?;
        self.query(Command { cwd: Some(folder.path().into()), ..download.arg("--").args(wanted) })?;
        move_archives(folder.path(), &archives).map_err(failed)
    }

    fn apt_archives(&self) -> Result<PathBuf> {
        let setting = self.query(self.tool("apt-config")?.with(["shell", "FOLDER", "Dir::Cache::archives/d"]))?;
        let folder = setting.trim().strip_prefix("FOLDER='").and_then(|rest| rest.strip_suffix('\''));
        folder.map(PathBuf::from).ok_or_else(|| Error::new("apt has no folder for archives"))
    }
}

fn move_archives(from: &Path, to: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_file() && entry.path().extension().is_some_and(|extension| extension == "deb") {
            fs::rename(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
