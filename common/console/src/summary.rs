//! `--summary`: how many of a job's minions returned, and how many of those failed.

use std::collections::BTreeMap;

use brine_proto::job::Status;

pub(crate) fn summary(statuses: &BTreeMap<String, Status>, names_minions: bool) -> String {
    let with = |is_meant: fn(Status) -> bool| -> Vec<&str> {
        statuses.iter().filter(|(_, status)| is_meant(**status)).map(|(minion, _)| minion.as_str()).collect()
    };
    let (absent, failed, rule) = (with(|status| !status.has_returned()), with(Status::is_failure), "-".repeat(43));
    let counts = [
        ("targeted", statuses.len()),
        ("returned", statuses.len() - absent.len()),
        ("that did not return", absent.len()),
        ("with errors", failed.len()),
    ];
    let mut lines: Vec<String> = counts.iter().map(|(label, count)| format!("# of minions {label}: {count}")).collect();
    for (label, minions) in [("which did not return", absent), ("with failures", failed)] {
        lines.extend((names_minions && !minions.is_empty()).then(|| format!("Minions {label}: {}", minions.join(" "))));
    }
    format!("\n{rule}\nSummary\n{rule}\n{}\n{rule}\n", lines.join("\n"))
}
