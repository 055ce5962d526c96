//! What the roots hold at one look, without their content. Two equal surveys show that nothing changed between them.

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brine_proto::glob;

use crate::folders::{Found, walk};
use crate::{Roots, TreeError};

/// The folders that a snapshot is taken of.
#[derive(Clone)]
pub struct Source {
    pub roots: Roots,
    /// Left out even where they lie inside a root, or are linked from one.
    pub hidden: Vec<PathBuf>,
    /// Globs on paths below a root, which are left out too.
    pub ignored: Vec<String>,
}

/// The change time is the kernel's, so an edit that restores size and modification time still shows.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stamp {
    pub(crate) device: u64,
    inode: u64,
    pub(crate) size: u64,
    pub(crate) mode: u32,
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let (changed, mode) = ((metadata.ctime(), metadata.ctime_nsec()), metadata.mode() & 0o7777);
        Self { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), mode, changed }
    }

    /// Zero for a time that is still to come, since the clocks of a file server and of this host may differ.
    pub(crate) fn age(self) -> Duration {
        let changed = SystemTime::UNIX_EPOCH + Duration::new(self.changed.0.max(0) as u64, self.changed.1 as u32);
        changed.elapsed().unwrap_or_default()
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Entry {
    File(Stamp),
    Folder,
    Link(String),
}

#[derive(Default)]
pub(crate) struct Survey {
    /// For each environment, its roots in order.
    pub(crate) environments: Vec<(String, Vec<Root>)>,
}

pub(crate) struct Root {
    pub(crate) path: PathBuf,
    /// By path, and by whether it is a link, since what a link leads to has the link's path.
    pub(crate) entries: BTreeMap<(String, bool), Entry>,
    /// With the root itself, unless that is missing. They show when something was last removed.
    pub(crate) folders: Vec<(PathBuf, Stamp)>,
}

impl Survey {
    /// `looking_at` is called with each path before it is touched.
    pub(crate) fn take(source: &Source, looking_at: &dyn Fn(&Path)) -> Result<Self, TreeError> {
        let survey_root = |path: &PathBuf| {
            let mut root = Root { path: path.clone(), entries: BTreeMap::new(), folders: Vec::new() };
            let mut enters = |name: &str, local_path: &Path| {
                looking_at(local_path);
                !source.ignored.iter().any(|pattern| glob::matches(pattern, name))
            };
            looking_at(path);
            walk(std::slice::from_ref(path), &source.hidden, &mut enters, &mut |name, found| {
                let entry = match found {
                    Found::File(metadata) => Entry::File(Stamp::of(metadata)),
                    Found::Link(target) => Entry::Link(target),
                    Found::Folder(metadata) => {
                        root.folders.push((path.join(name), Stamp::of(metadata)));
                        Entry::Folder
                    }
                };
                root.entries.insert((name.to_owned(), matches!(entry, Entry::Link(_))), entry);
            })?;
            root.folders.extend(path.metadata().map(|metadata| (path.clone(), Stamp::of(&metadata))));
            Ok(root)
        };
        let environments = source
            .roots
            .iter()
            .map(|(name, roots)| Ok((name.clone(), roots.iter().map(survey_root).collect::<Result<_, TreeError>>()?)));
        Ok(Self { environments: environments.collect::<Result<_, TreeError>>()? })
    }

    pub(crate) fn roots(&self) -> impl Iterator<Item = &Root> {
        self.environments.iter().flat_map(|(_, roots)| roots)
    }

    /// The files that `earlier` did not have as they are now.
    pub(crate) fn changed_files<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (PathBuf, Stamp)> + 'a {
        let mut earlier_roots = earlier.roots();
        self.roots().flat_map(move |root| {
            let earlier = earlier_roots.next();
            root.entries.iter().filter_map(move |(key, entry)| match entry {
                Entry::File(stamp) if earlier.and_then(|root| root.entries.get(key)) != Some(entry) => {
                    Some((root.path.join(&key.0), *stamp))
                }
                _ => None,
            })
        })
    }

    /// The folders that `earlier` did not have as they are now.
    pub(crate) fn changed_folders(&self, earlier: &Self) -> impl Iterator<Item = &(PathBuf, Stamp)> {
        let known: HashSet<&(PathBuf, Stamp)> = earlier.roots().flat_map(|root| &root.folders).collect();
        let changed: Vec<_> = self.roots().flat_map(|root| &root.folders).filter(|it| !known.contains(it)).collect();
        changed.into_iter()
    }

    /// A path at which two surveys of one source differ.
    pub(crate) fn difference(&self, other: &Self) -> Option<PathBuf> {
        let (ours, theirs) = self.roots().zip(other.roots()).find(|(ours, theirs)| ours.entries != theirs.entries)?;
        let lacking = |one: &Root, other: &Root| {
            let found = one.entries.iter().find(|(key, entry)| other.entries.get(key) != Some(entry));
            found.map(|((name, _), _)| one.path.join(name))
        };
        lacking(ours, theirs).or_else(|| lacking(theirs, ours))
    }

    /// How long ago the latest change since `earlier` was made; `None` if there was none.
    pub(crate) fn quiet_for(&self, earlier: &Self) -> Option<Duration> {
        if !earlier.environments.is_empty() && self.difference(earlier).is_none() {
            return None;
        }
        // Between two renames a root is missing, and nothing shows since when.
        let has_gone = |(now, before): (&Root, &Root)| now.folders.is_empty() && !before.folders.is_empty();
        if self.roots().zip(earlier.roots()).any(has_gone) {
            return Some(Duration::ZERO);
        }
        let files = self.changed_files(earlier).map(|(_, stamp)| stamp);
        files.chain(self.changed_folders(earlier).map(|(_, stamp)| *stamp)).map(Stamp::age).min()
    }
}
