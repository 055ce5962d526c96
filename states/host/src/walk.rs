//! Visits a tree of folders without ever following a link.

use std::io;

use crate::error::{Error, Result};
use crate::handle::Host;
use crate::path::{RealPath, entry};
use crate::stat::FileStat;
use crate::system::{self, Links};

pub struct Visited<'a> {
    pub path: &'a RealPath,
    pub entry: &'a FileStat,
    /// The folder that holds it.
    pub folder: &'a FileStat,
    /// 0 for what lies directly in the root.
    pub depth: u32,
}

impl Host {
    /// Calls `visit` for everything below `root`, a folder before its content. It answers whether to enter a folder.
    pub fn walk(&self, root: &RealPath, mut visit: impl FnMut(Visited) -> Result<bool>) -> Result<()> {
        let mut pending: Vec<_> = entry(root)?.map(|found| (root.clone(), found, 0)).into_iter().collect();
        while let Some((path, folder, depth)) = pending.pop() {
            self.check_running()?;
            let names = match system::ask(|system| system.list(&path, Links::Refuse)) {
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
