//! What a running job is doing, as text and as data.

use std::fmt::Write;
use std::time::Duration;

use brine_proto::duration::describe;
use brine_proto::job::{Activity, Running};
use brine_proto::text::{one_line, printable};

const OUTPUT_LINES_SHOWN: usize = 10;

fn millis(ms: u64) -> String {
    describe(Duration::from_millis(ms))
}

/// One line about the job's longest-running state or command.
pub fn describe_activity(activity: &Activity, quiet_after: Duration) -> String {
    let Some(running) = activity.running.first() else { return describe_phase(activity) };
    let mut text = describe_running(running);
    if let Some(reason) = &running.waiting_for {
        let _ = write!(text, ", waiting for {}", one_line(reason, 100));
    } else if Duration::from_millis(running.quiet_ms) >= quiet_after {
        let _ = write!(text, ", QUIET for {}", millis(running.quiet_ms));
    }
    if activity.running.len() > 1 {
        let _ = write!(text, " (and {} more)", activity.running.len() - 1);
    }
    if let Some(command) = &running.command {
        let _ = write!(text, ": {}", one_line(command, 60));
    }
    text
}

fn describe_phase(activity: &Activity) -> String {
    let detail = activity.detail.as_ref().map(|detail| format!(": {}", one_line(detail, 200))).unwrap_or_default();
    format!("{} for {}{detail}", one_line(&activity.phase, 30), millis(activity.phase_ms))
}

fn describe_running(running: &Running) -> String {
    let function =
        if running.function == running.id { String::new() } else { format!(" ({})", one_line(&running.function, 40)) };
    format!("{}{function} for {}", one_line(&running.id, 50), millis(running.elapsed_ms))
}

/// Everything that is known, indented to stand under a minion's name.
pub(crate) fn in_full(activity: &Activity) -> String {
    let mut text = format!("    Phase: {}\n", describe_phase(activity));
    for running in &activity.running {
        let _ = writeln!(text, "    Running: {}", describe_running(running));
        if let Some(reason) = &running.waiting_for {
            let _ = writeln!(text, "      Waiting for: {}", one_line(reason, 200));
        }
        if let Some((command, pid)) = running.command.as_ref().zip(running.pid) {
            let _ = writeln!(text, "      Command (pid {pid}): {}", one_line(command, 200));
            let _ = writeln!(text, "      Silent for: {}", millis(running.quiet_ms));
        }
        let lines: Vec<&str> = running.output.lines().collect();
        for line in &lines[lines.len().saturating_sub(OUTPUT_LINES_SHOWN)..] {
            let _ = writeln!(text, "      | {}", printable(line));
        }
    }
    text
}
