//! A cgroup for a long-running command, where this process may make one (cgroup v2).
//!
//! It lets the kernel end a tree that forks faster than it can be walked, and it keeps the tree findable if the
//! launcher itself is killed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::tree::{descendants, parse_pid};

const PREFIX: &str = "brine-command-";

pub(super) struct Cgroup {
    path: PathBuf,
    /// Locked for as long as the launcher lives.
    _claim: File,
}

impl Cgroup {
    /// Moves this process's descendants into a new cgroup below its own.
    pub(super) fn around_descendants() -> Option<Self> {
        let home = membership("self")?;
        let path = own_folder()?.join(format!("{PREFIX}{}", std::process::id()));
        fs::create_dir(&path).ok()?;
        let claim = File::open(&path).ok().filter(|claim| claim.try_lock().is_ok())?;
        // Later rounds catch what was forked during the one before. A process that chose another cgroup stays there.
        for _ in 0..3 {
            let mut outside = descendants();
            outside.retain(|pid| membership(&pid.to_string()).as_ref() == Some(&home));
            if move_into(&path, &outside) == 0 {
                break;
            }
        }
        Some(Self { path, _claim: claim })
    }

    pub(super) fn kill(&self) {
        kill_members(&self.path);
    }
}

/// Any process that is left was started on purpose, so it is moved back to the parent cgroup.
impl Drop for Cgroup {
    fn drop(&mut self) {
        for _ in 0..100 {
            let Err(_) = fs::remove_dir(&self.path) else { return };
            if move_into(&self.path.with_file_name(""), &members(&self.path)) == 0 {
                break;
            }
        }
        let _ = fs::remove_dir(&self.path);
    }
}

/// Ends the commands whose launcher was killed before it could end them.
pub fn end_abandoned_commands() {
    for entry in own_folder().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && let Ok(claim) = File::open(&path)
            && claim.try_lock().is_ok()
        {
            for _ in 0..20 {
                kill_members(&path);
                if fs::remove_dir(&path).is_ok() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

fn kill_members(cgroup: &Path) {
    // Kernels before 5.14 lack this file.
    if fs::write(cgroup.join("cgroup.kill"), "1").is_err() {
        for pid in members(cgroup) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

fn members(cgroup: &Path) -> Vec<Pid> {
    fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default().lines().filter_map(parse_pid).collect()
}

/// Returns how many moved.
fn move_into(cgroup: &Path, pids: &[Pid]) -> usize {
    pids.iter().filter(|pid| fs::write(cgroup.join("cgroup.procs"), pid.to_string()).is_ok()).count()
}

fn membership(process: &str) -> Option<String> {
    let table = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    table.lines().find_map(|line| line.strip_prefix("0::/")).map(str::to_owned)
}

fn own_folder() -> Option<PathBuf> {
    let relative = membership("self")?;
    ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
        .iter()
        .map(|mount| Path::new(mount).join(&relative))
        .find(|folder| folder.join("cgroup.controllers").exists())
}
