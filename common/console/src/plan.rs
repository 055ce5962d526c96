//! A dry run over many minions as text: each different set of changes once, under the minions that share it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use brine_proto::job::{MinionRecord, StateResult, Status};
use brine_proto::text::{count, printable};
use brine_proto::{Digest, Value, frame, map};

use crate::highstate::{is_notable, one_state};
use crate::{Color, OutputOptions, Paint, comparison, nested};

const NAMES_SHOWN: usize = 20;

#[derive(Default)]
pub struct Plan {
    /// One record for each group, cut down to what its minions share.
    samples: HashMap<Digest, MinionRecord>,
    groups: BTreeMap<String, Digest>,
    /// The job is `state.compare_salt`, whose minions are grouped by their differences.
    is_comparison: bool,
}

impl Plan {
    pub(crate) fn of_comparison() -> Self {
        Self { is_comparison: true, ..Self::default() }
    }

    fn differences<'a>(&self, sample: &'a MinionRecord) -> Option<&'a [Value]> {
        sample.value.as_ref().filter(|_| self.is_comparison)?.get("differences")?.as_list()
    }

    /// A minion that is added again leaves its earlier group.
    pub fn add(&mut self, minion: &str, record: &MinionRecord) {
        let mut notable: Vec<&StateResult> = record.states.iter().filter(|state| is_notable(state)).collect();
        // Parallel states end in any order.
        notable.sort_by_key(|state| state.schedule.index);
        let states: Vec<StateResult> =
            notable.into_iter().map(|state| StateResult { start_time: String::new(), ..state.clone() }).collect();
        // The errors of absent minions differ only in when each was last seen, so they are not compared.
        let error = record.error.clone().filter(|_| !matches!(record.status, Status::Offline | Status::Lost));
        let essence: Vec<_> = states
            .iter()
            .map(|state| (state.key(), state.result, &state.comment, &state.changes, &state.warnings))
            .collect();
        let differences = self.differences(record).map(|found| map! {"differences" => found.to_vec()}.into());
        let (status, value) = (record.status, differences.or_else(|| record.value.clone()));
        let group = Digest::of(&frame::to_bytes(&(status, &error, &value, record.retcode, essence)));
        self.groups.insert(minion.to_owned(), group);
        let sample = MinionRecord { status, error, value, states, retcode: record.retcode, ..MinionRecord::default() };
        self.samples.entry(group).or_insert(sample);
    }

    /// The commonest changes come first, and the minions with nothing to change last.
    pub fn groups(&self) -> Vec<(&MinionRecord, Vec<&str>)> {
        let mut members: HashMap<Digest, Vec<&str>> = HashMap::new();
        for (minion, group) in &self.groups {
            members.entry(*group).or_default().push(minion);
        }
        let mut groups: Vec<_> = members.into_iter().map(|(group, minions)| (&self.samples[&group], minions)).collect();
        groups.sort_by_key(|(sample, minions)| {
            (
                sample.states.is_empty() && self.differences(sample).is_none_or(<[Value]>::is_empty),
                Reverse(minions.len()),
                minions[0],
            )
        });
        groups
    }

    pub(crate) fn text(&self, options: &OutputOptions, paint: Paint) -> String {
        let (groups, mut text) = (self.groups(), String::new());
        for (sample, minions) in &groups {
            let differences = self.differences(sample);
            let (color, verdict) = differences.map_or_else(|| verdict(sample), comparison::verdict);
            text += &paint.apply(color, format!("{}, {verdict}: {}\n", count(minions.len(), "minion"), names(minions)));
            text.extend(differences.into_iter().flatten().map(|difference| comparison::block(difference, paint)));
            text.extend(sample.value.iter().filter(|_| differences.is_none()).map(|value| nested(value, 4)));
            text.extend(sample.states.iter().map(|state| one_state(state, options, paint)));
            text.extend(sample.error.iter().map(|error| format!("    {}\n", printable(error).replace('\n', "\n    "))));
            text.push('\n');
        }
        if self.is_comparison {
            let with = |is_meant: fn(Option<&[Value]>) -> bool| -> usize {
                groups
                    .iter()
                    .filter(|(sample, _)| is_meant(self.differences(sample)))
                    .map(|(_, minions)| minions.len())
                    .sum()
            };
            let (equal, unknown) =
                (with(|found| found.is_some_and(<[Value]>::is_empty)), with(|found| found.is_none()));
            let unknown = if unknown > 0 { format!("; {unknown} could not be compared") } else { String::new() };
            return text
                + &format!("Brine and Salt agree on {equal} of {}{unknown}.\n", count(self.groups.len(), "minion"));
        }
        let changing = || groups.iter().filter(|(sample, _)| pending(sample) > 0);
        let minions: usize = changing().map(|(_, minions)| minions.len()).sum();
        let ways = if minions > 1 { format!(", in {}", count(changing().count(), "way")) } else { String::new() };
        text + &format!("Plan: {minions} of {} would change{ways}.\n", count(self.groups.len(), "minion"))
    }
}

fn pending(sample: &MinionRecord) -> usize {
    sample.states.iter().filter(|state| state.result.is_none() || (state.has_changes() && !state.has_failed())).count()
}

fn verdict(sample: &MinionRecord) -> (Color, String) {
    match (sample.status, pending(sample)) {
        (Status::Succeeded, 0) => (Color::Green, "nothing to change".to_owned()),
        (Status::Succeeded, states) => (Color::Yellow, format!("{} would change", count(states, "state"))),
        (status, _) => (if status.is_failure() { Color::Red } else { Color::Yellow }, status.to_string()),
    }
}

fn names(minions: &[&str]) -> String {
    match minions.split_at_checked(NAMES_SHOWN) {
        Some((shown, others)) if !others.is_empty() => format!("{} and {} more", shown.join(", "), others.len()),
        _ => minions.join(", "),
    }
}
