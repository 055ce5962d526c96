//! A state run as text: a block for each state, then a summary.

use std::cmp::Reverse;
use std::fmt::Write;

use brine_proto::Value;
use brine_proto::duration::{describe_micros, milliseconds};
use brine_proto::job::{MinionRecord, StateResult};
use brine_proto::text::{one_line, printable};

use crate::{Color, OutputOptions, Paint, Table, nested};

const LABEL_WIDTH: usize = 12;
const SLOWEST_SHOWN: usize = 5;

pub(crate) fn states(minion: &str, record: &MinionRecord, options: &OutputOptions, paint: Paint) -> String {
    let mut text = String::new();
    for state in record.states_in_run_order() {
        if is_notable(state) || options.state_verbose {
            text += &one_state(state, options, paint);
        }
    }
    text + &summary(minion, record, paint)
}

pub(crate) fn is_notable(state: &StateResult) -> bool {
    state.result != Some(true) || state.has_changes() || !state.warnings.is_empty()
}

pub(crate) fn one_state(state: &StateResult, options: &OutputOptions, paint: Paint) -> String {
    let whole = options.state_output.shows_whole(is_notable(state), state.has_failed());
    let name = if options.state_output.shows_ids() { &state.id } else { &state.name };
    paint.apply(color(state), if whole { block(state, name) } else { line(state, name) })
}

fn color(state: &StateResult) -> Color {
    match state.result {
        Some(false) => Color::Red,
        None => Color::Yellow,
        Some(true) if state.has_changes() => Color::Cyan,
        Some(true) => Color::Green,
    }
}

/// A state that represents a group of minions has no times of its own.
fn is_timed(state: &StateResult) -> bool {
    !state.start_time.is_empty()
}

fn block(state: &StateResult, name: &str) -> String {
    let mut text = "----------\n".to_owned();
    let mut field = |label: &str, value: &str| {
        let value = printable(value.trim_end()).replace('\n', &format!("\n{:1$}", "", LABEL_WIDTH + 2));
        let _ = writeln!(text, "{}", format!("{label:>LABEL_WIDTH$}: {value}").trim_end());
    };
    field("ID", &state.id);
    field("Function", &state.full_function());
    if let Some(salt) = &state.served_by {
        field("Served by", salt);
    }
    if name != state.id {
        field("Name", name);
    }
    field("Result", &Value::from(state.result).to_string());
    field("Comment", &state.comment);
    if (state.has_failed() || !state.warnings.is_empty()) && state.line > 0 {
        field("Source", &format!("{}:{}", state.file, state.line));
    }
    if let Some(jid) = &state.job {
        field("Job", jid.as_str());
    }
    if is_timed(state) {
        field("Started", &state.start_time);
        field("Duration", &format!("{} ms", milliseconds(state.timing.duration_us)));
    }
    if !state.warnings.is_empty() {
        field("Warnings", &state.warnings.join("\n"));
    }
    field("Changes", "");
    text + &state.changes.clone().map(|changes| nested(&changes.into(), LABEL_WIDTH + 2)).unwrap_or_default()
}

fn line(state: &StateResult, name: &str) -> String {
    let result = match color(state) {
        Color::Red => "Failed",
        Color::Yellow => "Differs",
        Color::Cyan => "Changed",
        Color::Green => "Clean",
    };
    let (name, function) = (one_line(name, 100), one_line(&state.shown_function(), 60));
    let duration = is_timed(state).then(|| format!(" - Duration: {} ms", milliseconds(state.timing.duration_us)));
    format!("  Name: {name} - Function: {function} - Result: {result}{}\n", duration.unwrap_or_default())
}

fn summary(minion: &str, record: &MinionRecord, paint: Paint) -> String {
    let states = &record.states;
    let with = |wanted: Color| states.iter().filter(|state| color(state) == wanted).count();
    let failed = with(Color::Red);
    let details = [("would change", with(Color::Yellow)), ("changed", with(Color::Cyan))];
    let details: Vec<_> = details.iter().filter(|(_, n)| *n > 0).map(|(label, n)| format!("{label}={n}")).collect();
    let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };

    let mut text = format!("\nSummary for {minion}\n------------\n");
    text += &paint.apply(Color::Green, format!("Succeeded: {}{details}\n", states.len() - failed));
    text += &paint.apply(if failed > 0 { Color::Red } else { Color::Green }, format!("Failed:    {failed}\n"));
    let not_run = (record.planned.unwrap_or(0) as usize).saturating_sub(states.len());
    if not_run > 0 {
        let label = if record.status.is_active() { "To go:  " } else { "Not run:" };
        text += &paint.apply(Color::Yellow, format!("{label}   {not_run}\n"));
    }
    let _ = writeln!(text, "------------\nTotal states run: {}", states.len());
    let _ = writeln!(text, "Total run time:   {} elapsed", describe_micros(record.elapsed_us));
    if states.len() > 1 {
        let mut slowest: Vec<_> = states.iter().collect();
        slowest.sort_by_key(|state| Reverse(state.timing.duration_us));
        let mut table = Table::new(&[">", "", "", ""]);
        for state in slowest.into_iter().take(SLOWEST_SHOWN) {
            let place = if state.line > 0 { format!("{}:{}", state.file, state.line) } else { String::new() };
            let duration = format!("  {}", describe_micros(state.timing.duration_us));
            table.row([duration, one_line(&state.id, 50), one_line(&state.shown_function(), 40), one_line(&place, 60)]);
        }
        let _ = write!(text, "Slowest states:\n{table}");
    }
    text
}
