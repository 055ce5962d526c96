//! Replays a run through the real scheduler with more states parallel.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use brine_proto::job::{StateResult, part};
use brine_run::RunSettings;
use brine_run::scheduler::{Scheduler, Task};

use crate::{Host, Profile, StateStats};

/// How many of the slowest states are considered for the advice.
const CANDIDATES: usize = 16;
/// The states are chosen on this many of the slowest hosts, and the choice is then checked on all hosts.
const SAMPLED_HOSTS: usize = 10;

pub struct Prediction<'p, 'a> {
    /// The states to make parallel.
    pub states: Vec<&'p StateStats<'a>>,
    pub wall_us: u64,
}

impl<'a> Profile<'a> {
    /// The job's wall time under `parallel=auto`, with the joint transactions that it allows.
    pub fn predict_auto(&self) -> u64 {
        slowest(&self.hosts, &|_| true, true)
    }

    /// The job's wall time if the states that `chosen` picks had `parallel: true`.
    pub fn predict(&self, chosen: &dyn Fn(&StateResult) -> bool) -> u64 {
        slowest(&self.hosts, chosen, false)
    }

    /// The few states that would save most time if they were parallel; `None` if the saving is under 5%.
    pub fn advice(&self) -> Option<Prediction<'_, 'a>> {
        let negligible = self.wall_us() / 100;
        let serial =
            self.states.iter().filter(|state| !state.slowest().schedule.parallel && state.max_us() > negligible);
        let mut states: Vec<_> = serial.take(CANDIDATES).collect();
        let with = |hosts, states: &[&StateStats<'_>]| {
            let is_chosen = |state: &StateResult| {
                states.iter().any(|chosen| chosen.key.id == state.id && chosen.key.sls == state.sls)
            };
            slowest(hosts, &is_chosen, false)
        };
        let sample = &self.hosts[..self.hosts.len().min(SAMPLED_HOSTS)];
        let best = with(sample, &states);
        for candidate in (0..states.len()).rev() {
            let dropped = states.remove(candidate);
            if with(sample, &states) > best + negligible {
                states.insert(candidate, dropped);
            }
        }
        states.sort_by_key(|state| state.slowest().schedule.index);
        let wall_us = with(&self.hosts, &states);
        (!states.is_empty() && wall_us < self.wall_us() - self.wall_us() / 20).then_some(Prediction { states, wall_us })
    }
}

/// `hosts` are sorted slowest first.
fn slowest(hosts: &[Host<'_>], parallel: &dyn Fn(&StateResult) -> bool, auto: bool) -> u64 {
    // No host is predicted to get slower, so one that was quicker than the answer so far cannot change it.
    hosts.iter().fold(
        0,
        |slowest, host| if host.wall_us <= slowest { slowest } else { slowest.max(replay(host, parallel, auto)) },
    )
}

/// Follows which states of a replay would share a transaction.
struct Joint<'a> {
    ended_us: Vec<u64>,
    /// When the last member that has started so far ends, for each group.
    groups_ended_us: HashMap<u32, u64>,
    /// The state that leads the latest transaction, and when it chooses the other members.
    leader: Option<(&'a StateResult, u64)>,
}

impl<'a> Joint<'a> {
    /// What a state that starts `now` saves. A member does not pay again for the package manager to read its lists.
    fn saving_us(&mut self, state: &'a StateResult, now: u64, position: &dyn Fn(&u32) -> Option<usize>) -> u64 {
        let schedule = &state.schedule;
        let uses_lock_of = |leader: &StateResult| schedule.locks.iter().any(|it| leader.schedule.locks.contains(it));
        self.leader.take_if(|(leader, _)| schedule.begins_order || (!schedule.may_join && uses_lock_of(leader)));
        let resolve_us = state.timing.part_us(part::RESOLVE);
        if !schedule.may_join || resolve_us == 0 {
            return 0;
        }
        let ready_us = schedule.after.iter().filter_map(position).map(|earlier| self.ended_us[earlier]);
        let ready_us =
            ready_us.chain(schedule.after_groups.iter().filter_map(|it| self.groups_ended_us.get(it).copied())).max();
        if self.leader.is_some_and(|(_, chosen_us)| ready_us.unwrap_or(0) <= chosen_us) {
            return resolve_us;
        }
        self.leader = Some((state, now.saturating_add(state.timing.part_us(part::REFRESH))));
        0
    }
}

fn replay(host: &Host<'_>, parallel: &dyn Fn(&StateResult) -> bool, auto: bool) -> u64 {
    let states = &host.record.states;
    let position = |index: &u32| states.binary_search_by_key(index, |state| state.schedule.index).ok();
    let mut locks = HashMap::new();
    let task = |state: &StateResult| {
        let (schedule, is_listener) = (&state.schedule, state.function == "mod_watch");
        let mut number = |lock: &u32| {
            let next = locks.len();
            *locks.entry(*lock).or_insert(next)
        };
        Task {
            after: schedule.after.iter().filter_map(position).collect(),
            after_groups: schedule.after_groups.iter().map(|&group| group as usize).collect(),
            groups: schedule.groups.iter().map(|&group| group as usize).collect(),
            serial: is_listener || !(schedule.parallel || parallel(state)),
            fence: is_listener || (auto && schedule.begins_order),
            locks: schedule.locks.iter().map(&mut number).collect(),
        }
    };
    let mut scheduler = Scheduler::new(states.iter().map(task).collect(), RunSettings::default().max_parallel);
    let (mut now, mut running) = (0, BinaryHeap::new());
    let mut joint = Joint { ended_us: vec![u64::MAX; states.len()], groups_ended_us: HashMap::new(), leader: None };
    loop {
        for start in scheduler.start() {
            let state = &states[start.task];
            let saved_us = if auto { joint.saving_us(state, now, &position) } else { 0 };
            let ended_us = now + state.timing.duration_us.saturating_sub(saved_us);
            joint.ended_us[start.task] = ended_us;
            for &group in &state.schedule.groups {
                joint.groups_ended_us.entry(group).and_modify(|us| *us = ended_us.max(*us)).or_insert(ended_us);
            }
            running.push(Reverse((ended_us, start.task)));
        }
        let Some(Reverse((ended, task))) = running.pop() else { break };
        now = ended;
        scheduler.finish(task);
    }
    let began = states.iter().map(|state| state.timing.started_us).min().unwrap_or(0);
    let took = states.iter().map(|state| state.timing.ended_us()).max().unwrap_or(0) - began;
    host.wall_us - took.saturating_sub(now)
}
