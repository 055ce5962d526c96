//! Signs that a program is in the middle of changing the tree, although it has been quiet for a moment.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;

use brine_proto::glob;

use crate::survey::{Stamp, Survey};

/// A transfer that has written nothing for this long has been given up.
pub(crate) const LONGEST_TRANSFER_PAUSE: Duration = Duration::from_secs(120);
/// NFS, SMB, CIFS and SMB2, which refuse a lease for reasons of their own.
const NETWORK_FILE_SYSTEMS: [u32; 4] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42];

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
    let is_draft =
        stamp.mode.trailing_zeros() >= 6 && has_name(path, ".*.??????") && is_open_for_writing(path) != Some(false);
    (is_draft || path.parent().is_some_and(|folder| folder.ends_with(".~tmp~"))) && stamp.age() < LONGEST_TRANSFER_PAUSE
}

fn has_name(path: &Path, pattern: &str) -> bool {
    path.file_name().is_some_and(|name| glob::matches(pattern, &name.to_string_lossy()))
}

pub(crate) fn is_being_written(path: &Path) -> bool {
    // Vim keeps its swap file open for as long as it shows a file.
    !has_name(path, ".*.sw?") && is_open_for_writing(path) == Some(true)
}

/// The kernel grants a read lease only on a file that nobody has open for writing. `None` if it will not say: that
/// takes the file's owner or `CAP_LEASE`, and a local file system.
#[allow(unsafe_code, reason = "neither rustix nor nix has leases")]
fn is_open_for_writing(path: &Path) -> Option<bool> {
    // A program that opens the file during the lease's moment makes the kernel send this signal, which is fatal.
    static CATCH: Once = Once::new();
    CATCH.call_once(|| drop(signal_hook::flag::register(libc::SIGIO, Arc::default())));
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    // SAFETY: the call takes only numbers, and the descriptor is open.
    let lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } == 0;
    if lease(libc::F_RDLCK) {
        // Closing would not release the lease while a process that is being started still shares the descriptor.
        lease(libc::F_UNLCK);
        return Some(false);
    }
    let is_busy = io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN);
    let is_local = !NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file).ok()?.f_type as u32));
    (is_busy && is_local).then_some(true)
}
