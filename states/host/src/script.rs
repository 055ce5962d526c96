//! The temporary copy of a script that a command runs.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfsMountFlags};
use tempfile::TempPath;

use crate::content::{Content, copy_stream};
use crate::error::{Error, Result};
use crate::fail;
use crate::handle::Writer;
use crate::process::Command;
use crate::program::quote;

const STICKY: u32 = 0o1000;

/// Writes `script` where only the command's user can read it, and puts its path in front of the command line.
pub fn stage(host: &Writer, script: &Content, command: &mut Command) -> Result<Option<TempPath>> {
    let owner = command.credentials.as_ref().map(|user| user.uid);
    let (folder, seen_folder) = choose_folder(command, owner)?;
    let failed = |cause| Error::cannot("prepare a script in", &folder, cause);
    let mut file = tempfile::Builder::new().prefix("brine-").tempfile_in(&folder).map_err(failed)?;
    copy_stream(host, &mut script.open()?.0, &mut file).map_err(failed)?;
    file.as_file().set_permissions(Permissions::from_mode(0o500)).map_err(failed)?;
    std::os::unix::fs::fchown(&file, owner, None).map_err(failed)?;
    let copy = file.into_temp_path();
    let path = quote(&seen_folder.join(copy.file_name().unwrap_or_default()).to_string_lossy());
    let line = format!("{path} {}", command.args.pop().unwrap_or_default().display());
    if command.background {
        // Nobody waits for it, so it removes its own copy.
        command.args.push(format!("trap {} EXIT; {line}", quote(&format!("rm -f {path}"))).into());
        return copy.keep().map(|_| None).map_err(|cause| failed(cause.error));
    }
    command.args.push(line.into());
    Ok(Some(copy))
}

/// The first folder in which a program can be put and run, and its path as the command sees it. Hardened hosts mount
/// the folders for temporary files `noexec`.
fn choose_folder(command: &Command, owner: Option<u32>) -> Result<(PathBuf, PathBuf)> {
    let temporary = if command.chroot.is_some() { "/tmp".into() } else { std::env::temp_dir() };
    let candidates = [temporary, "/var/tmp".into(), command.cwd.clone().unwrap_or_else(|| "/".into()), "/".into()];
    let root = command.chroot.as_deref().unwrap_or(Path::new("/"));
    for (rank, seen) in candidates.iter().enumerate() {
        let folder = root.join(seen.strip_prefix("/").unwrap_or(seen));
        let allows_programs =
            rustix::fs::statvfs(&folder).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC));
        if allows_programs
            && rustix::fs::access(&folder, Access::WRITE_OK).is_ok()
            && (rank == 0 || is_safe_from_others(&folder, owner))
        {
            return Ok((folder, seen.clone()));
        }
    }
    fail!(
        "there is no folder from which to run the script: {} and the others tried are mounted `noexec`, are read-only \
         or are another user's\nhint: give a `cwd` that is none of these",
        candidates[0].display()
    )
}

/// Whether nobody but root, Brine's user and `owner` could put another file in the script's place.
fn is_safe_from_others(folder: &Path, owner: Option<u32>) -> bool {
    let trusted = [Some(0), Some(rustix::process::geteuid().as_raw()), owner];
    folder.ancestors().all(|folder| {
        folder.symlink_metadata().is_ok_and(|found| {
            trusted.contains(&Some(found.uid())) && (found.mode() & 0o022 == 0 || found.mode() & STICKY != 0)
        })
    })
}
