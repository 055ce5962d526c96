//! What is mounted.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::handle::Host;

const ESCAPES: [(&str, &str); 4] = [("\\", "\\134"), (" ", "\\040"), ("\t", "\\011"), ("\n", "\\012")];

/// A field as fstab and the kernel write it.
pub fn escape(field: &str) -> String {
    ESCAPES.iter().fold(field.to_owned(), |field, (plain, escaped)| field.replace(plain, escaped))
}

pub fn unescape(field: &str) -> String {
    ESCAPES.iter().rfold(field.to_owned(), |field, (plain, escaped)| field.replace(escaped, plain))
}

pub struct Mount {
    pub source: String,
    pub point: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

impl Host {
    pub fn mounts(&self) -> Result<Vec<Mount>> {
        let mount = |line: &str| {
            let mut fields = line.split(' ').map(unescape);
            let (source, point, kind) = (fields.next()?, fields.next()?.into(), fields.next()?);
            Some(Mount { source, point, kind, options: fields.next()?.split(',').map(str::to_owned).collect() })
        };
        Ok(self.read_system_file("/proc/self/mounts")?.unwrap_or_default().lines().filter_map(mount).collect())
    }

    /// The mount at `point`; the uppermost if several are stacked.
    pub fn mount_at(&self, point: &Path) -> Result<Option<Mount>> {
        Ok(self.mounts()?.into_iter().rfind(|mount| mount.point == point))
    }
}
