//! File systems and block devices.

use brine_api::arguments::Word;
use brine_api::function::{Function, reads};
use brine_api::{Call, Context, ReadHandle, Result};
use brine_host::process::Command;
use brine_proto::{Map, Value, glob, map};

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "disk.usage",
        "args=None",
        "The size and use of each mounted file system, in blocks of 1 KiB.",
        |context, call| table(context, call, "-k", ["1K-blocks", "used", "available", "capacity"]),
    ),
    reads("disk.inodeusage", "args=None", "The use of inodes on each mounted file system.", |context, call| {
        table(context, call, "-i", ["inodes", "used", "free", "use"])
    }),
    reads(
        "disk.percent",
        "args=None",
        "How full each file system is, or the one that is mounted at `args`.",
        |context, call| {
            let mut all: Map =
                df(context, |df| df)?.into_iter().map(|row| (row.point, row.figures[3].clone())).collect();
            Ok(match call.optional_text("args")? {
                Some(point) => all.remove(&point).unwrap_or_else(|| Map::new().into()),
                None => all.into(),
            })
        },
    ),
    reads("disk.blkid", "device=None, token=None", "The UUID, type and label of each block device.", blkid),
    reads(
        "status.diskusage",
        "*args",
        "The `total` and `available` bytes of each file system, or of those with the given paths or types.",
        bytes_free,
    ),
];

struct Row {
    device: String,
    /// The total, what is used, what is left, and the share that is used.
    figures: Vec<String>,
    point: String,
}

/// Through `df`, because a process can be ended when a dead network mount blocks it, and a thread cannot.
fn df(context: &Context, adjust: impl FnOnce(Command) -> Command) -> Result<Vec<Row>> {
    let host = ReadHandle::new(context);
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
        let share = words.iter().rposition(|word| word.ends_with('%') || word == "-").filter(|index| *index >= 4)?;
        let (device, point) = (words[..share - 3].join(" "), words[share + 1..].join(" "));
        Some(Row { device, figures: words[share - 3..=share].to_vec(), point })
    };
    Ok(host.probe(adjust(host.tool("df")?.with(["-P"])))?.stdout_text().lines().skip(1).filter_map(row).collect())
}

fn table(context: &Context, call: &Call, unit: &str, headings: [&str; 4]) -> Result<Value> {
    let flags = call.optional_text("args")?.unwrap_or_default();
    if !flags.chars().all(|flag| "-al".contains(flag)) {
        return Err(call.wrong_type("args", "made of `a` and `l`"));
    }
    let rows = df(context, |df| df.arg(unit).arg_if(flags.contains('a'), "-a").arg_if(flags.contains('l'), "-l"))?;
    let entry = |row: Row| {
        let mut usage = map! {"filesystem" => row.device};
        usage.extend(headings.into_iter().zip(row.figures));
        (row.point, usage)
    };
    Ok(Value::Map(rows.into_iter().map(entry).collect()))
}

fn bytes_free(context: &Context, call: &Call) -> Result<Value> {
    let (paths, kinds): (Vec<_>, Vec<_>) =
        call.rest.iter().map(Value::to_string).partition(|text| text.starts_with('/'));
    let sizes = |row: &Row| {
        let bytes = |column: usize| row.figures[column].parse::<i64>().unwrap_or(0);
        map! {"available" => bytes(2), "total" => bytes(0)}
    };
    let mut usage = Map::new();
    for path in &paths {
        usage.extend(df(context, |df| df.args(["-B1", path]))?.first().map(|row| (path, sizes(row))));
    }
    if paths.is_empty() || !kinds.is_empty() {
        let mut mounts = context.host.mounts()?;
        mounts.retain(|mount| kinds.is_empty() || kinds.iter().any(|kind| glob::matches(kind, &mount.kind)));
        let mut rows = df(context, |df| df.args(["-B1", "-a"]))?;
        rows.retain(|row| mounts.iter().any(|mount| mount.point.as_os_str() == &*row.point));
        usage.extend(rows.iter().map(|row| (&row.point, sizes(row))));
    }
    Ok(usage.into())
}

fn blkid(context: &Context, call: &Call) -> Result<Value> {
    let (host, device) = (ReadHandle::new(context), call.parsed::<Option<Word>>("device")?);
    let command = host.tool("blkid")?.with(["-o", "export"]).option("-t", call.optional_text("token")?);
    let listing = host.probe(command.args(device.as_deref()))?.stdout_text();
    let entry = |block: &str| {
        let unescaped = |value: &str| shlex::split(value).map_or_else(|| value.to_owned(), |words| words.join(" "));
        let pairs = block.lines().filter_map(|line| line.split_once('='));
        let mut tags: Map = pairs.map(|(name, value)| (name, unescaped(value))).collect();
        Some((tags.remove("DEVNAME")?, tags))
    };
    Ok(Value::Map(listing.split("\n\n").filter_map(entry).collect()))
}
