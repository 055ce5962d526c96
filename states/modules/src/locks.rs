//! Keeps the states of different runs, and those whose resources are known only at run time, off one resource.
//!
//! Each resource is one byte of a file. The kernel frees it when its holder ends, however that happens.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use brine_proto::Digest;

use crate::state::Resource;
use crate::{Context, Error, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub fn describe(resource: &Resource) -> String {
    match resource {
        Resource::PackageManager => "the package manager".to_owned(),
        Resource::UserDatabase => "the user database".to_owned(),
        Resource::Path(path) => path.components().collect::<std::path::PathBuf>().display().to_string(),
        Resource::Named(name) => name.clone(),
    }
}

/// Takes all the resources, waiting visibly for those in use. They are held until the file is dropped.
pub fn acquire(context: &Context, resources: &[Resource]) -> Result<Option<File>> {
    if resources.is_empty() {
        return Ok(None);
    }
    let path = context.job.settings.data_dir.join("resources.lock");
    let unusable = |error| Error::cannot("lock", &path, error);
    let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&path).map_err(unusable)?;
    // Everyone takes them in one order, so two holders cannot wait for each other.
    let mut names: Vec<String> = resources.iter().map(describe).collect();
    names.sort();
    for name in names {
        let try_lock = || try_lock_byte(&file, Digest::of(name.as_bytes()).prefix() >> 2).map_err(unusable);
        if !try_lock()? {
            context.waiting_for(&format!("{name}, which another state is using"), || {
                while !try_lock()? {
                    context.sleep(RETRY_PAUSE)?;
                }
                Result::<()>::Ok(())
            })?;
        }
    }
    Ok(Some(file))
}

#[allow(unsafe_code, reason = "rustix has no open file description locks")]
fn try_lock_byte(file: &File, offset: u64) -> io::Result<bool> {
    // SAFETY: all zeroes is a valid flock, and fcntl only reads it.
    let status = unsafe {
        let mut range: libc::flock = std::mem::zeroed();
        (range.l_type, range.l_start, range.l_len) = (libc::F_WRLCK as _, offset as _, 1);
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const range)
    };
    match io::Error::last_os_error() {
        _ if status == 0 => Ok(true),
        error if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        error => Err(error),
    }
}
