//! A Salt minion's processes, and what its master has cached of it.

use std::fs;

use brine_proto::{Map, Value, frame};
use serde::Deserialize;

use crate::SaltConfig;

/// The settings with which a Salt minion does less than it is told. Brine has none of them.
const RESTRICTIONS: [&str; 9] = [
    "test",
    "disable_modules",
    "whitelist_modules",
    "whitelist_state_modules",
    "disabled_requisites",
    "global_state_conditions",
    "lock_saltenv",
    "module_executors",
    "sudo_user",
];

/// A file in Salt's `proc` folder.
#[derive(Deserialize)]
pub struct SaltJob {
    pub jid: Value,
    /// One function, or a list of them.
    pub fun: Value,
    pid: u32,
}

/// Salt leaves its files behind when it is killed, and the id may since have gone to another program.
fn is_salts(pid: u32) -> bool {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    command_line.windows(4).any(|word| word == b"salt")
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

impl SaltConfig {
    /// A state run that Salt has in progress on this host. One that started this process does not count, since it waits
    /// for this process.
    pub fn state_run(&self) -> Option<SaltJob> {
        let files = fs::read_dir(self.path("cachedir", "/var/cache/salt/minion").join("proc")).ok()?.flatten();
        let mut jobs = files.filter_map(|file| frame::from_bytes::<SaltJob>(&fs::read(file.path()).ok()?).ok());
        let is_ancestor =
            |pid| std::iter::successors(Some(std::process::id()), |&child| parent_of(child)).any(|it| it == pid);
        let runs_states =
            |name: &str| name.starts_with("state.") && !name.starts_with("state.show_") && name != "state.event";
        jobs.find(|job| {
            job.fun.one_or_many().iter().filter_map(Value::as_str).any(runs_states)
                && is_salts(job.pid)
                && !is_ancestor(job.pid)
        })
    }

    /// The process of the minion's daemon, if that runs.
    pub fn running_minion(&self) -> Option<u32> {
        let written = fs::read_to_string(self.path("pidfile", "/var/run/salt-minion.pid")).ok()?;
        written.trim().parse().ok().filter(|&pid| is_salts(pid))
    }

    /// The settings that restrict this minion.
    pub fn restrictions(&self) -> Vec<&'static str> {
        let is_other_user =
            self.settings.get("user").is_some_and(|user| user.is_truthy() && user.as_str() != Some("root"));
        let set = RESTRICTIONS.into_iter().filter(|name| self.settings.get(name).is_some_and(Value::is_truthy));
        set.chain(is_other_user.then_some("user")).collect()
    }
}

/// The grains that a Salt master has cached for a minion. Salt 3008 and earlier releases keep them in different files.
pub fn cached_grains(master: &SaltConfig, id: &str) -> Option<Map> {
    let cache = master.path("cachedir", "/var/cache/salt/master");
    let read = |path: String| frame::from_bytes::<Map>(&fs::read(cache.join(path)).ok()?).ok();
    read(format!("grains/{id}.p")).or_else(|| read(format!("minions/{id}/data.p"))?.get("grains")?.as_map().cloned())
}
