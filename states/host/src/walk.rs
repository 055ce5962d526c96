//! Visits a tree of folders without ever following a link.

use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Dir, OFlags};

use crate::error::{Error, Result};
use crate::handle::Host;
use crate::path::{RealPath, entry};

pub struct Visited<'a> {
    pub path: &'a RealPath,
    pub entry: &'a Metadata,
    /// The folder that holds it.
    pub folder: &'a Metadata,
    /// 0 for what lies directly in the root.
    pub depth: u32,
}

pub(crate) fn names_in(folder: impl AsFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for found in Dir::read_from(folder)? {
        let found = found?;
        let name = found.file_name().to_bytes();
        if name != b"." && name != b".." {
            names.push(OsStr::from_bytes(name).to_owned());
        }
    }
    names.sort();
    Ok(names)
}

impl Host {
    /// Calls `visit` for everything below `root`, a folder before its content. It answers whether to enter a folder.
    pub fn walk(&self, root: &RealPath, mut visit: impl FnMut(Visited) -> Result<bool>) -> Result<()> {
        let mut pending: Vec<_> = entry(root)?.map(|found| (root.clone(), found, 0)).into_iter().collect();
        while let Some((path, folder, depth)) = pending.pop() {
            self.check_running()?;
            let names = match path.open(OFlags::RDONLY | OFlags::DIRECTORY).and_then(names_in) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                names => names.map_err(|cause| Error::cannot("list", &path, cause))?,
            };
            for name in names {
                let path = path.below(name);
                let Some(entry) = entry(&path)? else { continue };
                if visit(Visited { path: &path, entry: &entry, folder: &folder, depth })? && entry.is_dir() {
                    pending.push((path, entry, depth + 1));
                }
            }
        }
        Ok(())
    }
}
