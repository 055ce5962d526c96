//! One minion's time: its phases, and the states on its critical path.

use std::collections::HashMap;

use brine_proto::job::{JobRecord, MinionRecord, PhaseTime, Schedule, StateResult, Timing, phase};

/// Thirty days. Only a faulty minion reports more, and capping it keeps sums in range.
const LONGEST_US: u64 = 30 * 86_400 * 1_000_000;

const CLOCK_SLACK_US: u64 = 20_000;

const ALWAYS_LISTED: [&str; 9] = [
    phase::DELIVERY,
    phase::QUEUE,
    phase::GRAINS,
    phase::PILLAR,
    phase::FILE_TRANSFER,
    phase::RENDER,
    phase::COMPILE,
    phase::STATES,
    phase::RETURN,
];

/// The comment of a state that [`complete`] has added.
pub(crate) const STILL_RUNNING: &str = "still running";
/// The same, for a state that the job's process did not live to report.
pub(crate) const CUT_OFF: &str = "the job ended while this state was last known to be running";

/// Prepares a record for profiling: running states count up to now, and the phases add up to the whole.
pub fn complete(job: &mut JobRecord) {
    for (_, record) in &mut job.minions {
        bound_times(record);
        let activity = record.activity.take();
        let last_state_us = record.states.iter().map(|state| state.timing.ended_us()).max();
        record.elapsed_us = record.elapsed_us.max(last_state_us.unwrap_or(0));
        let unaccounted = record.elapsed_us.saturating_sub(record.phases.iter().map(|time| time.us).sum());
        if unaccounted > 0 {
            // A job that was cut off, or is still running, has not reported its last phase.
            let guess = if record.planned.is_some() { phase::STATES } else { phase::FUNCTION };
            let phase = activity.as_ref().map_or(guess, |activity| &activity.phase).to_owned();
            let sls = activity.as_ref().filter(|_| phase == phase::RENDER).and_then(|activity| activity.detail.clone());
            let call = activity
                .as_ref()
                .filter(|_| sls.is_some())
                .and_then(|activity| activity.running.first()?.command.clone());
            record.phases.push(PhaseTime { phase, sls, call, us: unaccounted });
        }
        let running = activity.into_iter().flat_map(|activity| activity.running).map(|it| (it, None, STILL_RUNNING));
        let cut_off = std::mem::take(&mut record.cut_off).into_iter().map(|it| (it, Some(false), CUT_OFF));
        for (running, result, comment) in running.chain(cut_off) {
            let Some(place) = running.state else { continue };
            if record.states.iter().any(|state| state.schedule.index == place.index) {
                continue;
            }
            let mut duration_us = running.elapsed_ms.saturating_mul(1000).min(record.elapsed_us);
            // The two times are measured apart. An overlap that small would show a serial state as a parallel one.
            let since_last_us = record.elapsed_us - last_state_us.unwrap_or(0);
            if duration_us <= since_last_us + CLOCK_SLACK_US {
                duration_us = duration_us.min(since_last_us);
            }
            let (module, function) = running.function.split_once('.').unwrap_or_default();
            record.states.push(StateResult {
                module: module.to_owned(),
                function: function.to_owned(),
                name: running.id.clone(),
                id: running.id,
                sls: place.sls,
                file: place.file,
                line: place.line,
                result,
                comment: comment.to_owned(),
                run_number: u32::MAX,
                timing: Timing { started_us: record.elapsed_us - duration_us, duration_us, ..Timing::default() },
                schedule: Schedule { index: place.index, ..Schedule::default() },
                ..StateResult::default()
            });
        }
        record.states.sort_by_key(|state| state.schedule.index);
    }
}

fn bound_times(record: &mut MinionRecord) {
    let of_states = record.states.iter_mut().flat_map(|state| {
        let Timing { started_us, duration_us, waited_us, lock_us, guards_us, retries_us, cpu_us, .. } =
            &mut state.timing;
        [started_us, duration_us, waited_us, lock_us, guards_us, retries_us, cpu_us]
    });
    let of_phases = record.phases.iter_mut().map(|time| &mut time.us);
    for time in of_states.chain(of_phases).chain([
        &mut record.elapsed_us,
        &mut record.transit.delivery_us,
        &mut record.transit.return_us,
    ]) {
        *time = (*time).min(LONGEST_US);
    }
}

pub struct Host<'a> {
    pub id: &'a str,
    pub record: &'a MinionRecord,
    pub wall_us: u64,
    /// The phases add up to `wall_us`.
    pub phases: Vec<(&'a str, u64)>,
}

impl<'a> Host<'a> {
    pub fn new(id: &'a str, record: &'a MinionRecord) -> Self {
        let mut phases: Vec<(&str, u64)> = ALWAYS_LISTED.map(|name| (name, 0)).into();
        let held_us = record.transit.held_us.min(record.transit.delivery_us);
        if held_us > 0 {
            phases.insert(0, (phase::ROLLOUT, held_us));
        }
        let in_transit =
            [(phase::DELIVERY, record.transit.delivery_us - held_us), (phase::RETURN, record.transit.return_us)];
        for (name, us) in record.phases.iter().map(|time| (time.phase.as_str(), time.us)).chain(in_transit) {
            match phases.iter_mut().find(|(known, _)| *known == name) {
                Some((_, total)) => *total += us,
                None => phases.insert(phases.len() - 1, (name, us)),
            }
        }
        Self { id, record, wall_us: record.wall_us(), phases }
    }

    pub fn phase_us(&self, wanted: &str) -> u64 {
        self.phases.iter().find(|(name, _)| *name == wanted).map_or(0, |(_, us)| *us)
    }

    /// From the job's submission until the minion began to work on it.
    pub fn start_us(&self) -> u64 {
        self.phase_us(phase::ROLLOUT) + self.phase_us(phase::DELIVERY) + self.phase_us(phase::QUEUE)
    }

    /// When a state began and ended, counted from the job's submission.
    pub fn span_of(&self, state: &StateResult) -> (u64, u64) {
        let offset = self.record.transit.delivery_us;
        (offset + state.timing.started_us, offset + state.timing.ended_us())
    }

    pub fn state(&self, index: u32) -> Option<&'a StateResult> {
        let states = &self.record.states;
        states.binary_search_by_key(&index, |state| state.schedule.index).ok().map(|found| &states[found])
    }

    /// The chain of states, each released by the one before, that ends with the last to finish.
    pub fn critical_path(&self) -> Vec<&'a StateResult> {
        let states = &self.record.states;
        let mut path: Vec<&StateResult> =
            states.iter().max_by_key(|state| state.timing.ended_us()).into_iter().collect();
        while let Some(&state) = path.last().filter(|_| path.len() < states.len()) {
            let ended_before = |other: &&StateResult| {
                other.timing.ended_us() <= state.timing.started_us && !std::ptr::eq(*other, state)
            };
            let earlier = match &state.schedule.released_by {
                Some((index, _)) => self.state(*index).filter(ended_before),
                None if state.comment == STILL_RUNNING => {
                    // A running state's start is derived from two times in whole milliseconds, so it is not exact.
                    let latest_start_us = state.timing.started_us.saturating_add(2000);
                    let ended = states.iter().filter(|other| other.comment != STILL_RUNNING);
                    ended
                        .filter(|other| other.timing.ended_us() <= latest_start_us)
                        .max_by_key(|other| other.timing.ended_us())
                }
                None => None,
            };
            let Some(earlier) = earlier else { break };
            path.push(earlier);
        }
        path.reverse();
        path
    }

    /// The render time of each SLS file, with its calls, slowest first.
    pub fn renders(&self) -> Vec<(&'a str, u64)> {
        let mut by_file: HashMap<&str, u64> = HashMap::new();
        for time in &self.record.phases {
            if let Some(file) = &time.sls {
                *by_file.entry(file).or_default() += time.us;
            }
        }
        let mut renders: Vec<_> = by_file.into_iter().collect();
        renders.sort_by_key(|&(file, us)| (std::cmp::Reverse(us), file));
        renders
    }

    /// The slow calls in templates: the file, the call and its time.
    pub fn template_calls(&self) -> impl Iterator<Item = (&'a str, &'a str, u64)> + use<'a> {
        self.record
            .phases
            .iter()
            .filter_map(|time| Some((time.sls.as_deref().unwrap_or(&time.phase), time.call.as_deref()?, time.us)))
    }
}
