//! Paths whose links were resolved by a check, and that a change then opens without following any.
//!
//! So a link that appears between the two, or anywhere below the root of a recursive change, makes the change fail
//! instead of redirecting it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::error::{Error, Lack, Result};
use crate::fail;
use crate::handle::Host;
use crate::stat::FileStat;
use crate::system::{self, Links};

const MAX_LINKS: u32 = 40;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RealPath(PathBuf);

impl RealPath {
    /// `relative` must hold no `..`.
    pub fn below(&self, relative: impl AsRef<Path>) -> Self {
        let names = relative.as_ref().components().filter(|part| matches!(part, Component::Normal(_)));
        Self(self.0.components().chain(names).collect())
    }

    pub fn folder(&self) -> Self {
        Self(self.0.parent().unwrap_or(&self.0).to_owned())
    }

    pub fn with_suffix(&self, suffix: &str) -> Self {
        let mut name = self.name().to_owned();
        name.push(suffix.replace('/', "_"));
        self.folder().below(name)
    }

    pub fn text(&self) -> String {
        self.0.display().to_string()
    }

    pub(crate) fn name(&self) -> &OsStr {
        self.0.file_name().unwrap_or(OsStr::new("."))
    }

    pub(crate) fn open(&self, flags: OFlags) -> io::Result<OwnedFd> {
        system::open_without_links(&self.0, flags)
    }

    pub(crate) fn open_folder(&self) -> io::Result<OwnedFd> {
        self.folder().open(OFlags::PATH | OFlags::DIRECTORY)
    }

    /// Opens a regular file to read. A FIFO put in its place cannot block this.
    pub fn open_file(&self) -> io::Result<File> {
        let file = system::ask(|system| system.open(self, Links::Refuse))?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }
}

impl Deref for RealPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for RealPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

/// A path and what is there now.
#[derive(Clone, Debug)]
pub struct PathInfo {
    pub path: RealPath,
    /// The status of the path itself, even if that is a link.
    pub entry: Option<FileStat>,
    /// The folders above it that do not exist, outermost first.
    pub missing_parents: Vec<RealPath>,
    /// Whether something that is not a folder is where the outermost missing folder would be.
    pub is_blocked: bool,
}

impl PathInfo {
    pub fn is_folder(&self) -> bool {
        self.entry.as_ref().is_some_and(FileStat::is_dir)
    }

    pub fn is_file(&self) -> bool {
        self.entry.as_ref().is_some_and(FileStat::is_file)
    }

    pub fn is_link(&self) -> bool {
        self.entry.as_ref().is_some_and(FileStat::is_symlink)
    }

    pub fn existing(&self) -> Result<&FileStat> {
        self.entry.as_ref().ok_or_else(|| not_found(&self.path))
    }
}

pub fn not_found(path: &Path) -> Error {
    unready(path, format!("{} does not exist", path.display()))
}

/// A failure that an earlier change to `path` could prevent, which a dry run takes into account.
pub fn unready(path: &Path, message: String) -> Error {
    Error::lacking(Lack::Path(path.to_owned()), message)
}

/// `None` if nothing is there; an error if that could not be told.
pub(crate) fn entry(path: &Path) -> Result<Option<FileStat>> {
    match system::link_stat(path) {
        Ok(entry) => Ok(Some(entry)),
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(cause) => Err(Error::cannot("look at", path, cause)),
    }
}

fn resolve(path: &Path, follow_last: bool, links: &mut u32) -> Result<PathBuf> {
    let mut real = PathBuf::from("/");
    let mut parts = path.components().peekable();
    while let Some(part) = parts.next() {
        match part {
            Component::ParentDir => drop(real.pop()),
            Component::Normal(name) => real.push(name),
            _ => {}
        }
        if parts.peek().is_none() && !follow_last {
            break;
        }
        if let Some(link) = entry(&real)?.filter(FileStat::is_symlink) {
            *links += 1;
            if *links > MAX_LINKS {
                fail!("cannot resolve {}: too many levels of symbolic links", real.display());
            }
            let written = system::ask(|system| system.read_link(&real))
                .map_err(|cause| Error::cannot("read the link", &real, cause))?;
            let target = resolve(&real.parent().unwrap_or(&real).join(written), true, links)?;
            refuse_if_planted(&real, &link, &target)?;
            real = target;
        }
    }
    Ok(real)
}

/// A link that another user could have put there may only lead to what that user owns.
fn refuse_if_planted(path: &Path, link: &FileStat, target: &Path) -> Result<()> {
    let trusted = |uid: u32| uid == 0 || uid == system::own_uid();
    if trusted(link.uid) {
        return Ok(());
    }
    let folder = entry(path.parent().unwrap_or(path))?;
    if folder.is_some_and(|folder| trusted(folder.uid) && folder.mode & 0o022 == 0) {
        return Ok(());
    }
    let nearest = target.ancestors().find_map(|ancestor| entry(ancestor).transpose()).transpose()?;
    if nearest.is_some_and(|nearest| nearest.uid == link.uid) {
        return Ok(());
    }
    fail!(
        "refusing to follow the link {}: it belongs to {}, who does not own its target {}",
        path.display(),
        crate::accounts::user_name(link.uid),
        target.display()
    )
}

fn inspect_resolved(path: RealPath) -> Result<PathInfo> {
    let (mut missing_parents, mut is_blocked) = (Vec::new(), false);
    for ancestor in path.ancestors().skip(1) {
        match entry(ancestor)? {
            Some(found) if found.is_dir() => break,
            found => is_blocked = found.is_some(),
        }
        missing_parents.insert(0, RealPath(ancestor.to_owned()));
    }
    Ok(PathInfo { entry: entry(&path)?, path, missing_parents, is_blocked })
}

impl Host {
    /// What `path` leads to, through every link.
    pub fn inspect(&self, path: &Path) -> Result<PathInfo> {
        let path_info = self.inspect_link(path)?;
        if path_info.is_link() {
            inspect_resolved(RealPath(resolve(&path_info.path, true, &mut 0)?))
        } else {
            Ok(path_info)
        }
    }

    /// What is at `path` itself, through the links of its folders only.
    pub fn inspect_link(&self, path: &Path) -> Result<PathInfo> {
        let path = RealPath(std::path::absolute(path).map_err(|cause| Error::cannot("resolve", path, cause))?);
        if path.components().all(|part| part != Component::ParentDir)
            && system::ask(|system| system.is_plain_folder(&path.folder()))
        {
            let path = RealPath(path.components().collect());
            return Ok(PathInfo { entry: entry(&path)?, path, missing_parents: Vec::new(), is_blocked: false });
        }
        inspect_resolved(RealPath(resolve(&path, false, &mut 0)?))
    }

    /// What is at `path`, for a caller that has already checked its folders.
    pub fn inspect_below(&self, path: RealPath) -> Result<PathInfo> {
        Ok(PathInfo { entry: entry(&path)?, path, missing_parents: Vec::new(), is_blocked: false })
    }

    pub fn link_target(&self, path: &Path) -> Result<PathBuf> {
        system::ask(|system| system.read_link(path)).map_err(|cause| Error::cannot("read the link", path, cause))
    }

    /// Like [`Host::exists`], but a path that cannot be looked at is an error.
    pub fn leads_somewhere(&self, path: &Path) -> Result<bool> {
        match system::stat(path) {
            Err(cause) if matches!(Errno::from_io_error(&cause), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {
                Ok(false)
            }
            answer => answer.map(|_| true).map_err(|cause| Error::cannot("look at", path, cause)),
        }
    }

    /// Whether `path` leads to anything.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        system::exists(path)
    }

    /// A small file of the system's own, such as one below `/proc`; `None` if there is none.
    pub fn read_system_file(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        match system::read(&path) {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(cause) => Err(Error::cannot("read", path, cause)),
        }
    }

    /// The paths in a folder, sorted; none if there is no such folder.
    pub fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        match system::list(&folder) {
            Ok(names) => Ok(names.into_iter().map(|name| folder.as_ref().join(name)).collect()),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(cause) => Err(Error::cannot("list", folder, cause)),
        }
    }
}
