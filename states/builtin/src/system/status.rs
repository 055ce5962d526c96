//! How the host is doing.

use brine_api::function::{Function, reads};
use brine_api::{Call, Context, Error, ReadHandle, Result};
use brine_proto::{Map, Value, map};

pub(super) const FUNCTIONS: &[Function] = &[
    reads("disk.usage", "args=None", "The size and use of each mounted file system, in blocks of 1 KiB.", disk_usage),
    reads("status.uptime", "", "How long the host has been up, and since when.", uptime),
    reads("status.time", "format=None", "The host's local time, in a `strftime` format.", |_, call| {
        let format = call.optional_text("format")?.unwrap_or_else(|| "%A, %d. %B %Y %I:%M%p".to_owned());
        let time = jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now());
        time.map(Value::Str).map_err(|error| Error::new(format!("cannot format the time: {error}")))
    }),
    reads("status.loadavg", "", "The load over 1, 5 and 15 minutes.", |context, _| {
        Ok(["1-min", "5-min", "15-min"].into_iter().zip(numbers(context, "/proc/loadavg")?).collect::<Map>().into())
    }),
];

/// The numbers that a file starts with; at least one.
fn numbers(context: &Context, path: &str) -> Result<Vec<f64>> {
    let text = ReadHandle::new(context).read_system_file(path)?.unwrap_or_default();
    let numbers: Vec<f64> = text.split_whitespace().map_while(|word| word.parse().ok()).collect();
    if numbers.is_empty() { Err(Error::cannot("read", path, "it holds no numbers")) } else { Ok(numbers) }
}

/// Through `df`, because a process can be ended when a dead network mount blocks it, and a thread cannot.
fn disk_usage(context: &Context, call: &Call) -> Result<Value> {
    let host = ReadHandle::new(context);
    let flags = call.optional_text("args")?.unwrap_or_default();
    if !flags.chars().all(|flag| "-al".contains(flag)) {
        return Err(call.wrong_type("args", "made of `a` and `l`"));
    }
    let df = host.tool("df")?.with(["-P", "-k"]).arg_if(flags.contains('a'), "-a").arg_if(flags.contains('l'), "-l");
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let capacity =
            words.iter().rposition(|word| word.ends_with('%') || *word == "-").filter(|index| *index >= 4)?;
        let mut usage = map! {"filesystem" => words[..capacity - 3].join(" ")};
        usage.extend(
            ["1K-blocks", "used", "available", "capacity"].into_iter().zip(words[capacity - 3..].iter().copied()),
        );
        Some((words[capacity + 1..].join(" "), usage))
    };
    Ok(host.probe(df)?.stdout_text().lines().skip(1).filter_map(row).collect::<Map>().into())
}

fn uptime(context: &Context, _: &Call) -> Result<Value> {
    let seconds = numbers(context, "/proc/uptime")?[0] as i64;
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
