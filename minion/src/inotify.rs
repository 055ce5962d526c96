//! inotify, for the beacon and for drift.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// Something that is written all the time must not keep the reader for ever.
const MAX_NOTICES_PER_READ: usize = 20_000;

pub(crate) struct Inotify(OwnedFd);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Notice {
    pub(crate) watch: i32,
    pub(crate) flags: ReadFlags,
    /// The entry of a watched folder. `None` is the watched path itself.
    pub(crate) name: Option<OsString>,
}

impl Inotify {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Adds to what the path is watched for. `None` if it is not there.
    pub(crate) fn watch(&self, path: &Path, flags: WatchFlags) -> io::Result<Option<i32>> {
        match inotify::add_watch(&self.0, path, flags | WatchFlags::MASK_ADD) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(Errno::NOSPC) => Err(io::Error::other("the limit fs.inotify.max_user_watches is reached")),
            added => Ok(Some(added?)),
        }
    }

    pub(crate) fn unwatch(&self, watch: i32) {
        let _ = inotify::remove_watch(&self.0, watch);
    }

    /// Waits until this or the other file can be read.
    pub(crate) fn wait(&self, other: Option<BorrowedFd<'_>>, timeout: Option<Duration>) {
        await_readable(other.into_iter().chain([std::os::fd::AsFd::as_fd(&self.0)]), timeout);
    }

    pub(crate) fn read(&self) -> io::Result<Vec<Notice>> {
        let (mut buffer, mut notices) = ([MaybeUninit::uninit(); 4096], Vec::new());
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        while notices.len() < MAX_NOTICES_PER_READ || !reader.is_buffer_empty() {
            match reader.next() {
                Ok(event) => {
                    let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
                    notices.push(Notice { watch: event.wd(), flags: event.events(), name });
                }
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(notices)
    }
}

pub(crate) fn await_readable<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Option<Duration>) {
    let mut polled: Vec<_> = files.into_iter().map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
    let _ = poll(&mut polled, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
}

/// The folders below a path, without following links, and whether that is all of them. It looks at `most` entries.
pub(crate) fn folders_below(path: &Path, mut most: usize) -> (Vec<PathBuf>, bool) {
    let (mut folders, mut next) = (vec![path.to_owned()], 0);
    while let Some(entries) = folders.get(next).map(|folder| folder.read_dir()) {
        next += 1;
        for entry in entries.into_iter().flatten().flatten() {
            let Some(left) = most.checked_sub(1) else { return (folders.split_off(1), false) };
            most = left;
            folders.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
        }
    }
    (folders.split_off(1), true)
}
