//! Puts an archive's members in place. No link is followed on the way, not even one that the archive brings.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use brine_api::{Change, Error, ReadHandle, Report, Result, WriteHandle};
use brine_host::checksum::Checksum;
use brine_host::files::Attributes;
use brine_host::path::RealPath;
use brine_host::{Effect, system};

use super::members::{Archive, Kind, Stamp};

pub(super) struct Unpack {
    pub archive: Archive,
    pub root: RealPath,
    /// What the state asks for, which applies below `owned`.
    pub owner: Attributes,
    pub owned: Vec<RealPath>,
    /// The folders that an unfinished attempt made, relative to `root`.
    pub made_earlier: BTreeSet<PathBuf>,
}

/// Names that were looked up already; `true` marks a user's.
type Accounts = HashMap<(bool, String), Option<u32>>;

impl Unpack {
    fn attributes(&self, host: &WriteHandle, path: &RealPath, stamp: &Stamp, accounts: &mut Accounts) -> Attributes {
        let options = &self.archive.options;
        let is_root = system::own_uid() == 0;
        let mut number = |is_user: bool, account: &Option<(u32, Option<String>)>| {
            let (number, name) = account.as_ref().filter(|_| is_root && !options.ignores_owners)?;
            let named = name.as_ref().filter(|_| !options.numeric_owners).and_then(|name| {
                *accounts
                    .entry((is_user, name.clone()))
                    .or_insert_with(|| if is_user { host.uid(name) } else { host.gid(name) }.ok())
            });
            Some(named.unwrap_or(*number))
        };
        let (uid, gid) = (number(true, &stamp.user), number(false, &stamp.group));
        // Set-id bits are kept only if the file gets the owner that the archive names.
        let mask = if options.applies_umask {
            0o7000 | host.writer().umask()
        } else if uid.is_none() {
            0o6000
        } else {
            0
        };
        let stored = Attributes { uid, gid, mode: stamp.mode.filter(|_| options.takes_modes).map(|mode| mode & !mask) };
        if self.owned.iter().any(|top| path.starts_with(top)) { self.owner.taking_over(stored) } else { stored }
    }
}

impl Change for Unpack {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let mut accounts = Accounts::new();
        // The new folders, with the attributes that they get once they are filled. Existing folders keep their own.
        let mut made: BTreeMap<RealPath, (Attributes, Option<i64>)> = BTreeMap::new();
        let mut written = Vec::new();
        let unpacked = self.archive.read(host, &mut |relative, kind, stamp, content| {
            let path = self.root.below(&relative);
            let attributes = self.attributes(host, &path, &stamp, &mut accounts);
            let mut folder = self.root.clone();
            for part in relative.components().take(relative.components().count() - usize::from(kind != Kind::Folder)) {
                folder = folder.below(part);
                let is_ours = || folder.strip_prefix(&self.root).is_ok_and(|name| self.made_earlier.contains(name));
                if !made.contains_key(&folder) && (is_ours() || host.inspect_below(folder.clone())?.entry.is_none()) {
                    let implied = self.attributes(host, &folder, &Stamp::default(), &mut accounts);
                    let mode = attributes.mode.filter(|_| folder == path).map(|mode| mode | 0o700);
                    host.writer().make_folder(&folder, Attributes { mode, ..implied })?;
                    made.insert(folder.clone(), (implied, None));
                }
            }
            match kind {
                Kind::Folder => drop(made.entry(path).and_modify(|last| *last = (attributes, stamp.modified))),
                Kind::Link(target) => host.writer().link(&path, &target, attributes)?,
                Kind::HardLink(original) => host.writer().hard_link(&path, &self.root.below(original))?,
                Kind::File | Kind::FileOrLink => {
                    if stamp.is_sparse {
                        host.writer().write_sparse(&path, content, attributes)?;
                    } else {
                        host.writer().write(&path, content, attributes)?;
                    }
                    host.writer().set_times(&path, None, stamp.modified)?;
                }
            }
            written.push(relative.display().to_string());
            Ok(())
        });
        let finished = made.iter().rev().try_for_each(|(folder, (attributes, modified))| {
            host.writer()
                .set_times(folder, None, *modified)
                .and_then(|()| host.writer().set_attributes(folder, *attributes))
        });
        unpacked
            .and(finished)
            .inspect_err(|_| report.changes.extend((!written.is_empty()).then_some(("extracted_files", written))))
    }

    fn effect(&self) -> Effect<'_> {
        Effect::Tree(&self.root)
    }
}

/// Notes which archive was unpacked.
pub(super) struct Remember {
    pub path: PathBuf,
    pub checksum: Checksum,
}

impl Change for Remember {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        host.data_folder("extracted")?;
        host.writer().write(
            &host.inspect(&self.path)?.path,
            &mut self.checksum.to_string().as_bytes(),
            Attributes::default(),
        )
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}

/// A marker file that exists while an archive is being unpacked, so that what a failure or a kill leaves is not taken
/// for complete. It lists the folders that are being made.
pub(super) enum Progress {
    Begin(PathBuf, BTreeSet<PathBuf>),
    End(PathBuf),
}

impl Progress {
    /// The folders in the note at `path`, if there is one.
    pub(super) fn unfinished(host: &ReadHandle, path: &Path) -> Result<Option<BTreeSet<PathBuf>>> {
        if !host.exists(path) {
            return Ok(None);
        }
        let note = system::read(path).map_err(|cause| Error::cannot("read", path, cause))?;
        Ok(Some(note.split(|byte| *byte == 0).map(|name| OsStr::from_bytes(name).into()).collect()))
    }
}

impl Change for Progress {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        host.data_folder("extracted")?;
        match self {
            Self::Begin(path, folders) => {
                let names: Vec<_> = folders.iter().map(|name| name.as_os_str().as_bytes()).collect();
                host.writer().write(&host.inspect(path)?.path, &mut &names.join(&0)[..], Attributes::default())
            }
            Self::End(path) => host.writer().remove(&host.inspect(path)?.path),
        }
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}
