//! Reads the files that configure repositories.

use std::path::{Path, PathBuf};

use brine_api::text::TextFile;
use brine_api::{ReadHandle, Result};
use brine_host::system;

pub(super) struct RepositoryFile {
    /// As the package manager finds it, which may be through a link.
    pub(super) path: PathBuf,
    pub(super) file: TextFile,
}

/// The files that may configure repositories: `first`, which need not exist, and those of `folders` that are read.
pub(super) fn read_files(
    host: &ReadHandle,
    first: impl IntoIterator<Item = PathBuf>,
    folders: &[&str],
    is_read: fn(&Path) -> bool,
) -> Result<Vec<RepositoryFile>> {
    let mut paths: Vec<_> = first.into_iter().collect();
    for folder in folders {
        paths.extend(host.list(folder)?.into_iter().filter(|path| is_read(path) && system::is_file(path)));
    }
    let mut files: Vec<RepositoryFile> = Vec::new();
    for path in paths {
        let file = host.text_file(&path)?;
        if files.iter().all(|known| known.file.path_info.path != file.path_info.path) {
            files.push(RepositoryFile { path, file });
        }
    }
    Ok(files)
}
