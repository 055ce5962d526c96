//! Tells a render that is working from one that is blocked.

use std::fs;

/// The clock ticks that a process and all its descendants have run for.
pub(super) fn cpu_ticks(pid: u32) -> u64 {
    // After the program's name, which may hold anything, come the state and ten more fields, then four times.
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let own: u64 = fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    own + children.split_whitespace().filter_map(|child| child.parse().ok()).map(cpu_ticks).sum::<u64>()
}
