//! Files of Brine's own, in its `data_dir` or in temporary folders. Nobody else can write there, so unlike
//! [`Writer`](crate::Writer) these calls take no precautions against links.

use std::fs::{self, DirBuilder, DirEntry, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
pub use tempfile::TempDir;

use crate::error::{Error, Result};

/// A finished file beside `path`, ready to take its place.
fn draft(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content).map(|()| file)
}

/// Replaces a file in one step. Its content may be lost in a crash.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    Ok(draft(path, content)?.into_temp_path().persist(path)?)
}

/// Replaces a file in one step, once the new content is on the disk. Makes the folder if needed.
pub fn replace_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let file = draft(path, content)?;
    file.as_file().sync_all()?;
    Ok(file.into_temp_path().persist(path)?)
}

/// Removes a file that need not exist. After a failure, it only takes up room.
pub fn discard(path: &Path) {
    let _ = fs::remove_file(path);
}

/// Makes `path` a private program with this content. Comparing each time repairs what a crash has damaged.
pub fn ensure_program(path: &Path, content: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == content) {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let file = draft(path, content)?;
    file.as_file().set_permissions(Permissions::from_mode(0o700))?;
    // A file cannot be run while it is open for writing.
    Ok(file.into_temp_path().persist(path)?)
}

/// A folder in `parent` that only Brine's user can enter, and that is removed when dropped.
pub fn temporary_folder(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

/// Restarts the age that [`remove_older_than`] goes by. After a failure, the path is only removed sooner.
pub fn mark_used(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

/// Removes each file or folder in `folder` that has not been modified for `age`. What cannot be removed stays.
pub fn remove_older_than(folder: &Path, age: Duration) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(found) = entry.metadata() else { continue };
        if found.modified().is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age)) {
            let _ = if found.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) };
        }
    }
}

/// A folder with one small file for each record. The names survive a crash, though the content may not.
pub struct Records(pub PathBuf);

impl Records {
    /// Each record's name and content. Content that cannot be read is empty.
    pub fn all(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let record = |entry: DirEntry| {
            (entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path()).unwrap_or_default())
        };
        match fs::read_dir(&self.0).and_then(|entries| entries.map(|entry| entry.map(record)).collect()) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            records => records.map_err(|cause| Error::cannot("read", &self.0, cause)),
        }
    }

    /// Adds the records that are not there yet, and returns their names.
    pub fn add(&self, mut names: Vec<String>, content: &[u8]) -> Result<Vec<String>> {
        names.retain(|name| !self.0.join(name).exists());
        fs::create_dir_all(&self.0)
            .and_then(|()| names.iter().try_for_each(|name| fs::write(self.0.join(name), content)))
            .and_then(|()| File::open(&self.0)?.sync_all())
            .map_err(|cause| Error::cannot("write to", &self.0, cause))?;
        Ok(names)
    }

    pub fn remove(&self, names: &[String]) -> Result<()> {
        names.iter().map(|name| self.0.join(name)).try_for_each(|path| match fs::remove_file(&path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::cannot("remove", path, cause)),
            _ => Ok(()),
        })
    }
}
