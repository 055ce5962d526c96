//! Finds a launcher's descendants.

use std::collections::HashMap;
use std::fs;

use rustix::process::{Pid, getpid};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A point in the order in which processes start. Within one clock tick, process ids decide the order.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct Moment {
    /// Hundredths of a second since the boot, as `/proc` has them.
    ticks: i64,
    pid: i32,
}

impl Moment {
    pub(super) fn now() -> Self {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let latest_pid = load.split_whitespace().last().and_then(|pid| pid.parse().ok());
        let time = clock_gettime(ClockId::Boottime);
        Self { ticks: time.tv_sec * 100 + time.tv_nsec / 10_000_000, pid: latest_pid.unwrap_or(0) }
    }
}

struct Process {
    pid: Pid,
    parent: Pid,
    group: Option<Pid>,
    started: Moment,
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name in parentheses may hold anything; the third field follows it.
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let started = Moment { ticks: fields.get(19)?.parse().ok()?, pid: pid.as_raw_pid() };
        Some(Self { pid, parent: parse_pid(fields[1])?, group: parse_pid(fields[2]), started })
    }

    /// A process that is still in the command's group may be part of the command, such as the program behind a wrapper.
    fn is_daemon(&self, command: Pid, before: Moment) -> bool {
        self.pid != command && self.group != Some(command) && self.started <= before
    }
}

/// Every process below this one. As a subreaper it has adopted those whose parents are gone.
pub(super) fn descendants() -> Vec<Pid> {
    walk(|_| true)
}

/// The descendants, except the daemons that `command` started before `before` and their own descendants.
pub(super) fn descendants_but_daemons(command: Pid, before: Moment) -> Vec<Pid> {
    walk(|process| !process.is_daemon(command, before))
}

pub(super) fn has_daemons(command: Pid, before: Moment) -> bool {
    descendants().into_iter().filter_map(Process::read).any(|process| process.is_daemon(command, before))
}

fn walk(enters: impl Fn(&Process) -> bool) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(process) = entry.file_name().to_str().and_then(parse_pid).and_then(Process::read).filter(&enters) {
            children.entry(process.parent).or_default().push(process.pid);
        }
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        let below = children.remove(pid).unwrap_or_default();
        found.extend(below);
        next += 1;
    }
    found
}

pub(super) fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&raw| raw > 0)?)
}
