//! The use of memory.

use brine_api::function::{Function, reads};
use brine_api::{Context, Result};
use brine_proto::{Map, Value, map};

use super::status::proc_file;

pub(super) const FUNCTIONS: &[Function] = &[
    reads("status.meminfo", "", "Each line of /proc/meminfo, with its `value` and `unit`.", |context, _| {
        meminfo(context).map(Value::Map)
    }),
    reads("ps.total_physical_memory", "", "The host's memory, in bytes.", |context, _| {
        Ok(bytes(&meminfo(context)?, "MemTotal").into())
    }),
    reads("ps.virtual_memory", "", "The size and use of memory, in bytes.", |context, _| {
        let lines = meminfo(context)?;
        let bytes = |name| bytes(&lines, name);
        let (total, available) = (bytes("MemTotal"), bytes("MemAvailable"));
        Ok(Value::Map(map! {
            "total" => total, "available" => available, "percent" => percent(total - available, total),
            "used" => total - available, "free" => bytes("MemFree"), "active" => bytes("Active"),
            "inactive" => bytes("Inactive"), "buffers" => bytes("Buffers"),
            "cached" => bytes("Cached") + bytes("SReclaimable"), "shared" => bytes("Shmem"), "slab" => bytes("Slab"),
        }))
    }),
    reads("ps.swap_memory", "", "The size and use of swap space, in bytes.", |context, _| {
        let lines = meminfo(context)?;
        let (total, free) = (bytes(&lines, "SwapTotal"), bytes(&lines, "SwapFree"));
        Ok(map! {"total" => total, "used" => total - free, "free" => free, "percent" => percent(total - free, total)}
            .into())
    }),
];

fn meminfo(context: &Context) -> Result<Map> {
    let entry = |line: &str| {
        let (name, rest) = line.split_once(':')?;
        Some((name.to_owned(), ["value", "unit"].into_iter().zip(rest.split_whitespace()).collect::<Map>()))
    };
    Ok(proc_file(context, "meminfo")?.lines().filter_map(entry).collect())
}

fn bytes(meminfo: &Map, name: &str) -> i64 {
    meminfo.get(name).and_then(|line| line.get("value")?.as_str()?.parse::<i64>().ok()).unwrap_or(0) << 10
}

/// To one decimal place.
pub(super) fn percent(part: i64, whole: i64) -> f64 {
    (1000.0 * part as f64 / whole.max(1) as f64).round() / 10.0
}
