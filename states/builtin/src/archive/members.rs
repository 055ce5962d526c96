//! Reads the members of an archive as a stream, each with a path that cannot leave the target.

use std::ffi::OsStr;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use brine_api::{Error, ReadHandle, Result, WriteHandle, choice, fail};
use brine_host::content::{Content, copy_stream};
use brine_host::own_files;
use brine_host::process::Command;
use tar::EntryType;

use super::compression::decompressed;
use super::options::Options;
use super::pax::Records;

const MAX_LINK_BYTES: u64 = 4096;

choice! {
    pub(super) enum Format { Tar = "tar", Zip = "zip" }
}

impl Format {
    pub(super) fn of_name(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        match name.rsplit('.').collect::<Vec<_>>()[..] {
            ["zip", _, ..] => Some(Self::Zip),
            ["tar" | "tgz" | "tbz" | "tbz2" | "txz" | "tlz" | "tzst", _, ..] | [_, "tar", _, ..] => Some(Self::Tar),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Folder,
    File,
    Link(PathBuf),
    HardLink(PathBuf),
    /// A file or a link: the list that `tar` prints does not say which.
    FileOrLink,
}

#[derive(Default)]
pub(super) struct Stamp {
    pub mode: Option<u32>,
    pub modified: Option<i64>,
    pub is_sparse: bool,
    /// Numbers, and names where the archive has them.
    pub user: Option<(u32, Option<String>)>,
    pub group: Option<(u32, Option<String>)>,
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(PathBuf, Kind, Stamp, &mut dyn Read) -> Result<()>;

pub(super) struct Archive {
    pub name: String,
    pub content: Content,
    pub format: Format,
    pub options: Options,
    pub password: Option<String>,
}

impl Archive {
    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(format!("cannot read the archive {}: {}", self.name, cause.to_string().escape_debug()))
    }

    /// The member's path within the target; `None` if the options strip all of it.
    fn confine(&self, raw: &[u8], kind: &Kind) -> Result<Option<PathBuf>> {
        let path = Path::new(OsStr::from_bytes(raw));
        if raw.contains(&0) || path.components().any(|part| !matches!(part, Component::Normal(_) | Component::CurDir)) {
            fail!("the member {} of {} would land outside the target folder", path.display(), self.name);
        }
        let kept: PathBuf = match self.options.flatten {
            true if *kind == Kind::Folder => return Ok(None),
            true => path.file_name().into_iter().collect(),
            false => path.components().skip(self.options.strip).filter(|part| *part != Component::CurDir).collect(),
        };
        Ok(Some(kept).filter(|path| path.file_name().is_some()))
    }

    /// Each member in order.
    pub(super) fn list(&self, host: &ReadHandle) -> Result<Vec<(PathBuf, Kind)>> {
        let mut members = Vec::new();
        if !self.options.foreign.is_empty() {
            let listing =
                host.query(self.host_tar(host, ["--list", "--show-transformed-names", "--quoting-style=literal"])?)?;
            for name in listing.lines() {
                let kind = if name.ends_with('/') { Kind::Folder } else { Kind::FileOrLink };
                members.extend(self.confine(name.as_bytes(), &kind)?.map(|path| (path, kind)));
            }
            return Ok(members);
        }
        self.read_natively(host, &mut |path, kind, _, _| {
            members.push((path, kind));
            Ok(())
        })?;
        Ok(members)
    }

    /// Finds damage before anything is changed. A tar archive needs no such pass, since listing it has read it all.
    pub(super) fn verify(&self, host: &ReadHandle) -> Result<()> {
        if self.format == Format::Tar {
            return Ok(());
        }
        self.read_zip(host, &mut |_, _, _, content| {
            copy_stream(host, content, &mut io::sink()).map_err(|cause| self.damaged(cause))
        })
    }

    pub(super) fn read(&self, host: &WriteHandle, visit: Visit) -> Result<()> {
        if self.options.foreign.is_empty() {
            self.read_natively(host, visit)
        } else {
            self.read_through_tar(host, visit)
        }
    }

    fn read_natively(&self, host: &ReadHandle, visit: Visit) -> Result<()> {
        match self.format {
            Format::Tar => self.read_tar(host, visit),
            Format::Zip => self.read_zip(host, visit),
        }
    }

    fn read_tar(&self, host: &ReadHandle, visit: Visit) -> Result<()> {
        let damaged = |cause: io::Error| self.damaged(cause);
        let mut archive = tar::Archive::new(decompressed(self.content.open()?.0).map_err(damaged)?);
        let mut is_empty = true;
        for entry in archive.entries().map_err(damaged)? {
            host.context.check_running()?;
            is_empty = false;
            let mut entry = entry.map_err(damaged)?;
            if entry.header().entry_type() == EntryType::XGlobalHeader {
                continue;
            }
            let records = Records::of(&mut entry).map_err(damaged)?;
            let (name, target) = (
                records.name.clone().unwrap_or_else(|| entry.path_bytes().into_owned()),
                entry.link_name_bytes().unwrap_or_default().into_owned(),
            );
            let header = entry.header();
            let kind = match header.entry_type() {
                EntryType::Directory => Kind::Folder,
                EntryType::Regular if name.ends_with(b"/") => Kind::Folder,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File,
                EntryType::Symlink => Kind::Link(OsStr::from_bytes(&target).into()),
                EntryType::Link => Kind::HardLink(self.confine(&target, &Kind::File)?.unwrap_or_default()),
                _ => fail!("the member {} of {} is a device or a pipe", String::from_utf8_lossy(&name), self.name),
            };
            let account = |id: io::Result<u64>, name: Option<&[u8]>| {
                let name = name.filter(|name| !name.is_empty()).map(|name| String::from_utf8_lossy(name).into_owned());
                Some((u32::try_from(id.ok()?).ok()?, name))
            };
            let stamp = Stamp {
                mode: header.mode().ok().map(|mode| mode & 0o7777),
                modified: records.modified.or_else(|| i64::try_from(header.mtime().ok()?).ok()),
                is_sparse: records.sparse_size.is_some() || header.entry_type() == EntryType::GNUSparse,
                user: account(header.uid(), records.user.as_deref().or(header.username_bytes())),
                group: account(header.gid(), records.group.as_deref().or(header.groupname_bytes())),
            };
            if let Some(path) = self.confine(&name, &kind)? {
                let stored_size = entry.size();
                visit(path, kind, stamp, &mut records.content(&mut entry, stored_size).map_err(damaged)?)?;
            }
        }
        if is_empty && self.content.open()?.1 == 0 {
            return Err(self.damaged("it is an empty file"));
        }
        // A compressor's checksum comes last.
        copy_stream(host, &mut archive.into_inner(), &mut io::sink()).map_err(damaged)
    }

    fn read_zip(&self, host: &ReadHandle, visit: Visit) -> Result<()> {
        let mut archive =
            zip::ZipArchive::new(BufReader::new(self.content.open_file()?)).map_err(|cause| self.damaged(cause))?;
        for index in 0..archive.len() {
            host.context.check_running()?;
            let options = zip::ZipReadOptions::new().password(self.password.as_deref().map(str::as_bytes));
            let mut entry = archive.by_index_with_options(index, options).map_err(|cause| self.damaged(cause))?;
            let kind = if entry.is_symlink() {
                let mut target = Vec::new();
                (&mut entry).take(MAX_LINK_BYTES).read_to_end(&mut target).map_err(|cause| self.damaged(cause))?;
                Kind::Link(OsStr::from_bytes(&target).into())
            } else if entry.is_dir() {
                Kind::Folder
            } else {
                Kind::File
            };
            let made_on_unix = entry.system() == zip::System::Unix;
            let stamp = Stamp {
                mode: entry.unix_mode().map(|mode| mode & 0o777).filter(|mode| made_on_unix && *mode != 0),
                ..Stamp::default()
            };
            let name = entry.name().map_err(|cause| self.damaged(cause))?.into_owned();
            if let Some(path) = self.confine(name.as_bytes(), &kind)? {
                visit(path, kind, stamp, &mut entry)?;
            }
        }
        Ok(())
    }

    fn host_tar<const N: usize>(&self, host: &ReadHandle, operation: [&str; N]) -> Result<Command> {
        let command = host.tool("tar")?.with(operation).args(["--force-local", "--file"]).args(self.content.path());
        Ok(command.args(&self.options.foreign))
    }

    /// Has the host's `tar` unpack into a private folder, and reads the members back from there.
    fn read_through_tar(&self, host: &WriteHandle, visit: Visit) -> Result<()> {
        let staging = host.data_folder("staging")?;
        let folder = own_files::temporary_folder(&staging, ".tmp")
            .map_err(|cause| Error::cannot("make a folder in", &staging, cause))?;
        host.writer().run(&Command { cwd: Some(folder.path().into()), ..self.host_tar(host, ["--extract"])? })?;
        let root = host.inspect(folder.path())?.path;
        let read = host.walk(&root, |visited| {
            let (entry, name) = (visited.entry, visited.path.strip_prefix(&root).unwrap_or(visited.path));
            let (user, group) = (Some((entry.uid, None)), Some((entry.gid, None)));
            let (mode, is_sparse) = (Some(entry.mode & 0o7777), entry.blocks * 512 < entry.size);
            let stamp = Stamp { mode, modified: Some(entry.mtime), is_sparse, user, group };
            let (kind, content) = match entry {
                entry if entry.is_dir() => (Kind::Folder, "".into()),
                entry if entry.is_symlink() => (Kind::Link(host.link_target(visited.path)?), "".into()),
                _ => (Kind::File, Content::Local(visited.path.clone())),
            };
            if let Some(path) = self.confine(name.as_os_str().as_bytes(), &kind)? {
                visit(path, kind, stamp, &mut content.open()?.0)?;
            }
            Ok(true)
        });
        read.and(host.writer().remove(&root))
    }
}
