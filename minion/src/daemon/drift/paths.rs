//! Watches paths, whether or not they are there, and says which of them something has touched.
//!
//! Each folder above a path is watched for its entries, so that a path is noticed when it, or a folder above it, appears,
//! goes or is replaced. The path itself is watched for its attributes and its content, so that a busy neighbour wakes
//! nobody.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use brine_api::watch::{Extent, Watch};
use rustix::fs::inotify::{ReadFlags, WatchFlags};

use crate::inotify::{Inotify, Notice, folders_below};

const ENTRIES: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE).union(WatchFlags::MOVE_SELF);
const OWN: WatchFlags = WatchFlags::ATTRIB.union(WatchFlags::MOVE_SELF);
/// A tree is watched as far as this many of its entries reach.
const MAX_TREE_ENTRIES: usize = 20_000;
const MAX_WATCHES: usize = 50_000;

pub(super) struct Paths {
    pub(super) inotify: Inotify,
    /// What is watched, sorted. A target is named by its place here.
    pub(super) targets: Vec<Watch>,
    /// The targets at each path. A target that is reached through a link is at the link's end too.
    places: BTreeMap<PathBuf, Vec<usize>>,
    by_watch: HashMap<i32, Vec<PathBuf>>,
    most_watches: usize,
    /// Why something is not watched, if anything is not.
    pub(super) trouble: Option<String>,
}

impl Paths {
    pub(super) fn new(targets: Vec<Watch>) -> io::Result<Self> {
        // The other programs of this user need watches too.
        let limit =
            std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok().and_then(|it| it.trim().parse().ok());
        let most_watches = limit.map_or(MAX_WATCHES, |limit: usize| MAX_WATCHES.min(limit / 2));
        let (places, by_watch, trouble) = Default::default();
        let mut paths = Self { inotify: Inotify::new()?, targets, places, by_watch, most_watches, trouble };
        paths.arm(0..paths.targets.len());
        Ok(paths)
    }

    fn watch(&mut self, path: &Path, flags: WatchFlags) {
        let added = if self.by_watch.len() < self.most_watches {
            self.inotify.watch(path, flags)
        } else {
            Err(io::Error::other(format!("{} paths are watched already", self.most_watches)))
        };
        match added {
            Ok(Some(watch)) => {
                let paths = self.by_watch.entry(watch).or_insert_with(|| Vec::with_capacity(1));
                if !paths.iter().any(|known| known == path) {
                    paths.push(path.to_owned());
                }
            }
            Ok(None) => {}
            Err(error) => self.note_trouble(format!("{} is not watched: {error}", path.display())),
        }
    }

    fn note_trouble(&mut self, trouble: String) {
        if self.trouble.is_none() {
            tracing::warn!("drift may go unnoticed, since {trouble}");
            self.trouble = Some(trouble);
        }
    }

    fn watch_tree(&mut self, path: &Path) {
        let flags = ENTRIES | OWN | WatchFlags::MODIFY;
        self.watch(path, flags);
        let (folders, is_whole) = folders_below(path, MAX_TREE_ENTRIES);
        folders.iter().for_each(|folder| self.watch(folder, flags));
        if !is_whole {
            self.note_trouble(format!("{} has more than {MAX_TREE_ENTRIES} entries", path.display()));
        }
    }

    /// Watches these targets as the host has them now. Trees come last, since they can use up the watches.
    fn arm(&mut self, targets: impl IntoIterator<Item = usize>) {
        let (mut folders, mut trees) = (HashSet::new(), Vec::new());
        for target in targets {
            let Watch { path, extent } = self.targets[target].clone();
            let real = path.canonicalize().ok().filter(|real| *real != path);
            for place in [path.clone()].into_iter().chain(real) {
                for folder in place.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
                    if !folders.contains(folder) {
                        self.watch(folder, ENTRIES);
                        folders.insert(folder.to_owned());
                    }
                }
                let here = self.places.entry(place).or_insert_with(|| Vec::with_capacity(1));
                here.extend((!here.contains(&target)).then_some(target));
            }
            match extent {
                Extent::Entry => self.watch(&path, OWN),
                Extent::Content => self.watch(&path, OWN | WatchFlags::MODIFY),
                Extent::Tree => trees.push(path),
            }
        }
        trees.iter().for_each(|tree| self.watch_tree(tree));
    }

    /// The targets that have been touched since the last call.
    pub(super) fn touched(&mut self) -> BTreeSet<usize> {
        let (mut touched, mut replaced) = (BTreeSet::new(), BTreeSet::new());
        for Notice { watch, flags, name } in self.inotify.read().unwrap_or_default() {
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                replaced.extend(0..self.targets.len());
            }
            // A watch ends with its file, or when something is unmounted.
            let has_gone = flags.intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF);
            let watched = if has_gone { self.by_watch.remove(&watch) } else { self.by_watch.get(&watch).cloned() };
            if flags.contains(ReadFlags::MOVE_SELF) {
                self.inotify.unwatch(watch);
            }
            let appears = flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
            for path in
                watched.into_iter().flatten().map(|path| name.as_ref().map_or(path.clone(), |name| path.join(name)))
            {
                let above = path.ancestors().filter_map(|folder| self.places.get(folder)).flatten();
                let trees: Vec<usize> =
                    above.copied().filter(|target| self.targets[*target].extent == Extent::Tree).collect();
                if has_gone || appears || flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
                    let from_here = self.places.range::<Path, _>((Bound::Included(&*path), Bound::Unbounded));
                    replaced.extend(
                        from_here.take_while(|(place, _)| place.starts_with(&path)).flat_map(|(_, targets)| targets),
                    );
                } else {
                    let matters = |target: &&usize| {
                        flags.contains(ReadFlags::ATTRIB) || self.targets[**target].extent != Extent::Entry
                    };
                    touched.extend(self.places.get(&path).into_iter().flatten().filter(matters));
                }
                if appears && flags.contains(ReadFlags::ISDIR) && !trees.is_empty() {
                    self.watch_tree(&path);
                }
                touched.extend(trees);
            }
        }
        self.arm(replaced.iter().copied());
        touched.extend(replaced);
        touched
    }
}
