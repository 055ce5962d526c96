//! How the host is doing: its time, load, processors and sessions.

use std::time::Duration;

use brine_api::function::{Function, reads};
use brine_api::{Call, Context, Error, ReadHandle, Result};
use brine_proto::{Map, Value, map};

use super::memory::percent;

pub(super) const FUNCTIONS: &[Function] = &[
    reads("status.uptime", "", "How long the host has been up, and since when.", uptime),
    reads("status.time", "format=None", "The host's local time, in a `strftime` format.", |_, call| {
        let format = call.optional_text("format")?.unwrap_or_else(|| "%A, %d. %B %Y %I:%M%p".to_owned());
        let time = jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now());
        time.map(Value::Str).map_err(|error| Error::new(format!("cannot format the time: {error}")))
    }),
    reads("status.loadavg", "", "The load over 1, 5 and 15 minutes.", |context, _| {
        Ok(["1-min", "5-min", "15-min"].into_iter().zip(numbers(context, "loadavg", "")?).collect::<Map>().into())
    }),
    reads("status.version", "", "The kernel's release, and how it was built.", |context, _| {
        Ok(proc_file(context, "version")?.trim().into())
    }),
    reads("status.cpuinfo", "", "What /proc/cpuinfo says of the last processor.", |context, _| {
        let entry = |(name, value): (&str, &str)| match name.trim() {
            "flags" => ("flags".to_owned(), value.split_whitespace().collect()),
            name => (name.to_owned(), Value::from(value.trim())),
        };
        Ok(Value::Map(
            proc_file(context, "cpuinfo")?.lines().filter_map(|line| line.split_once(':')).map(entry).collect(),
        ))
    }),
    reads("status.vmstats", "", "The counters of /proc/vmstat.", |context, _| {
        let counter = |(name, count): (&str, &str)| (name.to_owned(), count.parse::<i64>().ok());
        Ok(Value::Map(
            proc_file(context, "vmstat")?.lines().filter_map(|line| line.split_once(' ')).map(counter).collect(),
        ))
    }),
    reads("status.nproc", "", "How many processors the minion may use.", |_, _| {
        let allowed = rustix::thread::sched_getaffinity(None).map_err(|cause| Error::new(cause.to_string()))?;
        Ok(allowed.count().into())
    }),
    reads("status.w", "", "Who is logged in, and what they are running.", sessions),
    reads("ps.num_cpus", "", "How many processors are online.", |context, _| {
        Ok(proc_file(context, "stat")?.lines().skip(1).filter(|line| line.starts_with("cpu")).count().into())
    }),
    reads("ps.boot_time", "", "When the host booted, in seconds since 1970.", |context, _| {
        Ok(boot_time(context)?.into())
    }),
    reads(
        "ps.cpu_percent",
        "interval=0.1",
        "How busy the processors are over the next `interval` seconds.",
        |context, call| {
            let sample = || {
                let times = numbers(context, "stat", "cpu ")?;
                let sum = |skipped, taken| times.iter().skip(skipped).take(taken).sum::<f64>() as i64;
                // The fourth and fifth columns are idle time, and those after the eighth repeat others.
                Ok::<_, Error>((sum(0, 8) - sum(3, 2), sum(0, 8)))
            };
            let before = sample()?;
            context.sleep(call.parsed::<Option<Duration>>("interval")?.unwrap_or(Duration::from_millis(100)))?;
            sample().map(|(busy, all)| percent(busy - before.0, all - before.1).into())
        },
    ),
];

pub(super) fn proc_file(context: &Context, name: &str) -> Result<String> {
    let path = format!("/proc/{name}");
    context.host.read_system_file(&path)?.ok_or_else(|| Error::cannot("read", path, "it does not exist"))
}

/// The numbers that follow `label` at the start of a line; at least one.
fn numbers(context: &Context, name: &str, label: &str) -> Result<Vec<f64>> {
    let text = proc_file(context, name)?;
    let line = text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default();
    let numbers: Vec<f64> = line.split_whitespace().map_while(|word| word.parse().ok()).collect();
    if numbers.is_empty() {
        Err(Error::new(format!("/proc/{name} does not hold the expected numbers")))
    } else {
        Ok(numbers)
    }
}

pub(super) fn boot_time(context: &Context) -> Result<i64> {
    Ok(numbers(context, "stat", "btime ")?[0] as i64)
}

fn sessions(context: &Context, _: &Call) -> Result<Value> {
    let host = ReadHandle::new(context);
    // Whether the column FROM is shown depends on how `w` was built, so the heading says which there are.
    let listing = host.query(host.tool("w")?.with::<&str>([]))?;
    let mut lines = listing.lines().skip(1);
    let headings = lines.next().unwrap_or_default().to_lowercase().replace('@', "");
    let headings: Vec<&str> = headings.split_whitespace().filter(|heading| *heading != "what").collect();
    let session = |line: &str| {
        let mut words = line.split_whitespace();
        let mut session: Map = headings.iter().copied().zip(words.by_ref()).collect();
        session.insert("what", words.collect::<Vec<_>>().join(" "));
        session
    };
    Ok(lines.map(session).collect())
}

fn uptime(context: &Context, _: &Call) -> Result<Value> {
    let seconds = numbers(context, "uptime", "")?[0] as i64;
    let since = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds);
    let host = ReadHandle::new(context);
    let users = host
        .tool("who")
        .and_then(|who| host.query(who.with::<&str>([])))
        .map_or(0, |sessions| sessions.lines().count());
    let uptime = map! {
        "seconds" => seconds, "since_iso" => since.strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        "since_t" => since.as_second(), "days" => seconds / 86400,
        "time" => format!("{}:{:02}", seconds % 86400 / 3600, seconds % 3600 / 60), "users" => users,
    };
    Ok(uptime.into())
}
