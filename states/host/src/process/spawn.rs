//! Turns a [`Command`] into a process. Runs in the launcher, which has one thread.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, PipeReader, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use rustix::fs::{Gid, MemfdFlags, Mode, OFlags, Uid, fchown, fcntl_setfl, memfd_create};
use rustix::process::{Pid, geteuid, umask};

use super::command::Command;
use crate::observer::Stream;

pub(super) struct Spawned {
    pub(super) pid: Pid,
    /// The pipes are non-blocking.
    pub(super) pipes: Vec<(Stream, PipeReader)>,
}

/// If `streams` are given, they become the standard streams, and the process has no pipes to the launcher.
pub(super) fn spawn(command: &Command, streams: Option<[OwnedFd; 3]>) -> io::Result<Spawned> {
    let mut process = std::process::Command::new(&command.program);
    process.args(&command.args).process_group(0).stdin(input(&command.stdin)?);
    if command.clear_env {
        process.env_clear();
    }
    for (name, value) in &command.env {
        match value {
            Some(value) => process.env(name, value),
            None => process.env_remove(name),
        };
    }
    let pipes = match streams {
        Some([input, output, errors]) => {
            process.stdin(input).stdout(output).stderr(errors);
            Vec::new()
        }
        None => connect_output(command, &mut process)?,
    };
    if command.credentials.is_some() || command.chroot.is_some() {
        change_identity(command, &mut process)?;
    } else if let Some(folder) = &command.cwd {
        process.current_dir(folder);
    }
    let previous_umask = command.umask.map(|mask| umask(Mode::from_bits_truncate(mask)));
    let child = process.spawn();
    previous_umask.map(umask);
    let child = child.map_err(|error| match &command.cwd {
        Some(folder) if command.chroot.is_none() && !folder.is_dir() => {
            io::Error::other(format!("its working directory {} does not exist", folder.display()))
        }
        _ => error,
    })?;
    Ok(Spawned { pid: Pid::from_child(&child), pipes })
}

/// A file in memory rather than a pipe, so that a command that reads none of it blocks nobody.
fn input(content: &[u8]) -> io::Result<Stdio> {
    if content.is_empty() {
        return Ok(Stdio::null());
    }
    let mut file = File::from(memfd_create("stdin", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file.into())
}

fn connect_output(command: &Command, process: &mut std::process::Command) -> io::Result<Vec<(Stream, PipeReader)>> {
    let mut readers = Vec::new();
    let mut pipe = |stream| {
        let (reader, writer) = io::pipe()?;
        fcntl_setfl(&reader, OFlags::NONBLOCK)?;
        if let Some(credentials) = &command.credentials {
            // Lets that user open /dev/stdout. If this fails, so does the change of user, with a better message.
            let _ = fchown(&writer, Some(Uid::from_raw(credentials.uid)), None);
        }
        readers.push((stream, reader));
        io::Result::Ok(writer)
    };
    if command.background {
        process.stdout(Stdio::null()).stderr(Stdio::null());
    } else {
        let stdout = pipe(Stream::Stdout)?;
        let stderr = if command.merge_stderr { stdout.try_clone()? } else { pipe(Stream::Stderr)? };
        process.stdout(stdout).stderr(stderr);
    }
    Ok(readers)
}

#[allow(unsafe_code, reason = "the standard library cannot set supplementary groups or a root folder")]
fn change_identity(command: &Command, process: &mut std::process::Command) -> io::Result<()> {
    let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let root = command.chroot.as_deref().map(c_path).transpose()?;
    let folder = command.cwd.as_deref().map(c_path).transpose()?;
    // An ordinary user cannot set its groups, so credentials that only name that user are not applied.
    let needed = command.credentials.as_ref().filter(|wanted| geteuid().is_root() || geteuid().as_raw() != wanted.uid);
    let identity = needed.map(|wanted| {
        let groups: Vec<Gid> = wanted.groups.iter().map(|&group| Gid::from_raw(group)).collect();
        (Uid::from_raw(wanted.uid), Gid::from_raw(wanted.gid), groups)
    });
    let before_exec = move || {
        if let Some(root) = &root {
            rustix::process::chroot(root.as_c_str())?;
            rustix::process::chdir(c"/")?;
        }
        if let Some((uid, gid, groups)) = &identity {
            rustix::thread::set_thread_groups(groups)?;
            rustix::thread::set_thread_res_gid(*gid, *gid, *gid)?;
            rustix::thread::set_thread_res_uid(*uid, *uid, *uid)?;
        }
        if let Some(folder) = &folder {
            rustix::process::chdir(folder.as_c_str())?;
        }
        Ok(())
    };
    // SAFETY: the closure makes raw system calls on data that was allocated beforehand.
    unsafe { process.pre_exec(before_exec) };
    Ok(())
}
