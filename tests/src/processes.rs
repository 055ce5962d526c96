use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::{PATIENCE, Reply, wait_until, wait_within};

/// Set in every process that a test starts, and so inherited by whatever those start.
pub(crate) const MARKER: &str = "BRINE_TEST_SCRATCH";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub command_line: String,
}

pub(crate) fn marked(root: &Path) -> Vec<Process> {
    let marker = format!("{MARKER}={}", root.display());
    let find = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment.split(|&byte| byte == 0).find(|variable| *variable == marker.as_bytes())?;
        let command_line = String::from_utf8_lossy(&fs::read(entry.path().join("cmdline")).ok()?).replace('\0', " ");
        Some(Process { pid, command_line: command_line.trim_end().to_owned() })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(find).collect()
}

pub fn signal(pid: u32, name: &str) {
    let known = [
        ("KILL", Signal::KILL),
        ("TERM", Signal::TERM),
        ("INT", Signal::INT),
        ("HUP", Signal::HUP),
        ("QUIT", Signal::QUIT),
        ("STOP", Signal::STOP),
        ("CONT", Signal::CONT),
    ];
    let (_, signal) = known.into_iter().find(|(known, _)| *known == name).expect("a known signal");
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
    // The kernel wakes one thread for the signal, and the others run on until that one gets a processor.
    if signal == Signal::STOP {
        wait_until("the process to stop", || is_stopped(pid));
    }
}

fn is_stopped(pid: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    stats.all(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['T', 'Z'])))
}

/// A command whose output goes to files, so that neither a flood nor a process that it leaves behind can block it.
pub struct Background {
    child: Child,
    description: String,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

impl Background {
    pub fn start(mut command: Command) -> Self {
        let (stdout, stderr) = (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let child = command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let words: Vec<_> =
            [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
        Self { child, description: words.join(" "), stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout_so_far(&self) -> String {
        String::from_utf8_lossy(&content(self.stdout.as_file())).into_owned()
    }

    pub fn stderr_so_far(&self) -> String {
        String::from_utf8_lossy(&content(self.stderr.as_file())).into_owned()
    }

    #[track_caller]
    pub fn finish(self) -> Reply {
        self.finish_within(PATIENCE)
    }

    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Reply {
        let status = wait_within(limit, &format!("`{}` to end", self.description), || self.child.try_wait().unwrap());
        Reply {
            command: self.description.clone(),
            code: status.code(),
            stdout: content(self.stdout.as_file()),
            stderr: self.stderr_so_far(),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn content(mut file: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    bytes
}
