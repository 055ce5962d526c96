//! The system calls that change files. Each works relative to a folder that was opened without following links.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use crate::content::copy_stream;
use crate::error::{Error, Result};
use crate::fail;
use crate::files::Attributes;
use crate::handle::{Host, Writer};
use crate::path::{RealPath, entry};
use crate::stat::FileStat;
use crate::system::names_in;

/// Bounds the stack and the open folders while a tree is removed.
const MAX_DEPTH: u32 = 512;

/// Read from /proc, since `umask(2)` cannot tell without changing it for every thread.
static PROCESS_UMASK: LazyLock<u32> = LazyLock::new(|| {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    digits.and_then(|digits| u32::from_str_radix(digits.trim(), 8).ok()).unwrap_or(0o022)
});

fn chown(file: impl AsFd, name: &OsStr, owner: Attributes) -> io::Result<()> {
    if owner.uid.is_none() && owner.gid.is_none() {
        return Ok(());
    }
    let id = |id: Option<u32>| id.filter(|id| *id != u32::MAX);
    let (uid, gid) = (id(owner.uid).map(Uid::from_raw), id(owner.gid).map(Gid::from_raw));
    Ok(fs::chownat(file, name, uid, gid, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW)?)
}

/// `fchmod` refuses a handle that was opened only as a path, but its name below /proc serves.
fn chmod(path: &RealPath, handle: &OwnedFd, mode: u32) -> io::Result<()> {
    let mode = Mode::from_raw_mode(mode);
    Ok(match fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode) {
        Err(Errno::NOENT) => fs::fchmod(path.open(OFlags::RDONLY | OFlags::NONBLOCK)?, mode),
        changed => changed,
    }?)
}

fn set_attributes(path: &RealPath, wanted: Attributes) -> io::Result<()> {
    let handle = path.open(OFlags::PATH)?;
    let found = fs::fstat(&handle)?;
    let mode = wanted.mode.filter(|_| FileType::from_raw_mode(found.st_mode) != FileType::Symlink);
    if wanted.uid.is_some_and(|uid| uid != found.st_uid) || wanted.gid.is_some_and(|gid| gid != found.st_gid) {
        // During the change, neither the old owner nor the new one may gain a permission.
        if let Some(mode) = mode {
            chmod(path, &handle, found.st_mode & mode)?;
        }
        chown(&handle, OsStr::new(""), wanted)?;
    }
    mode.map_or(Ok(()), |mode| chmod(path, &handle, mode))
}

/// Carries over access lists and security labels, but nothing that vouches for the old content.
fn copy_extended_attributes(old: &File, new: &File) -> io::Result<()> {
    let mut names = vec![0; fs::flistxattr_query(old).unwrap_or(0)];
    let length = if names.is_empty() { 0 } else { fs::flistxattr(old, &mut names[..])? };
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        if ![&b"security.capability"[..], b"security.ima", b"security.evm"].contains(&name) {
            let mut value = vec![0; fs::fgetxattr_query(old, name)?];
            let length = fs::fgetxattr(old, name, &mut value[..])?;
            match fs::fsetxattr(new, name, &value[..length], XattrFlags::empty()) {
                Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP) if name.starts_with(b"security.") => {}
                set => set?,
            }
        }
    }
    Ok(())
}

fn remove_in(host: &Host, folder: &OwnedFd, name: &OsStr, depth: u32) -> io::Result<()> {
    match fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) if depth < MAX_DEPTH => {}
        Err(Errno::ISDIR) => return Err(io::Error::other("its folders are nested too deeply")),
        Err(Errno::NOENT) => return Ok(()),
        removed => return Ok(removed?),
    }
    host.check_running().map_err(io::Error::other)?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let inner = fs::openat(folder, name, flags, Mode::empty())?;
    for name in names_in(&inner)? {
        remove_in(host, &inner, &name, depth + 1)?;
    }
    Ok(fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?)
}

/// Has `make` create a uniquely named file beside `path`, which then replaces it. A failure leaves no trace.
fn replace(host: &Writer, path: &RealPath, make: impl FnOnce(&OwnedFd, &OsStr) -> io::Result<()>) -> io::Result<()> {
    let (folder, neighbour) = (path.open_folder()?, host.draft_name(&path.folder()));
    let replaced =
        make(&folder, &neighbour).and_then(|()| match fs::renameat(&folder, &neighbour, &folder, path.name()) {
            Err(Errno::BUSY) => overwrite_mount_point(&path.folder().below(&neighbour), path),
            renamed => Ok(renamed?),
        });
    if replaced.is_err() {
        let _ = fs::unlinkat(&folder, &neighbour, AtFlags::empty());
    }
    replaced
}

/// A file that is mounted over, as a container's /etc/hosts is, can only be written in place.
fn overwrite_mount_point(finished: &RealPath, path: &RealPath) -> io::Result<()> {
    let mut source = finished.open_file()?;
    let mut file = File::from(path.open(OFlags::WRONLY | OFlags::NONBLOCK)?);
    set_attributes(path, Attributes::of(&source.metadata()?.into()))?;
    io::copy(&mut source, &mut file)?;
    let length = file.stream_position()?;
    file.set_len(length)?;
    file.sync_data()?;
    Ok(fs::unlinkat(finished.open_folder()?, finished.name(), AtFlags::empty())?)
}

/// Passes over each piece that is all zeros.
struct WithHoles<'a>(&'a mut File);

impl Write for WithHoles<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        static ZEROS: [u8; 64 << 10] = [0; 64 << 10];
        if ZEROS.starts_with(bytes) {
            self.0.seek_relative(bytes.len() as i64).map(|()| bytes.len())
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Writer<'_> {
    pub fn umask(&self) -> u32 {
        self.umask.unwrap_or(*PROCESS_UMASK)
    }

    pub fn set_attributes(&self, path: &RealPath, attributes: Attributes) -> Result<()> {
        set_attributes(path, attributes).map_err(|cause| Error::cannot("set the owner and mode of", path, cause))
    }

    pub fn make_folder(&self, path: &RealPath, attributes: Attributes) -> Result<()> {
        let make = || {
            let folder = path.open_folder()?;
            match fs::mkdirat(&folder, path.name(), Mode::RWXU) {
                // A parallel state may need the same parent.
                Err(Errno::EXIST) if path.open(OFlags::PATH | OFlags::DIRECTORY).is_ok() => return Ok(()),
                made => made?,
            }
            let inherited = fs::fstat(&folder)?.st_mode & Mode::SGID.bits();
            let mode = attributes.mode.unwrap_or(0o777 & !self.umask() | inherited);
            set_attributes(path, Attributes { mode: Some(mode), ..attributes })
        };
        make().map_err(|cause| Error::cannot("make the folder", path, cause))
    }

    /// Replaces `path` in one step. Attributes that are not given are those of the file that was there.
    pub fn write(&self, path: &RealPath, content: &mut dyn Read, attributes: Attributes) -> Result<()> {
        self.write_with(path, attributes, |file| copy_stream(self, content, file))
    }

    /// Like [`Writer::write`], but long runs of zeros take no room on the disk.
    pub fn write_sparse(&self, path: &RealPath, content: &mut dyn Read, attributes: Attributes) -> Result<()> {
        self.write_with(path, attributes, |file| {
            copy_stream(self, content, &mut WithHoles(file))?;
            let length = file.stream_position()?;
            file.set_len(length)
        })
    }

    fn write_with(
        &self,
        path: &RealPath,
        attributes: Attributes,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<()> {
        let old = entry(path)?.filter(FileStat::is_file);
        let attributes = old.as_ref().map_or(attributes, |old| attributes.copied_from(old));
        let mode = attributes.mode.unwrap_or(0o666 & !self.umask());
        let written = replace(self, path, |folder, name| {
            let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(fs::openat(folder, name, flags, Mode::from_raw_mode(mode & 0o600))?);
            chown(&file, OsStr::new(""), attributes)?;
            if let Some(Ok(old)) = old.as_ref().map(|_| path.open_file()) {
                copy_extended_attributes(&old, &file)?;
            }
            fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777))?;
            fill(&mut file)?;
            if mode > 0o777 {
                // Writing clears the set-id bits, and half a program must not have them.
                fs::fchmod(&file, Mode::from_raw_mode(mode))?;
            }
            // A crash can lose data only if the file had content before, so only then is it synced.
            if old.as_ref().is_some_and(|old| old.size > 0) { file.sync_data() } else { Ok(()) }
        });
        written.map_err(|cause| Error::cannot("write", path, cause))
    }

    /// Writes to a file that cannot be replaced, such as one below `/proc/sys`.
    pub fn write_in_place(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        std::fs::write(path, content)
    }

    pub fn link(&self, path: &RealPath, target: &Path, owner: Attributes) -> Result<()> {
        let linked = replace(self, path, |folder, name| {
            fs::symlinkat(target, folder, name)?;
            chown(folder, name, owner)
        });
        linked.map_err(|cause| Error::cannot("make the link", path, cause))
    }

    pub fn hard_link(&self, path: &RealPath, original: &RealPath) -> Result<()> {
        let linked = original.open_folder().and_then(|from| {
            let identity = |path| entry(path).ok().flatten().map(|found| (found.dev, found.ino));
            if identity(path).is_some() && identity(path) == identity(original) {
                return Ok(());
            }
            replace(self, path, |folder, name| Ok(fs::linkat(from, original.name(), folder, name, AtFlags::empty())?))
        });
        linked.map_err(|cause| Error::cannot("make the hard link", path, cause))
    }

    pub fn remove(&self, path: &RealPath) -> Result<()> {
        if path.parent().is_none() {
            fail!("refusing to remove /");
        }
        let removed = path.open_folder().and_then(|folder| remove_in(self, &folder, path.name(), 0));
        removed.map_err(|cause| Error::cannot("remove", path, cause))
    }

    /// Moves `from` to `to`. Whatever is at `to` stays until its replacement is whole.
    pub fn rename(&self, from: &RealPath, to: &RealPath) -> Result<()> {
        let failed = |cause| Error::cannot(&format!("move {} to", from.display()), to, cause);
        let rename = |from: &RealPath, to: &RealPath| -> io::Result<()> {
            Ok(fs::renameat(from.open_folder()?, from.name(), to.open_folder()?, to.name())?)
        };
        let Err(cause) = rename(from, to) else { return Ok(()) };
        match Errno::from_io_error(&cause) {
            Some(Errno::XDEV) => self.copy_tree(from, to, Attributes::default()).and_then(|()| self.remove(from)),
            Some(Errno::ISDIR | Errno::NOTDIR | Errno::NOTEMPTY | Errno::EXIST) if !from.starts_with(to) => {
                let aside = to.folder().below(self.draft_name(&to.folder()));
                rename(to, &aside).map_err(failed)?;
                if let Err(cause) = rename(from, to) {
                    rename(&aside, to).map_err(failed)?;
                    return Err(failed(cause));
                }
                self.remove(&aside)
            }
            _ => Err(failed(cause)),
        }
    }

    /// Copies a file, a link or a tree beside `to`, and only then puts it there.
    pub fn copy_tree(&self, from: &RealPath, to: &RealPath, wanted: Attributes) -> Result<()> {
        let staged = to.folder().below(self.draft_name(&to.folder()));
        let copied = self.copy_entries(from, &staged, wanted).and_then(|()| self.rename(&staged, to));
        if copied.is_err() {
            let _ = self.remove(&staged);
        }
        copied
    }

    fn copy_entries(&self, from: &RealPath, to: &RealPath, wanted: Attributes) -> Result<()> {
        // Folders get their attributes last: until then nobody else can enter, and a read-only one can be filled.
        let mut folders = Vec::new();
        let mut copy = |source: &RealPath, found: &FileStat, wanted: Attributes| {
            let copy = to.below(source.strip_prefix(from).unwrap_or(source));
            let attributes = wanted.copied_from(found);
            if found.is_dir() {
                self.make_folder(&copy, Attributes { mode: Some(0o700), ..Attributes::default() })?;
                folders.push((copy, attributes));
                Ok(())
            } else if found.is_symlink() {
                self.link(&copy, &self.link_target(source)?, attributes)
            } else {
                let mut file = source.open_file().map_err(|cause| Error::cannot("read", source, cause))?;
                self.write(&copy, &mut file, attributes)
            }
        };
        let root = entry(from)?.ok_or_else(|| crate::path::not_found(from))?;
        copy(from, &root, wanted)?;
        if root.is_dir() {
            self.walk(from, |visited| {
                copy(visited.path, visited.entry, Attributes { mode: None, ..wanted }).map(|()| true)
            })?;
        }
        folders.iter().rev().try_for_each(|(folder, attributes)| self.set_attributes(folder, *attributes))
    }

    pub fn set_times(&self, path: &RealPath, accessed: Option<i64>, modified: Option<i64>) -> Result<()> {
        let time = |seconds: Option<i64>| Timespec {
            tv_sec: seconds.unwrap_or(0),
            tv_nsec: seconds.map_or(fs::UTIME_NOW, |_| 0),
        };
        let times = Timestamps { last_access: time(accessed), last_modification: time(modified) };
        let set = path
            .open_folder()
            .and_then(|folder| Ok(fs::utimensat(folder, path.name(), &times, AtFlags::SYMLINK_NOFOLLOW)?));
        set.map_err(|cause| Error::cannot("set the times of", path, cause))
    }
}
