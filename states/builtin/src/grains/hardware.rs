//! Processors, memory, firmware and devices.
#![expect(clippy::unnecessary_wraps, reason = "every group of grains has the same signature")]

use std::io::{BufRead, BufReader};

use brine_api::Result;
use brine_host::system::{self, exists};
use brine_proto::{Map, Value, map};

use super::sources::{GrainSources, list, read};
use super::virtualization;

/// Each grain, and its file under /sys/class/dmi/id.
const FIRMWARE: [(&str, &str); 8] = [
    ("biosversion", "bios_version"),
    ("biosvendor", "bios_vendor"),
    ("biosreleasedate", "bios_date"),
    ("boardname", "board_name"),
    ("productname", "product_name"),
    ("manufacturer", "sys_vendor"),
    ("serialnumber", "product_serial"),
    ("uuid", "product_uuid"),
];

const GPU_VENDORS: [(&str, &str); 7] = [
    ("0x10de", "nvidia"),
    ("0x1002", "amd"),
    ("0x8086", "intel"),
    ("0x1013", "cirrus logic"),
    ("0x15ad", "vmware"),
    ("0x102b", "matrox"),
    ("0x1a03", "aspeed"),
];

pub(super) fn machine(_: &GrainSources) -> Result<Map> {
    // The kernel writes this file as it is read, which is slow for many processors, so only the first is read.
    let lines =
        system::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let processor = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let flags: Vec<&str> = field(&processor, &["flags", "Features"]).unwrap_or_default().split_whitespace().collect();
    let memory = read("/proc/meminfo").unwrap_or_default();
    let mebibytes = |name| {
        field(&memory, &[name]).and_then(|size| size.trim_end_matches(" kB").parse().ok()).unwrap_or(0_i64) / 1024
    };
    let mut grains = map! {
        "num_cpus" => count_processors(&read("/sys/devices/system/cpu/online").unwrap_or_default()),
        "cpu_model" => field(&processor, &["model name", "Processor", "cpu"]).unwrap_or("Unknown"),
        "cpu_flags" => flags.clone(),
        "mem_total" => mebibytes("MemTotal"),
        "swap_total" => mebibytes("SwapTotal"),
    };
    grains
        .extend(FIRMWARE.iter().filter_map(|(grain, file)| Some((*grain, read(format!("/sys/class/dmi/id/{file}"))?))));
    let virtual_grains = virtualization::detect(&grains, flags.contains(&"hypervisor"));
    grains.extend(virtual_grains);
    Ok(grains)
}

pub(super) fn devices(_: &GrainSources) -> Result<Map> {
    let (mut disks, mut ssds) = (Vec::new(), Vec::new());
    for name in list("/sys/block").into_iter().filter(|name| exists(format!("/sys/block/{name}/device"))) {
        let is_solid = read(format!("/sys/block/{name}/queue/rotational")).as_deref() == Some("0");
        if is_solid {
            ssds.push(name.clone());
        }
        disks.push(name);
    }
    let gpu = |address: String| {
        let attribute = |name| read(format!("/sys/bus/pci/devices/{address}/{name}"));
        attribute("class").filter(|class| class.starts_with("0x03"))?;
        let id = attribute("vendor")?;
        let vendor = GPU_VENDORS.iter().find(|(known, _)| *known == id).map_or("unknown", |(_, name)| name);
        Some(Value::from(
            map! {"vendor" => vendor, "model" => format!("Device {}", attribute("device")?.trim_start_matches("0x"))},
        ))
    };
    let gpus: Vec<Value> = list("/sys/bus/pci/devices").into_iter().filter_map(gpu).collect();
    Ok(map! {
        "disks" => disks,
        "ssds" => ssds,
        "num_gpus" => gpus.len(),
        "gpus" => gpus,
        "fibre_channel_host" => exists("/sys/class/fc_host"),
    })
}

/// The value of the first `name: value` line with one of the names.
fn field<'a>(text: &'a str, names: &[&str]) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| names.contains(&name.trim())).map(|(_, value)| value.trim())
}

/// Counts a list such as `0-3,6`.
fn count_processors(ranges: &str) -> usize {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    let counted: Option<usize> = ranges.split(',').map(size).sum();
    counted.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
}
