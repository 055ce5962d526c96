//! A profile for other tools.

use std::io;

use brine_proto::job::{MinionRecord, StateResult, Status, phase};
use brine_proto::text::printable;
use brine_proto::{Map, Value};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use serde_json::json;

use crate::data::StateTiming;
use crate::{Host, Profile};

/// The Trace Event format, which Perfetto opens: a process for each host, with its phases and lanes of states.
pub fn trace(profile: &Profile<'_>) -> Vec<u8> {
    let mut events = Vec::new();
    for (pid, host) in (1..).zip(&profile.hosts) {
        let name = |kind: &str, tid: usize, name: &str| json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}});
        let slice = |tid: usize, name: &str, (start, end): (u64, u64), args: Map| json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": start, "dur": end.saturating_sub(start), "args": args});
        events.extend([name("process_name", 0, host.id), name("thread_name", 0, "phases (totals, end to end)")]);
        let mut start = 0;
        for &(phase, us) in host.phases.iter().filter(|(_, us)| *us > 0) {
            let calls = host
                .template_calls()
                .filter(|_| phase == phase::RENDER)
                .map(|(file, call, us)| (format!("{file}: {call}"), us));
            events.push(slice(0, phase, (start, start + us), calls.collect()));
            start += us;
        }
        // Slices of one lane may not overlap, so each state takes the first lane that is free.
        let mut lanes: Vec<u64> = Vec::new();
        let mut states: Vec<_> = host.record.states.iter().collect();
        states.sort_by_key(|state| state.timing.started_us);
        for state in states {
            let span = host.span_of(state);
            let lane = lanes.iter().position(|&free_from| free_from <= span.0).unwrap_or_else(|| {
                lanes.push(0);
                events.push(name("thread_name", lanes.len(), "states"));
                lanes.len() - 1
            });
            lanes[lane] = span.1;
            events.push(slice(lane + 1, &state.id, span, timing(host, state)));
        }
    }
    json!({"displayTimeUnit": "ms", "traceEvents": events}).to_string().into_bytes()
}

fn timing(host: &Host<'_>, state: &StateResult) -> Map {
    Value::of(&StateTiming::new(host, state)).as_map().cloned().unwrap_or_default()
}

/// A row for each state on each host.
pub fn csv(profile: &Profile<'_>) -> io::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    let (record, state) = (MinionRecord::default(), StateResult::default());
    let headings = timing(&Host::new("", &record), &state);
    writer.write_record(["minion".to_owned()].into_iter().chain(headings.keys().map(Value::to_string)))?;
    for host in &profile.hosts {
        for state in &host.record.states {
            writer.write_record([cell(&host.id.into())].into_iter().chain(timing(host, state).values().map(cell)))?;
        }
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first. It may also split a row at
/// semicolons or tabs, so the same goes for what follows one.
fn cell(value: &Value) -> String {
    let Value::Str(text) = value else {
        return if value.is_null() { String::new() } else { value.to_string().to_lowercase() };
    };
    let mut safe = String::new();
    for piece in printable(text).split_inclusive([';', '\t', '\n']) {
        if piece.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '\t']) {
            safe.push('\'');
        }
        safe.push_str(piece);
    }
    safe
}

/// A suite for each minion and a case for each state. A minion without a whole result has an error, so that it cannot
/// pass for a success.
pub fn junit(profile: &Profile<'_>) -> io::Result<Vec<u8>> {
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suites = writer.create_element("testsuites").with_attribute(("name", profile.job.spec.jid.as_str()));
    suites.with_attribute(("time", seconds(profile.wall_us()).as_str())).write_inner_content(|writer| {
        profile.job.minions.iter().try_for_each(|(id, record)| suite(writer, id.as_str(), record))
    })?;
    Ok([writer.into_inner(), vec![b'\n']].concat())
}

fn seconds(us: u64) -> String {
    format!("{:.6}", us as f64 / 1e6)
}

/// XML has no way to write most control characters.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

struct Case {
    class: String,
    name: String,
    us: u64,
    /// The element that says what went wrong, and its text.
    problem: Option<(&'static str, String)>,
}

fn suite(writer: &mut Writer<Vec<u8>>, minion: &str, record: &MinionRecord) -> io::Result<()> {
    let of_state = |state: &StateResult| Case {
        class: format!("{minion}.{}", state.sls),
        name: if state.name == state.id { state.id.clone() } else { format!("{} ({})", state.id, state.name) },
        us: state.timing.duration_us,
        problem: state
            .result
            .map_or(Some("skipped"), |passed| (!passed).then_some("failure"))
            .map(|kind| (kind, state.comment.clone())),
    };
    let mut cases: Vec<Case> = record.states.iter().map(of_state).collect();
    let told_by_states = record.status == Status::Succeeded
        || (record.status == Status::Failed && record.states.iter().any(StateResult::has_failed));
    if cases.is_empty() || !told_by_states {
        let detail = record
            .value
            .as_ref()
            .filter(|_| record.error.is_none())
            .map_or_else(|| record.explanation(), Value::to_string);
        let problem = (record.status != Status::Succeeded).then(|| ("error", format!("{}: {detail}", record.status)));
        cases.push(Case { class: minion.to_owned(), name: "job".to_owned(), us: record.wall_us(), problem });
    }
    let with = |kind| {
        cases.iter().filter(|case| case.problem.as_ref().is_some_and(|(found, _)| *found == kind)).count().to_string()
    };
    let totals = [
        ("tests", cases.len().to_string()),
        ("failures", with("failure")),
        ("errors", with("error")),
        ("skipped", with("skipped")),
        ("time", seconds(record.wall_us())),
    ];
    let suite = writer.create_element("testsuite").with_attribute(("name", minion));
    suite.with_attributes(totals.iter().map(|(name, value)| (*name, value.as_str()))).write_inner_content(
        |writer| {
            for case in &cases {
                let attributes =
                    [("classname", xml_text(&case.class)), ("name", xml_text(&case.name)), ("time", seconds(case.us))];
                let element = writer
                    .create_element("testcase")
                    .with_attributes(attributes.iter().map(|(name, value)| (*name, value.as_str())));
                let Some((kind, text)) = &case.problem else {
                    element.write_empty()?;
                    continue;
                };
                element.write_inner_content(|writer| {
                    let message = xml_text(&brine_proto::text::one_line(text, 200));
                    writer
                        .create_element(*kind)
                        .with_attribute(("message", message.as_str()))
                        .write_text_content(BytesText::new(&xml_text(text)))
                        .map(drop)
                })?;
            }
            Ok(())
        },
    )?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::cell;

    #[test]
    fn text_never_begins_a_formula_and_numbers_stay_numbers() {
        for (text, safe) in [("=1+1", "'=1+1"), (" @x", "' @x"), ("a;-b", "a;'-b"), ("\t+x", "'\t'+x"), ("a-b", "a-b")]
        {
            assert_eq!(cell(&text.into()), safe);
        }
        assert_eq!(cell(&(-1.5).into()), "-1.5");
    }
}
