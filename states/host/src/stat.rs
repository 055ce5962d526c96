//! What `stat` says of a file, as plain data that a test can make up.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use rustix::fs::FileType;

/// The fields have the names and the meanings of those in `struct stat`.
#[derive(Clone, Debug, Default)]
pub struct FileStat {
    pub dev: u64,
    pub ino: u64,
    /// The file's type and its permission bits.
    pub mode: u32,
    pub nlink: u64,
    pub uid: u32,
    pub gid: u32,
    pub rdev: u64,
    pub size: u64,
    pub blocks: u64,
    pub atime: i64,
    pub mtime: i64,
    pub mtime_nsec: i64,
    pub ctime: i64,
    pub ctime_nsec: i64,
}

impl FileStat {
    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_file(&self) -> bool {
        self.file_type() == FileType::RegularFile
    }

    pub fn is_dir(&self) -> bool {
        self.file_type() == FileType::Directory
    }

    pub fn is_symlink(&self) -> bool {
        self.file_type() == FileType::Symlink
    }

    pub fn modified(&self) -> Option<SystemTime> {
        let seconds = Duration::from_secs(self.mtime.unsigned_abs());
        let whole = if self.mtime < 0 { UNIX_EPOCH.checked_sub(seconds) } else { UNIX_EPOCH.checked_add(seconds) };
        whole?.checked_add(Duration::from_nanos(self.mtime_nsec.unsigned_abs()))
    }

    /// Whether it is a regular file that someone may run.
    pub fn is_executable(&self) -> bool {
        self.is_file() && self.mode & 0o111 != 0
    }
}

impl From<Metadata> for FileStat {
    fn from(found: Metadata) -> Self {
        Self {
            dev: found.dev(),
            ino: found.ino(),
            mode: found.mode(),
            nlink: found.nlink(),
            uid: found.uid(),
            gid: found.gid(),
            rdev: found.rdev(),
            size: found.size(),
            blocks: found.blocks(),
            atime: found.atime(),
            mtime: found.mtime(),
            mtime_nsec: found.mtime_nsec(),
            ctime: found.ctime(),
            ctime_nsec: found.ctime_nsec(),
        }
    }
}
