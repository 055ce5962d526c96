//! Tells without a survey that large trees have not changed.
//!
//! The kernel queues an inotify event before the call that made the change returns, so an empty queue proves that no
//! edit has been finished. Each file has a watch of its own, since its folder does not hear of a write through another
//! hard link. What inotify cannot report is looked at again each time: where the roots and the links lead, and the
//! mounts.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::survey::{Entry, Source, Survey};

/// Smaller trees are surveyed within a millisecond or two.
const FEWEST_ENTRIES: usize = 1000;
/// ext4, XFS, Btrfs, tmpfs, ZFS, F2FS and overlayfs. Other file systems may be changed by another host or by a daemon.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x2fc1_2fc1, 0xf2f5_2010, 0x794c_7630];

pub(crate) struct Sentinel {
    inotify: OwnedFd,
    /// The roots, the hidden folders and the links, each with the device and the inode that it led to.
    ends: Vec<(PathBuf, Option<(u64, u64)>)>,
    mounts: Vec<u8>,
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn mounts() -> Option<Vec<u8>> {
    std::fs::read("/proc/self/mountinfo").ok()
}

/// Half of the user's watches are left for other programs.
fn most_watches() -> Option<usize> {
    Some(std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?.trim().parse::<usize>().ok()? / 2)
}

impl Sentinel {
    /// Watches all that the surveys found; `None` if that is not possible or not worth it. A change from before the
    /// watches were set goes unnoticed, so the caller must then survey once more.
    pub(crate) fn post(trees: &[(&Source, &Survey)], looking_at: &dyn Fn(&Path)) -> Option<Self> {
        let roots = || trees.iter().flat_map(|(_, survey)| survey.roots());
        let entries: usize = roots().map(|root| root.entries.len() + 1).sum();
        if entries < FEWEST_ENTRIES || entries > most_watches()? {
            return None;
        }
        let mut ends: Vec<PathBuf> = trees.iter().flat_map(|(source, _)| source.hidden.clone()).collect();
        let mut watched: Vec<_> = roots().flat_map(|root| root.folders.clone()).collect();
        for root in roots() {
            ends.push(root.path.clone());
            for ((name, _), entry) in &root.entries {
                match entry {
                    Entry::File(stamp) => watched.push((root.path.join(name), *stamp)),
                    Entry::Link(_) => ends.push(root.path.join(name)),
                    Entry::Folder => {}
                }
            }
        }
        let mut devices = HashSet::new();
        for (path, _) in watched.iter().filter(|(_, stamp)| devices.insert(stamp.device)) {
            looking_at(path);
            LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::statfs(path).ok()?.f_type as u32)).then_some(())?;
        }
        let end = |path: PathBuf| {
            looking_at(&path);
            let identity = identity(&path);
            (path, identity)
        };
        let (mounts, ends) = (mounts()?, ends.into_iter().map(end).collect());
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let changes = WatchFlags::ALL_EVENTS - WatchFlags::ACCESS - WatchFlags::OPEN - WatchFlags::CLOSE_NOWRITE;
        for (path, _) in &watched {
            looking_at(path);
            inotify::add_watch(&inotify, path, changes).ok()?;
        }
        Some(Self { inotify, ends, mounts })
    }

    pub(crate) fn is_undisturbed(&self, looking_at: &dyn Fn(&Path)) -> bool {
        let leads_to_the_same = |(path, before): &(PathBuf, _)| {
            looking_at(path);
            identity(path) == *before
        };
        // The queue comes last, so that the trees are known to have been unchanged while the rest was looked at.
        self.ends.iter().all(leads_to_the_same)
            && mounts().is_some_and(|now| now == self.mounts)
            && rustix::io::ioctl_fionread(&self.inotify) == Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn notices_each_way_of_changing_a_tree_and_no_reading() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |path: &str| scratch.path().join(path);
        for folder in ["one/deep/er", "two", "outside/v1", "outside/v2"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        (0..FEWEST_ENTRIES).for_each(|number| fs::write(at(&format!("one/deep/er/{number}")), "old").unwrap());
        ["outside/v1/file", "outside/v2/file"].iter().for_each(|file| fs::write(at(file), "old").unwrap());
        let switch = |link: &str, target: &str| {
            symlink(target, at("new")).unwrap();
            fs::rename(at("new"), at(link)).unwrap();
        };
        switch("root", "one");
        switch("outside/current", "v1");
        switch("one/link", "../outside/current/file");
        switch("one/dangling", "../outside/later");
        let roots = [("base".to_owned(), vec![at("root"), at("missing")])].into();
        let source = Source { roots, hidden: Vec::new(), ignored: Vec::new() };
        let changes: [&dyn Fn(); 11] = [
            &|| fs::write(at("one/deep/er/1"), "new").unwrap(),
            &|| fs::write(at("one/deep/added"), "new").unwrap(),
            &|| fs::remove_file(at("one/deep/er/2")).unwrap(),
            &|| fs::set_permissions(at("one/deep/er/3"), fs::Permissions::from_mode(0o700)).unwrap(),
            &|| fs::hard_link(at("one/deep/er/4"), at("outside/hard")).unwrap(),
            &|| fs::write(at("outside/hard"), "new").unwrap(),
            &|| fs::write(at("outside/v1/file"), "new").unwrap(),
            &|| switch("outside/current", "v2"),
            &|| fs::write(at("outside/later"), "new").unwrap(),
            &|| fs::create_dir(at("missing")).unwrap(),
            &|| switch("root", "two"),
        ];
        for (number, change) in changes.iter().enumerate() {
            let sentinel = Sentinel::post(&[(&source, &Survey::take(&source, &|_| {}).unwrap())], &|_| {}).unwrap();
            fs::read(at("one/deep/er/0")).unwrap();
            assert!(sentinel.is_undisturbed(&|_| {}), "before change {number}");
            change();
            assert!(!sentinel.is_undisturbed(&|_| {}), "after change {number}");
        }
    }
}
