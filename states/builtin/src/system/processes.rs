//! The host's processes, read from /proc.

use std::collections::HashMap;
use std::time::Duration;

use brine_api::function::{Function, acts, reads};
use brine_api::text::regex_error;
use brine_api::{Call, Context, ReadHandle, Result, WriteHandle, fail};
use brine_host::{accounts, system};
use brine_proto::{Map, Value, map};
use brine_render::python_regex::{Flags, Regex};
use procfs_core::FromRead;
use procfs_core::process::{Stat, Status};

use super::status::boot_time;

/// The unit of the times in /proc, which is the same on every architecture that Brine runs on.
const TICKS_PER_SECOND: f64 = 100.0;
/// The kernel cuts a process's name to this length.
const SHORT_NAME_BYTES: usize = 15;

pub(super) const FUNCTIONS: &[Function] = &[
    reads("ps.get_pid_list", "", "The id of every process.", |_, _| Ok(ids(&all()))),
    reads(
        "ps.pgrep",
        "pattern, user=None, full=False, pattern_is_regex=False",
        "The ids of the processes whose name holds `pattern`, or with `full` whose command line does. `None` if there are none.",
        |_, call| Ok(Some(ids(&matching(call)?)).filter(Value::is_truthy).into()),
    ),
    acts(
        "ps.pkill",
        "pattern, user=None, signal=15, full=False",
        "Sends a signal to the processes that `ps.pgrep` finds, except those that started the job.",
        pkill,
    ),
    acts(
        "ps.kill_pid",
        "pid, signal=15",
        "Sends a signal to a process. Returns whether it existed.",
        |context, call| Ok(signal(context, call, call.parsed("pid")?)?.into()),
    ),
    reads("ps.status", "status", "The processes that are `running`, `sleeping`, `zombie` and so on.", |_, call| {
        let wanted = call.text("status")?;
        let found = all().into_iter().filter(|process| process.status() == wanted);
        Ok(found.map(|process| map! {"pid" => process.pid, "name" => process.name()}).collect())
    }),
    reads("ps.psaux", "name", "The lines of `ps aux` that match a regular expression.", psaux),
    reads(
        "ps.top",
        "num_processes=5, interval=3",
        "The processes that use the most CPU time over the next `interval` seconds.",
        top,
    ),
    reads("status.procs", "", "The user and the command line of each process.", |_, _| {
        let entry =
            |process: &Process| (process.pid.to_string(), map! {"user" => process.user(), "cmd" => process.line()});
        Ok(Value::Map(all().iter().map(entry).collect()))
    }),
    reads("status.pid", "sig", "The ids of the processes whose command line matches, one on each line.", |_, call| {
        let regex = regex(call, "sig")?;
        let found = others().filter(|process| regex.is_match(&process.line()) == Ok(true));
        Ok(found.map(|process| process.pid.to_string()).collect::<Vec<_>>().join("\n").into())
    }),
];

struct Process {
    pid: u32,
    stat: Stat,
    status: Status,
    words: Vec<String>,
}

impl Process {
    /// `None` if it has ended.
    fn read(pid: u32) -> Option<Self> {
        let read = |name: &str| system::read(format!("/proc/{pid}/{name}")).ok();
        let text = |name: &str| Some(String::from_utf8_lossy(&read(name)?).into_owned());
        Some(Self {
            pid,
            stat: Stat::from_read(text("stat")?.as_bytes()).ok()?,
            status: Status::from_read(text("status")?.as_bytes()).ok()?,
            words: text("cmdline")?.trim_end_matches('\0').split_terminator('\0').map(str::to_owned).collect(),
        })
    }

    fn name(&self) -> &str {
        let program = self.words.first().and_then(|program| program.rsplit('/').next());
        let short = &self.stat.comm;
        program.filter(|program| short.len() == SHORT_NAME_BYTES && program.starts_with(short)).unwrap_or(short)
    }

    fn line(&self) -> String {
        if self.words.is_empty() { format!("[{}]", self.stat.comm) } else { self.words.join(" ") }
    }

    fn user(&self) -> String {
        accounts::user_name(self.status.ruid)
    }

    fn status(&self) -> &'static str {
        match self.stat.state {
            'R' => "running",
            'S' => "sleeping",
            'D' => "disk-sleep",
            'T' => "stopped",
            't' => "tracing-stop",
            'Z' => "zombie",
            'I' => "idle",
            'P' => "parked",
            _ => "dead",
        }
    }

    fn cpu_ticks(&self) -> u64 {
        self.stat.utime + self.stat.stime
    }
}

fn all() -> Vec<Process> {
    let names = system::list("/proc").unwrap_or_default();
    let mut pids: Vec<u32> = names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
    pids.sort_unstable();
    pids.into_iter().filter_map(Process::read).collect()
}

/// The job's own command line may hold the very pattern that it looks for.
fn others() -> impl Iterator<Item = Process> {
    all().into_iter().filter(|process| process.pid != std::process::id())
}

fn ids(processes: &[Process]) -> Value {
    processes.iter().map(|process| process.pid).collect()
}

fn regex(call: &Call, name: &str) -> Result<Regex> {
    Regex::new(&call.text(name)?, Flags::default()).map_err(regex_error)
}

fn matching(call: &Call) -> Result<Vec<Process>> {
    let (pattern, user) = (call.text("pattern")?, call.optional_text("user")?);
    let regex = call.flag("pattern_is_regex", false).then(|| regex(call, "pattern")).transpose()?;
    let matches = |process: &Process| {
        let text = if call.flag("full", false) { &process.words.join(" ") } else { process.name() };
        regex.as_ref().map_or_else(|| text.contains(&pattern), |regex| regex.is_match(text) == Ok(true))
            && user.as_ref().is_none_or(|user| *user == process.user())
    };
    Ok(others().filter(matches).collect())
}

fn signal(context: &Context, call: &Call, pid: u32) -> Result<bool> {
    WriteHandle::new(context).writer().signal(pid, call.parsed::<Option<u32>>("signal")?.unwrap_or(15))
}

fn pkill(context: &Context, call: &Call) -> Result<Value> {
    if call.text("pattern")?.is_empty() && call.get("user").is_none() {
        fail!("an empty `pattern` would match every process");
    }
    let parent = |pid: &u32| u32::try_from(Process::read(*pid)?.stat.ppid).ok();
    let ancestors: Vec<u32> = std::iter::successors(Some(std::process::id()), parent).collect();
    let mut killed = Vec::new();
    for process in matching(call)?.iter().filter(|process| !ancestors.contains(&process.pid)) {
        killed.extend(signal(context, call, process.pid)?.then_some(process.pid));
    }
    Ok((!killed.is_empty()).then(|| map! {"killed" => killed}).into())
}

fn psaux(context: &Context, call: &Call) -> Result<Value> {
    let (host, regex, own) = (ReadHandle::new(context), regex(call, "name")?, std::process::id().to_string());
    let listing = host.query(host.tool("ps")?.with(["auxww"]))?;
    let is_wanted = |line: &&str| regex.is_match(line) == Ok(true) && line.split_whitespace().nth(1) != Some(&own);
    let lines: Vec<&str> = listing.lines().filter(is_wanted).collect();
    let count = format!("{} occurrence(s).", lines.len());
    Ok(Value::List(vec![call.text("name")?.into(), lines.into(), count.into()]))
}

fn top(context: &Context, call: &Call) -> Result<Value> {
    let before: HashMap<u32, u64> = all().iter().map(|process| (process.pid, process.cpu_ticks())).collect();
    context.sleep(call.parsed::<Option<Duration>>("interval")?.unwrap_or(Duration::from_secs(3)))?;
    let (mut after, booted) = (all(), boot_time(context)? as f64);
    let used = |process: &Process| process.cpu_ticks().saturating_sub(before.get(&process.pid).copied().unwrap_or(0));
    after.sort_by_key(|process| std::cmp::Reverse(used(process)));
    let seconds = |ticks: u64| ticks as f64 / TICKS_PER_SECOND;
    let describe = |process: &Process| -> Map {
        let (stat, rss) = (&process.stat, process.status.vmrss.unwrap_or(0) << 10);
        map! {
            "cmd" => if process.words.is_empty() { Value::from(process.name()) } else { process.words.clone().into() },
            "user" => process.user(), "status" => process.status(), "pid" => process.pid,
            "create_time" => booted + seconds(stat.starttime),
            "cpu" => map! {"user" => seconds(stat.utime), "system" => seconds(stat.stime)},
            "mem" => map! {"rss" => rss as i64, "vms" => stat.vsize as i64},
        }
    };
    Ok(after.iter().take(call.parsed::<Option<u32>>("num_processes")?.unwrap_or(5) as usize).map(describe).collect())
}
