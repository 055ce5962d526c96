//! Puts an archive's members in place. No link is followed on the way, not even one that the archive brings.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::members::{Archive, Kind, Stamp};
use crate::Result;
use crate::host::Writer;
use crate::host::checksum::Checksum;
use crate::host::files::Attributes;
use crate::host::path::RealPath;
use crate::typed::{Change, Effect, Report};

pub(super) struct Unpack {
    pub archive: Archive,
    pub root: RealPath,
    /// What the state asks for, which applies below `owned`.
    pub owner: Attributes,
    pub owned: Vec<RealPath>,
}

/// Names that were looked up already; `true` marks a user's.
type Accounts = HashMap<(bool, String), Option<u32>>;

impl Unpack {
    fn attributes(&self, host: &Writer, path: &RealPath, stamp: &Stamp, accounts: &mut Accounts) -> Attributes {
        let options = &self.archive.options;
        let is_root = rustix::process::geteuid().is_root();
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
        // Set-id bits only mean what the archive says under the owner that it names.
        let mask = if options.applies_umask {
            0o7000 | host.umask()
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
    fn apply(&self, host: &Writer, report: &mut Report) -> Result<()> {
        let mut accounts = Accounts::new();
        // The folders that were made, with what they get once they are full. Those that were there keep what they have.
        let mut made: BTreeMap<RealPath, (Attributes, Option<i64>)> = BTreeMap::new();
        let mut written = Vec::new();
        let unpacked = self.archive.read(host, &mut |relative, kind, stamp, content| {
            let path = self.root.below(&relative);
            let attributes = self.attributes(host, &path, &stamp, &mut accounts);
            let mut folder = self.root.clone();
            for part in relative.components().take(relative.components().count() - usize::from(kind != Kind::Folder)) {
                folder = folder.below(part);
                if !made.contains_key(&folder) && host.place_below(folder.clone())?.entry.is_none() {
                    let implied = self.attributes(host, &folder, &Stamp::default(), &mut accounts);
                    let mode = attributes.mode.filter(|_| folder == path).map(|mode| mode | 0o700);
                    host.make_folder(&folder, Attributes { mode, ..implied })?;
                    made.insert(folder.clone(), (implied, None));
                }
            }
            match kind {
                Kind::Folder => drop(made.entry(path).and_modify(|last| *last = (attributes, stamp.modified))),
                Kind::Link(target) => host.link(&path, &target, attributes)?,
                Kind::HardLink(original) => host.hard_link(&path, &self.root.below(original))?,
                Kind::File | Kind::FileOrLink => {
                    host.write(&path, content, attributes)?;
                    host.set_times(&path, None, stamp.modified)?;
                }
            }
            written.push(relative.display().to_string());
            Ok(())
        });
        let finished = made.iter().rev().try_for_each(|(folder, (attributes, modified))| {
            host.set_times(folder, None, *modified).and_then(|()| host.set_attributes(folder, *attributes))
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
    fn apply(&self, host: &Writer, _: &mut Report) -> Result<()> {
        host.data_folder("extracted")?;
        host.write(&host.place(&self.path)?.path, &mut self.checksum.to_string().as_bytes(), Attributes::default())
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}
