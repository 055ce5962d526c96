//! Locks on resources. They keep apart the states of different runs, and states whose resources are known only at run
//! time.
//!
//! Each resource is one byte of a file. The kernel frees it when its holder ends, however that happens.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use brine_proto::Digest;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use crate::error::{Error, Result};
use crate::handle::Host;

const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Locks the named resources, waiting visibly for those in use. They are held until the file is dropped.
pub fn acquire(host: &Host, mut names: Vec<String>) -> Result<Option<File>> {
    names.retain(|name| !host.held_locks.contains(name));
    if names.is_empty() {
        return Ok(None);
    }
    let path = host.settings().data_dir.join("resources.lock");
    let unusable = |error| Error::cannot("lock", &path, error);
    let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&path).map_err(unusable)?;
    // Everyone takes them in one order, so two holders cannot wait for each other.
    names.sort();
    for name in names {
        let try_lock = || try_lock_byte(&file, Digest::of(name.as_bytes()).prefix() >> 2).map_err(unusable);
        if !try_lock()? {
            host.waiting_for(&format!("{name}, which another state is using"), || {
                while !try_lock()? {
                    host.sleep(RETRY_PAUSE)?;
                }
                Result::<()>::Ok(())
            })?;
        }
    }
    Ok(Some(file))
}

fn try_lock_byte(file: &File, offset: u64) -> io::Result<bool> {
    let range = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: offset as _,
        l_len: 1,
        l_pid: 0,
    };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&range)) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
