//! The beacons that hold a measurement against a threshold: `load`, `memusage` and `diskusage`.

use std::path::Path;

use brine_api::{Error, Result, fail};
use brine_builtin::schedule::Beacon;
use brine_proto::{Map, Value, map};
use brine_render::python_regex::{Flags, Regex};

use super::{Look, allow_only, as_mapping, main_option};

const PERIODS: [&str; 3] = ["1m", "5m", "15m"];

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Error::cannot("read", Path::new(path), error))
}

fn threshold(written: &Value) -> Result<f64> {
    let number =
        written.to_string().trim_end_matches('%').trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| Error::new(format!("`{written}` is not a number")))
}

/// Rounded to one decimal.
fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { (part as f64 * 1000.0 / whole as f64).round() / 10.0 }
}

pub(super) fn of_load(beacon: &Beacon) -> Result<Look> {
    let written = as_mapping(main_option(beacon, &["averages", "onchangeonly", "emitatstartup"])?, "`averages`")?;
    allow_only(written.keys().map(Value::to_string), &PERIODS)?;
    let mut bounds = Vec::new();
    for (index, range) in PERIODS.iter().enumerate().filter_map(|(index, period)| Some((index, written.get(period)?))) {
        let [low, high] = range.one_or_many() else {
            fail!("each of `averages` is a list of a lowest and a highest load")
        };
        bounds.push((index, threshold(low)?..=threshold(high)?));
    }
    let only_changes = beacon.option("onchangeonly").is_some_and(Value::is_truthy);
    let emits_first = beacon.option("emitatstartup").is_none_or(Value::is_truthy);
    let mut last: Option<Vec<bool>> = None;
    Ok(Box::new(move |_| {
        let loads: Vec<f64> = read("/proc/loadavg")?.split(' ').take(3).filter_map(|load| load.parse().ok()).collect();
        let outside: Vec<bool> =
            bounds.iter().map(|(index, range)| loads.get(*index).is_some_and(|load| !range.contains(load))).collect();
        let is_news = match last.replace(outside.clone()) {
            Some(last) if only_changes => {
                outside.iter().zip(last).any(|(is_outside, was_outside)| *is_outside && !was_outside)
            }
            None if only_changes && !emits_first => false,
            _ => outside.contains(&true),
        };
        Ok(Vec::from_iter(is_news.then(|| PERIODS.into_iter().zip(loads).collect())))
    }))
}

pub(super) fn of_memory(beacon: &Beacon) -> Result<Look> {
    let limit = threshold(main_option(beacon, &["percent"])?)?;
    Ok(Box::new(move |_| {
        let text = read("/proc/meminfo")?;
        let field = |name| {
            text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
        };
        let (Some(total), Some(available)) = (field("MemTotal:"), field("MemAvailable:")) else {
            fail!("/proc/meminfo lacks a field")
        };
        let used = percent(total.saturating_sub(available), total);
        Ok(Vec::from_iter((used >= limit).then(|| map! {"memusage" => used})))
    }))
}

pub(super) fn of_disks(beacon: &Beacon) -> Result<Look> {
    let mut limits = Vec::new();
    for (pattern, limit) in beacon.options.iter().filter_map(Value::as_map).flat_map(Map::iter) {
        let regex = Regex::new(&format!("^(?:{pattern})$"), Flags::default());
        limits.push((
            regex.map_err(|error| Error::new(format!("`{pattern}` is no regular expression: {error}")))?,
            threshold(limit)?,
        ));
    }
    if limits.is_empty() {
        fail!("it needs a mount point with a percentage, such as `- /: 90%`");
    }
    Ok(Box::new(move |context| {
        let mut points: Vec<String> =
            context.host.mounts()?.iter().map(|mount| mount.point.display().to_string()).collect();
        points.sort();
        points.dedup();
        let mut events = Vec::new();
        for (regex, limit) in &limits {
            for point in points.iter().filter(|point| regex.is_match(point).unwrap_or(false)) {
                let Ok(disk) = rustix::fs::statvfs(point) else { continue };
                // Blocks that are kept for root do not count as free, as with `df`.
                let taken = disk.f_blocks.saturating_sub(disk.f_bfree);
                let used = percent(taken, taken + disk.f_bavail);
                events.extend((used >= *limit).then(|| map! {"diskusage" => used, "mount" => point}));
            }
        }
        Ok(events)
    }))
}
