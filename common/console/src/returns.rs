//! Prints each minion's record in the chosen format.

use std::collections::BTreeMap;

use brine_proto::job::{COMPARE_SALT, Exit, JobSpec, MinionRecord, Status, is_state_run};
use brine_proto::text::printable;
use brine_proto::{JobId, Map, Value, map};

use crate::plan::Plan;
use crate::salt::Outputter;
use crate::streams::write_stderr;
use crate::summary::summary;
use crate::{Color, Format, OutputOptions, Paint, flat, highstate, nested, note, print, print_bytes, print_data, warn};

pub struct ReturnPrinter {
    options: OutputOptions,
    paint: Paint,
    jid: JobId,
    only_one: bool,
    statuses: BTreeMap<String, Status>,
    /// For the formats that are one document.
    returns: BTreeMap<String, Value>,
    /// For a dry run whose minions are grouped.
    plan: Option<Plan>,
    /// The text of each minion, if it is held back until the end.
    held: Option<BTreeMap<String, String>>,
    is_state_run: bool,
    is_comparison: bool,
    is_over_ssh: bool,
    has_summary: bool,
}

impl ReturnPrinter {
    pub fn new(options: &OutputOptions, spec: &JobSpec, minions: usize) -> Self {
        let (statuses, returns) = Default::default();
        Self {
            options: options.clone(),
            paint: options.paint(),
            jid: spec.jid.clone(),
            only_one: minions == 1,
            statuses,
            returns,
            plan: None,
            held: None,
            is_state_run: is_state_run(&spec.function) && !spec.function.contains(','),
            is_comparison: spec.function == COMPARE_SALT,
            is_over_ssh: spec.over_ssh,
            has_summary: false,
        }
    }

    /// Holds text output until the end, and then shows minions with the same changes as one group.
    pub fn group_alike(&mut self) {
        let plan = if self.is_comparison { Some(Plan::of_comparison()) } else { (!self.only_one).then(Plan::default) };
        self.plan = plan.filter(|_| self.options.format == Format::Highstate);
    }

    /// Holds all output until the end, and then shows the minions in the order of their ids.
    pub fn hold(&mut self) {
        self.held = Some(BTreeMap::new());
    }

    /// Ends the output with the counts of the minions.
    pub fn summarize(&mut self) {
        self.has_summary = true;
    }

    /// The last status that was printed for each minion.
    pub fn statuses(&self) -> &BTreeMap<String, Status> {
        &self.statuses
    }

    /// A minion may come again with a new status, as when a lost one returns.
    pub fn minion(&mut self, minion: &str, record: &MinionRecord) {
        if self.statuses.insert(minion.to_owned(), record.status) == Some(record.status) {
            return;
        }
        for warning in &record.warnings {
            warn(&format!("{minion}: {warning}"));
        }
        if let Some(plan) = self.plan.as_mut().filter(|_| !record.status.is_active()) {
            return plan.add(minion, record);
        }
        if self.options.salt.is_some() {
            return self.for_salt(minion, record);
        }
        let keyed = || Value::from(map! {minion => record.return_or_status()});
        let text = match self.options.format {
            Format::Highstate | Format::Nested => self.text(minion, record),
            Format::Txt => flat::txt(&keyed()),
            Format::Table => flat::table(&keyed()),
            Format::Quiet => return,
            Format::Json | Format::Yaml => {
                return drop(self.returns.insert(minion.to_owned(), record.return_or_status()));
            }
            Format::Jsonl => return print_data(Format::Jsonl, &crate::return_data(&self.jid, minion, record).into()),
            Format::Raw => return self.raw(minion, record),
        };
        match &mut self.held {
            Some(held) => drop(held.insert(minion.to_owned(), text)),
            None => print(&text),
        }
    }

    /// Salt names the minions that did not return last, and leaves them out of a single document.
    fn for_salt(&mut self, minion: &str, record: &MinionRecord) {
        // salt-ssh gives the reason as the host's return.
        let has_return = record.status.has_returned() || self.is_over_ssh;
        let returned = if has_return && !record.status.has_returned() {
            record.explanation().into()
        } else {
            record.return_for_salt(&self.jid)
        };
        match self.held {
            None if has_return => self.print_for_salt(map! {minion => returned}),
            None => drop(self.returns.insert(minion.to_owned(), returned)),
            Some(_) if has_return => drop(self.returns.insert(minion.to_owned(), returned)),
            Some(_) => warn(&format!("{minion} did not return: {}", record.explanation())),
        }
    }

    fn print_for_salt(&self, returns: Map) {
        let usual = if self.is_state_run { Outputter::Highstate } else { Outputter::Nested };
        self.options.salt.as_ref().inspect(|output| output.print(&returns.into(), usual));
    }

    pub fn finish(mut self) -> Exit {
        if let Some(plan) = &self.plan {
            print(&plan.text(&self.options, self.paint));
        }
        self.held.iter().flat_map(BTreeMap::values).for_each(|text| print(text));
        let returns: Map = std::mem::take(&mut self.returns).into_iter().collect();
        match (&self.options.salt, self.options.format) {
            (Some(_), _) if self.held.is_some() => self.print_for_salt(returns),
            (Some(_), _) => returns.into_iter().for_each(|absent| self.print_for_salt(Map::from_iter([absent]))),
            (None, format @ (Format::Json | Format::Yaml)) => print_data(format, &returns.into()),
            _ => {}
        }
        match (self.has_summary, &self.options.salt) {
            (false, _) => {}
            (true, Some(_)) => print(&format!("\n{}", summary(&self.statuses, false))),
            (true, None) if self.options.format.is_data() || self.options.format == Format::Raw => {
                note(summary(&self.statuses, true).trim_end())
            }
            (true, None) => print(&summary(&self.statuses, true)),
        }
        Exit::of(self.statuses.into_values())
    }

    fn text(&self, minion: &str, record: &MinionRecord) -> String {
        let color = match record.status {
            Status::Succeeded => Color::Green,
            status if status.is_failure() => Color::Red,
            _ => Color::Yellow,
        };
        let mut text = self.paint.apply(color, format!("{minion}:")) + "\n";
        if self.options.format == Format::Nested || record.planned.is_none() {
            text.extend(record.returned().map(|value| nested(&value, 4)));
        } else {
            // The other functions of a job with several come before its states.
            let mut others = record.value.clone();
            if let Some(Value::Map(returns)) = &mut others {
                returns.entries_mut().retain(|function, _| !function.as_str().is_some_and(is_state_run));
            }
            text.extend(others.map(|value| nested(&value, 4)));
            text += &highstate::states(minion, record, &self.options, self.paint);
        }
        if let Some(verdict) = verdict(record) {
            text += &self.paint.apply(color, format!("    {}\n", printable(&verdict).replace('\n', "\n    ")));
        }
        text.extend(record.salt_note().map(|note| format!("    {note}")));
        text + &record.activity.as_ref().map(crate::activity::in_full).unwrap_or_default()
    }

    fn raw(&self, minion: &str, record: &MinionRecord) {
        if let Some(value) = record.returned() {
            let mut bytes = raw_output(&value, record);
            if !self.only_one {
                print(&format!("==> {minion} <==\n"));
                bytes.extend(bytes.last().filter(|&&last| last != b'\n').map(|_| b'\n'));
            }
            print_bytes(&bytes);
            if let Some(errors) = value.get("stderr").and_then(Value::as_bytes).filter(|errors| !errors.is_empty()) {
                write_stderr(&[errors, b"\n"].concat());
            }
        }
        if let Some(verdict) = verdict(record) {
            note(&format!("{minion}: {verdict}"));
        }
    }
}

/// A command's output byte for byte, or any other return as text. `value` is what the record returned.
pub fn raw_output(value: &Value, record: &MinionRecord) -> Vec<u8> {
    match value.get("stdout").unwrap_or(value).as_bytes() {
        Some(output) => [output, record.trimmed.as_bytes()].concat(),
        None => nested(value, 0).into_bytes(),
    }
}

/// The status or error, if the return itself does not show it.
fn verdict(record: &MinionRecord) -> Option<String> {
    match (record.status, &record.error) {
        (status, Some(error)) => Some(format!("{status}: {error}")),
        (Status::Succeeded, None) => None,
        (Status::Failed, None) if record.planned.is_some() => None,
        (status, None) => Some(match record.retcode {
            Some(signal @ ..0) => format!("[{status}: ended by signal {}]", signal.unsigned_abs()),
            Some(code) => format!("[{status}: exit status {code}]"),
            None => format!("[{status}]"),
        }),
    }
}
