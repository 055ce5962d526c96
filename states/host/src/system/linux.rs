//! The real host.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Group, Uid, User};
use rustix::fs::{CWD, Dir, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::interface::{Id, Links, System};
use crate::error::Result;
use crate::process::{Command, Output};
use crate::stat::FileStat;

pub(super) struct Linux;

impl System for Linux {
    fn stat(&self, path: &Path) -> io::Result<FileStat> {
        fs::metadata(path).map(FileStat::from)
    }

    fn link_stat(&self, path: &Path) -> io::Result<FileStat> {
        fs::symlink_metadata(path).map(FileStat::from)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        fs::read_link(path)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn is_plain_folder(&self, path: &Path) -> bool {
        open_without_links(path, OFlags::PATH | OFlags::DIRECTORY).is_ok()
    }

    fn open(&self, path: &Path, links: Links) -> io::Result<File> {
        match links {
            Links::Follow => File::open(path),
            // A FIFO that was put in the file's place must not block this.
            Links::Refuse => {
                open_without_links(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from)
            }
        }
    }

    fn list(&self, folder: &Path, links: Links) -> io::Result<Vec<OsString>> {
        if links == Links::Refuse {
            return names_in(open_without_links(folder, OFlags::RDONLY | OFlags::DIRECTORY)?);
        }
        let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn own_ids(&self) -> (u32, u32) {
        (Uid::effective().as_raw(), Gid::effective().as_raw())
    }

    fn user(&self, id: Id) -> nix::Result<Option<User>> {
        match id {
            Id::Name(name) => User::from_name(name),
            Id::Number(uid) => User::from_uid(Uid::from_raw(uid)),
        }
    }

    fn group(&self, id: Id) -> nix::Result<Option<Group>> {
        match id {
            Id::Name(name) => Group::from_name(name),
            Id::Number(gid) => Group::from_gid(Gid::from_raw(gid)),
        }
    }

    fn groups_of(&self, user: &User) -> nix::Result<Vec<Gid>> {
        nix::unistd::getgrouplist(&CString::new(user.name.as_str()).unwrap_or_default(), user.gid)
    }

    fn output_of(&self, _: &Command) -> Option<Result<Output>> {
        None
    }
}

pub(crate) fn open_without_links(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    let opened = match rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // Kernels before 5.6, and some container profiles, have no `openat2`.
        Err(Errno::NOSYS | Errno::PERM) => match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => {
                let parent = open_without_links(parent, OFlags::PATH | OFlags::DIRECTORY)?;
                rustix::fs::openat(parent, name, flags, Mode::empty())
            }
            _ => rustix::fs::open(path, flags, Mode::empty()),
        },
        opened => opened,
    };
    opened.map_err(
        |cause| if cause == Errno::LOOP { io::Error::other("a symbolic link is in the way") } else { cause.into() },
    )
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
