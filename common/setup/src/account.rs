//! The master's own user, and root's commands in that user's folder.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use brine_console::Failure;
use nix::unistd::{self, User};

pub(crate) const MASTER_USER: &str = "brine";

/// The master's user, if this process is root and that user owns the folder.
fn owner(data_dir: &Path) -> Option<User> {
    let uid = data_dir.metadata().ok()?.uid();
    if uid == 0 || !unistd::geteuid().is_root() {
        return None;
    }
    User::from_name(MASTER_USER).ok()?.filter(|user| user.uid.as_raw() == uid)
}

/// Runs `work` with the file access of the service's user, so that the service can use whatever it creates, and a
/// link planted in the folder leads nowhere that the user could not go. To a socket's peer the caller is still root.
pub fn with_files_of_service<T>(data_dir: &Path, work: impl FnOnce() -> T) -> T {
    let Some(user) = owner(data_dir) else { return work() };
    let (group, root) = (unistd::setfsgid(user.gid), unistd::setfsuid(user.uid));
    let result = work();
    unistd::setfsuid(root);
    unistd::setfsgid(group);
    result
}

/// `master serve`, started by root in the service's folder, becomes the service's user.
pub fn become_service_user(data_dir: &Path) -> Result<(), Failure> {
    let Some(user) = owner(data_dir) else { return Ok(()) };
    tracing::info!("running as {MASTER_USER}, who owns {}", data_dir.display());
    unistd::setgroups(&[user.gid])
        .and_then(|()| unistd::setgid(user.gid))
        .and_then(|()| unistd::setuid(user.uid))
        .map_err(|error| Failure::usage(format!("cannot become the user {MASTER_USER}: {error}")))
}
