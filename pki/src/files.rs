use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::PkiError;

pub(crate) fn read(path: &Path) -> Result<Option<String>, PkiError> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(|error| PkiError::file(path, error)),
    }
}

/// Reads a file, first creating it privately and atomically if there is none. If two processes race, both read the
/// winner's.
pub(crate) fn read_or_create(path: &Path, content: impl FnOnce() -> String) -> Result<String, PkiError> {
    if let Some(text) = read(path)? {
        return Ok(text);
    }
    match write_beside(path, &content()).and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder(path).and_then(|()| fs::read_to_string(path)),
    }
    .map_err(|error| PkiError::file(path, error))
}

pub(crate) fn replace(path: &Path, content: &str) -> Result<(), PkiError> {
    let replaced = write_beside(path, content).and_then(|file| Ok(file.persist(path)?));
    replaced.and_then(|_| sync_folder(path)).map_err(|error| PkiError::file(path, error))
}

/// A missing `from` is no error, since another process may have renamed it first.
pub(crate) fn rename_if_there(from: &Path, to: &Path) -> Result<(), PkiError> {
    match fs::rename(from, to) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => sync_folder(to),
    }
    .map_err(|error| PkiError::file(to, error))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

fn write_beside(path: &Path, content: &str) -> io::Result<NamedTempFile> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder_of(path))?;
    let mut file = NamedTempFile::new_in(folder_of(path))?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}
