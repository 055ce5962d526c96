//! Signs that a program is in the middle of changing the tree, although it has been quiet for a moment.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::survey::{Stamp, Survey};

/// A temporary file of rsync's that has not grown for this long was left behind by a crash.
const LONGEST_TRANSFER_PAUSE: Duration = Duration::from_secs(120);

/// The lock of a git command that has changed files since it began, or the temporary file of an rsync.
pub(crate) fn unfinished_update(survey: &Survey, earlier: &Survey) -> Option<PathBuf> {
    if let Some((path, _)) = survey.changed_files(earlier).find(|(path, stamp)| is_rsync_temporary(path, *stamp)) {
        return Some(path);
    }
    let in_folders = survey.changed_files(earlier).filter_map(|(path, stamp)| Some((path.parent()?.to_owned(), stamp)));
    // The age of the latest change at or below each folder.
    let (mut real_paths, mut latest) = (HashMap::new(), HashMap::<PathBuf, Duration>::new());
    for (folder, stamp) in in_folders.chain(survey.changed_folders(earlier).cloned()) {
        let (real, age) =
            (real_paths.entry(folder).or_insert_with_key(|folder| folder.canonicalize().ok()), stamp.age());
        for above in real.iter().flat_map(|real| real.ancestors()) {
            latest.entry(above.to_owned()).and_modify(|known| *known = age.min(*known)).or_insert(age);
        }
    }
    latest.into_iter().find_map(|(folder, age)| {
        let lock = git_folder(&folder)?.join("index.lock");
        // `git commit` holds the lock for as long as its editor is open, and changes no file.
        (Stamp::of(&lock.metadata().ok()?).age() >= age).then_some(lock)
    })
}

/// In a submodule or a second work tree, `.git` is a file that names the folder.
fn git_folder(work_tree: &Path) -> Option<PathBuf> {
    let path = work_tree.join(".git");
    if path.metadata().ok()?.is_dir() {
        return Some(path);
    }
    Some(work_tree.join(std::fs::read_to_string(path).ok()?.strip_prefix("gitdir: ")?.trim_end()))
}

/// rsync writes `name` as `.name.Ab3xYz`, private to its owner, or with `--delay-updates` into `.~tmp~`.
fn is_rsync_temporary(path: &Path, stamp: Stamp) -> bool {
    let is_named_so = |stem: &OsStr, ending: &[u8]| {
        let looks_random = ending.iter().all(u8::is_ascii_alphanumeric) && !ending.iter().all(u8::is_ascii_lowercase);
        stem.as_bytes().starts_with(b".") && ending.len() == 6 && looks_random
    };
    let is_draft = path.file_stem().zip(path.extension()).is_some_and(|(stem, end)| is_named_so(stem, end.as_bytes()));
    let is_delayed = path.parent().is_some_and(|folder| folder.ends_with(".~tmp~"));
    (is_delayed || (is_draft && stamp.mode.trailing_zeros() >= 6)) && stamp.age() < LONGEST_TRANSFER_PAUSE
}

/// Knows which files have been written to and not closed since, in the folders that it has been shown.
pub(crate) struct OpenFiles {
    /// `None` where the user has used up the kernel's instances.
    inotify: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    open: HashSet<PathBuf>,
}

impl OpenFiles {
    pub(crate) fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let inotify = inotify.inspect_err(|error| tracing::warn!("cannot watch the trees for open files: {error}"));
        Self { inotify: inotify.ok(), folders: HashMap::new(), open: HashSet::new() }
    }

    pub(crate) fn watch(&mut self, folder: &Path) {
        let events = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::DELETE | WatchFlags::MOVE;
        let watch =
            self.inotify.as_ref().and_then(|fd| inotify::add_watch(fd, folder, events | WatchFlags::EXCL_UNLINK).ok());
        self.folders.extend(watch.map(|watch| (watch, folder.to_owned())));
    }

    /// Each with how long ago it was last written to.
    pub(crate) fn being_written(&mut self) -> HashMap<PathBuf, Duration> {
        self.read_events();
        // Setting a file's time is reported as a write that never ends, but does not leave both times equal.
        let last_write = |path: &PathBuf| {
            let found = path.symlink_metadata().ok()?;
            let was_written = (found.mtime(), found.mtime_nsec()) == (found.ctime(), found.ctime_nsec());
            (found.is_file() && was_written).then(|| (path.clone(), Stamp::of(&found).age()))
        };
        self.open.iter().filter(|path| !is_swap_file(path)).filter_map(last_write).collect()
    }

    fn read_events(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let file = self.folders.get(&event.wd()).zip(event.file_name());
            match file.map(|(folder, name)| folder.join(OsStr::from_bytes(name.to_bytes()))) {
                Some(path) if event.events().contains(ReadFlags::MODIFY) => drop(self.open.insert(path)),
                Some(path) => drop(self.open.remove(&path)),
                None if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => self.open.clear(),
                None if event.events().contains(ReadFlags::IGNORED) => drop(self.folders.remove(&event.wd())),
                None => {}
            }
        }
    }
}

/// Vim keeps one open for as long as it shows a file.
fn is_swap_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| brine_proto::glob::matches(".*.sw?", &name.to_string_lossy()))
}
