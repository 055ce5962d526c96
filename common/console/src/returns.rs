//! Prints each minion's record in the chosen format.

use std::collections::BTreeMap;

use brine_proto::job::{Exit, MinionRecord, Status};
use brine_proto::text::printable;
use brine_proto::{JobId, Map, Value};

use crate::plan::Plan;
use crate::streams::write_stderr;
use crate::{Color, Format, OutputOptions, Paint, highstate, nested, note, print, print_bytes, print_data, warn};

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
}

impl ReturnPrinter {
    pub fn new(options: &OutputOptions, jid: JobId, minions: usize) -> Self {
        let (statuses, returns) = Default::default();
        Self {
            options: options.clone(),
            paint: options.paint(),
            jid,
            only_one: minions == 1,
            statuses,
            returns,
            plan: None,
        }
    }

    /// Holds text output until the end, and then shows minions with the same changes as one group.
    pub fn group_alike(&mut self) {
        self.plan = (self.options.format == Format::Highstate && !self.only_one).then(Plan::default);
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
        match self.options.format {
            Format::Highstate => print(&self.text(minion, record)),
            Format::Json | Format::Yaml => drop(self.returns.insert(minion.to_owned(), record.return_or_status())),
            Format::Jsonl => print_data(Format::Jsonl, &crate::return_data(&self.jid, minion, record).into()),
            Format::Raw => self.raw(minion, record),
        }
    }

    pub fn finish(self) -> Exit {
        if let Some(plan) = &self.plan {
            print(&plan.text(&self.options, self.paint));
        }
        if matches!(self.options.format, Format::Json | Format::Yaml) {
            print_data(self.options.format, &self.returns.into_iter().collect::<Map>().into());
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
        if let Some(value) = &record.value {
            text += &nested(value, 4);
        } else if record.planned.is_some() {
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
