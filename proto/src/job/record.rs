//! The record that every view of a job is made from.

use serde::{Deserialize, Serialize};

use super::event::present;
use super::{Activity, Ending, Event, Exit, JobSpec, PhaseTime, Running, StateResult, Status};
use crate::{JobId, Map, MinionId, Value, map};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub spec: JobSpec,
    /// By id.
    pub minions: Vec<(MinionId, MinionRecord)>,
}

impl JobRecord {
    pub fn exit(&self) -> Exit {
        Exit::of(self.minions.iter().map(|(_, record)| record.status))
    }
}

/// One minion's part in a job: its events, folded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MinionRecord {
    pub status: Status,
    /// Why there is no complete return.
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub value: Option<Value>,
    /// See [`Ending::trimmed`].
    pub trimmed: String,
    /// See [`Ending::retcode`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retcode: Option<i32>,
    /// See [`Ending::served_by_salt`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub served_by_salt: Vec<String>,
    /// How many states the tree compiled to; `None` where no state run began.
    pub planned: Option<u32>,
    /// In the order in which they ended.
    pub states: Vec<StateResult>,
    pub warnings: Vec<String>,
    pub phases: Vec<PhaseTime>,
    /// From the minion's receipt of the job to its end there.
    pub elapsed_us: u64,
    pub transit: Transit,
    pub activity: Option<Activity>,
    /// See [`Ending::cut_off`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cut_off: Vec<Running>,
}

/// The time between master and minion, by the master's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transit {
    /// From submission until the minion had the job.
    pub delivery_us: u64,
    /// From the job's end on the minion until the master had the result.
    pub return_us: u64,
    /// The part of `delivery_us` for which a rollout held the minion back.
    #[serde(skip_serializing_if = "super::is_default")]
    pub held_us: u64,
}

impl MinionRecord {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Started => {}
            Event::Phases(phases) => self.phases.extend(phases),
            Event::Planned { states } => self.planned = Some(states),
            Event::State(state) => self.states.push(*state),
            Event::Warning(warning) => self.warnings.push(warning),
        }
    }

    pub fn end(&mut self, ending: Ending) {
        (self.status, self.value, self.trimmed, self.error) =
            (ending.status, ending.value, ending.trimmed, ending.error);
        (self.retcode, self.served_by_salt) = (ending.retcode, ending.served_by_salt);
        self.cut_off = ending.cut_off;
        let last_state_us = self.states.iter().map(|state| state.timing.ended_us()).max();
        self.elapsed_us = ending.elapsed_us.max(last_state_us.unwrap_or_default());
    }

    /// A line that says what Salt served, if it served anything.
    pub fn salt_note(&self) -> Option<String> {
        let served = crate::text::one_line(&self.served_by_salt.join(", "), 1000);
        (!served.is_empty()).then(|| format!("Salt served {served}.\n"))
    }

    /// From submission to the stored result.
    pub fn wall_us(&self) -> u64 {
        self.elapsed_us.saturating_add(self.transit.delivery_us).saturating_add(self.transit.return_us)
    }

    pub fn states_in_run_order(&self) -> Vec<&StateResult> {
        let mut states: Vec<_> = self.states.iter().collect();
        states.sort_by_key(|state| state.run_number);
        states
    }

    /// What has come back, whether or not that is all.
    pub fn returned(&self) -> Option<Value> {
        let states = self.planned.map(|_| states_value(self.states_in_run_order()));
        match (self.value.clone(), states) {
            // Among several functions, the one that ran states has left its entry empty.
            (Some(Value::Map(mut returns)), Some(states)) => {
                let run =
                    returns.entries_mut().iter_mut().find(|(name, _)| name.as_str().is_some_and(super::is_state_run));
                run.into_iter().for_each(|(_, returned)| *returned = states.clone());
                Some(returns.into())
            }
            (value, states) => value.or(states),
        }
    }

    /// The return as Salt's clients expect it, which is a text for a failure without one and for a minion that is away.
    pub fn return_for_salt(&self, jid: &JobId) -> Value {
        if self.status.has_returned() {
            return if self.returned().is_some() { self.return_or_status() } else { self.explanation().into() };
        }
        let cause = if self.status == Status::Offline { "Not connected" } else { "No response" };
        format!(
            "Minion did not return. [{cause}]\n{}\nIts status is `{}`. See: master jobs show {jid}",
            self.explanation(),
            self.status
        )
        .into()
    }

    /// The code that Salt gives a return: 2 for failed states, and a command's own exit status.
    pub fn retcode_for_salt(&self) -> i64 {
        let failed = if self.states.is_empty() { 1 } else { 2 };
        if self.status == Status::Succeeded { 0 } else { self.retcode.map_or(failed, i64::from) }
    }

    /// The return, for a view that shows no status. Results that were cut short but hold no failed state could pass for
    /// a success there, so they are wrapped with their status.
    pub fn return_or_status(&self) -> Value {
        let speaks_for_itself = matches!(self.status, Status::Succeeded | Status::Failed) && self.error.is_none()
            || self.status.is_failure() && self.states.iter().any(StateResult::has_failed);
        match self.returned() {
            Some(value) if speaks_for_itself => value,
            partial => {
                let mut wrapper = map! {"status" => self.status.name(), "error" => self.explanation()};
                wrapper.extend(partial.map(|value| ("return", value)));
                wrapper.into()
            }
        }
    }

    /// Why there is no complete return.
    pub fn explanation(&self) -> String {
        self.error.clone().unwrap_or_else(|| format!("the job is {} on this minion", self.status))
    }
}

/// Salt's return of a state run. States whose keys would collide are numbered, so that none is lost.
pub fn states_value<'a>(states: impl IntoIterator<Item = &'a StateResult>) -> Value {
    let mut entries = Map::new();
    for state in states {
        let mut key = state.key();
        if entries.contains_key(&key) {
            key = StateResult { name: format!("{} #{}", state.name, state.run_number), ..state.clone() }.key();
        }
        entries.insert(key, state.to_value());
    }
    entries.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame;

    fn ended(status: Status, results: &[bool]) -> MinionRecord {
        let mut record = MinionRecord::default();
        record.apply(Event::Planned { states: 3 });
        for (run_number, &result) in (0..).zip(results) {
            record.apply(Event::State(Box::new(StateResult {
                result: Some(result),
                run_number,
                ..Default::default()
            })));
        }
        record.end(Ending { status, ..Ending::default() });
        record
    }

    #[test]
    fn partial_results_cannot_pass_for_success() {
        let wrapped = ended(Status::Interrupted, &[true]).return_or_status();
        assert_eq!(wrapped.get("status"), Some(&"interrupted".into()));
        assert_eq!(wrapped.get("return").unwrap().as_map().unwrap().len(), 1);
        assert_eq!(ended(Status::Killed, &[true, false]).return_or_status().get("status"), None);
    }

    #[test]
    fn states_with_one_key_all_appear() {
        assert_eq!(ended(Status::Succeeded, &[true; 3]).return_or_status().as_map().unwrap().len(), 3);
    }

    #[test]
    fn a_returned_null_survives_encoding() {
        let ending = Ending::returned(true, Value::Null);
        assert_eq!(frame::from_bytes::<Ending>(&frame::to_bytes(&ending)).unwrap(), ending);
    }
}
