//! Decides which states may start. It is told what has finished; it runs nothing and reads no clock.

use std::collections::{BTreeSet, HashMap};

/// What the scheduler needs to know of a state.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// Earlier tasks that must have finished.
    pub after: Vec<usize>,
    /// Groups of earlier tasks that must have finished.
    pub after_groups: Vec<usize>,
    /// The groups that it belongs to.
    pub groups: Vec<usize>,
    /// Holds up every later task until it has finished.
    pub serial: bool,
    /// This and every later task wait for all earlier ones.
    pub fence: bool,
    /// Two tasks with a number in common never overlap.
    pub locks: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Order,
    Requisite,
    Lock(usize),
    Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub task: usize,
    /// The task whose end let this one start, and what this one was waiting for.
    pub released_by: Option<(usize, Wait)>,
}

#[derive(Default)]
struct Lock {
    held: bool,
    waiting: BTreeSet<usize>,
}

#[derive(Default)]
struct Group {
    unfinished: usize,
    dependants: Vec<usize>,
}

pub struct Scheduler {
    tasks: Vec<Task>,
    limit: usize,
    dependants: Vec<Vec<usize>>,
    groups: HashMap<usize, Group>,
    unmet: Vec<usize>,
    last_wait: Vec<Wait>,
    locks: Vec<Lock>,
    /// The order has reached every task before this index.
    reached: usize,
    unfinished_reached: usize,
    serial_in_progress: bool,
    ready: BTreeSet<usize>,
    /// Those that became ready since the last call of `start`.
    newly_ready: BTreeSet<usize>,
    running: usize,
    last_finished: Option<usize>,
    halted: bool,
}

impl Scheduler {
    /// At most `limit` tasks run at once.
    pub fn new(tasks: Vec<Task>, limit: usize) -> Self {
        let mut dependants = vec![Vec::new(); tasks.len()];
        let (mut unmet, mut groups) = (vec![0; tasks.len()], HashMap::<usize, Group>::new());
        for (index, task) in tasks.iter().enumerate() {
            for &earlier in task.after.iter().filter(|&&earlier| earlier < index) {
                dependants[earlier].push(index);
                unmet[index] += 1;
            }
            for number in &task.after_groups {
                if let Some(group) = groups.get_mut(number) {
                    group.dependants.push(index);
                    unmet[index] += 1;
                }
            }
            task.groups.iter().for_each(|&number| groups.entry(number).or_default().unfinished += 1);
        }
        let lock_count = tasks.iter().flat_map(|task| &task.locks).max().map_or(0, |last| last + 1);
        Self {
            limit: limit.max(1),
            dependants,
            groups,
            unmet,
            last_wait: vec![Wait::Order; tasks.len()],
            locks: (0..lock_count).map(|_| Lock::default()).collect(),
            tasks,
            reached: 0,
            unfinished_reached: 0,
            serial_in_progress: false,
            ready: BTreeSet::new(),
            newly_ready: BTreeSet::new(),
            running: 0,
            last_finished: None,
            halted: false,
        }
    }

    /// The tasks to start now, in order. Call it after each [`Scheduler::finish`].
    pub fn start(&mut self) -> Vec<Start> {
        let mut starts = Vec::new();
        self.advance();
        while !self.halted
            && self.running < self.limit
            && let Some(task) = self.ready.pop_first()
        {
            if let Some(&busy) = self.tasks[task].locks.iter().find(|&&lock| self.locks[lock].held) {
                self.locks[busy].waiting.insert(task);
                // It may have been woken for another lock, which the next in line can then have.
                self.wake_waiters(task);
                continue;
            }
            self.set_locks(task, true);
            self.running += 1;
            let wait = if self.newly_ready.contains(&task) { self.last_wait[task] } else { Wait::Limit };
            starts.push(Start { task, released_by: self.last_finished.map(|finished| (finished, wait)) });
        }
        self.newly_ready.clear();
        starts
    }

    pub fn finish(&mut self, task: usize) {
        self.running -= 1;
        self.unfinished_reached -= 1;
        self.last_finished = Some(task);
        self.serial_in_progress &= !self.tasks[task].serial;
        self.set_locks(task, false);
        self.wake_waiters(task);
        let mut dependants = std::mem::take(&mut self.dependants[task]);
        for number in &self.tasks[task].groups {
            let group = self.groups.entry(*number).or_default();
            group.unfinished -= 1;
            if group.unfinished == 0 {
                dependants.append(&mut group.dependants);
            }
        }
        for dependant in dependants {
            self.unmet[dependant] -= 1;
            self.last_wait[dependant] = Wait::Requisite;
            if self.unmet[dependant] == 0 && dependant < self.reached {
                self.make_ready(dependant, Wait::Requisite);
            }
        }
    }

    /// Starts nothing more. What is running still finishes.
    pub fn halt(&mut self) {
        self.halted = true;
    }

    pub fn running(&self) -> usize {
        self.running
    }

    /// How many tasks the order has reached, whether or not they could start.
    pub fn reached(&self) -> usize {
        self.reached
    }

    fn advance(&mut self) {
        while let Some(task) = self.tasks.get(self.reached) {
            if self.serial_in_progress || (task.fence && self.unfinished_reached > 0) {
                break;
            }
            self.serial_in_progress = task.serial;
            if self.unmet[self.reached] == 0 {
                let just_required = self.last_finished.is_some_and(|finished| {
                    task.after.contains(&finished)
                        || self.tasks[finished].groups.iter().any(|group| task.after_groups.contains(group))
                });
                self.make_ready(self.reached, if just_required { Wait::Requisite } else { Wait::Order });
            }
            self.reached += 1;
            self.unfinished_reached += 1;
        }
    }

    fn make_ready(&mut self, task: usize, wait: Wait) {
        self.last_wait[task] = wait;
        self.ready.insert(task);
        self.newly_ready.insert(task);
    }

    fn set_locks(&mut self, task: usize, held: bool) {
        for &lock in &self.tasks[task].locks {
            self.locks[lock].held = held;
        }
    }

    /// Wakes the first in line for each free lock of `task`.
    fn wake_waiters(&mut self, task: usize) {
        for lock in self.tasks[task].locks.clone() {
            if !self.locks[lock].held
                && let Some(waiter) = self.locks[lock].waiting.pop_first()
            {
                self.make_ready(waiter, Wait::Lock(lock));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn graphs() -> impl Strategy<Value = Vec<Task>> {
        let locks = prop::collection::btree_set(0..4_usize, 0..3);
        let task =
            (prop::collection::vec(any::<Index>(), 0..3), prop::bool::weighted(0.3), prop::bool::weighted(0.05), locks);
        prop::collection::vec(task, 0..40).prop_map(|tasks| {
            let tasks = tasks.into_iter().enumerate();
            tasks
                .map(|(index, (after, serial, fence, locks))| Task {
                    after: after.iter().filter(|_| index > 0).map(|pick| pick.index(index)).collect(),
                    // Each four tasks are a group.
                    after_groups: after
                        .iter()
                        .skip(1)
                        .filter(|_| index > 3)
                        .map(|pick| pick.index(index / 4))
                        .collect(),
                    groups: vec![index / 4],
                    serial,
                    fence,
                    locks: locks.into_iter().collect(),
                })
                .collect()
        })
    }

    /// The rules, stated without regard to how the scheduler keeps them.
    fn may_start(tasks: &[Task], task: usize, finished: &[bool], running: &[usize], limit: usize) -> bool {
        let last_fence = (0..=task).rev().find(|&earlier| tasks[earlier].fence).unwrap_or(0);
        let shares_a_lock = |other: &usize| tasks[*other].locks.iter().any(|lock| tasks[task].locks.contains(lock));
        !finished[task]
            && !running.contains(&task)
            && running.len() < limit
            && tasks[task].after.iter().all(|&required| finished[required])
            && (0..task)
                .all(|earlier| finished[earlier] || !tasks[task].after_groups.contains(&tasks[earlier].groups[0]))
            && (0..task).all(|earlier| finished[earlier] || (!tasks[earlier].serial && earlier >= last_fence))
            && !running.iter().any(shares_a_lock)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn keeps_every_rule_holds_nothing_back_and_ends(
            tasks in graphs(),
            limit in 1..12_usize,
            picks in prop::collection::vec(any::<Index>(), 40),
        ) {
            let mut scheduler = Scheduler::new(tasks.clone(), limit);
            let (mut finished, mut running) = (vec![false; tasks.len()], Vec::new());
            for pick in &picks[..tasks.len()] {
                for start in scheduler.start() {
                    prop_assert!(may_start(&tasks, start.task, &finished, &running, limit), "{start:?} was early");
                    running.push(start.task);
                }
                let held_back = (0..tasks.len()).find(|&task| may_start(&tasks, task, &finished, &running, limit));
                prop_assert_eq!(held_back, None);
                prop_assert!(!running.is_empty(), "the run is stuck");
                let ended = running.swap_remove(pick.index(running.len()));
                finished[ended] = true;
                scheduler.finish(ended);
            }
            prop_assert!(scheduler.start().is_empty() && finished.iter().all(|&done| done));
        }
    }

    #[test]
    fn a_halt_lets_running_tasks_finish_and_starts_no_more() {
        let mut scheduler =
            Scheduler::new(vec![Task::default(), Task::default(), Task { after: vec![0], ..Task::default() }], 8);
        assert_eq!(scheduler.start().len(), 2);
        scheduler.finish(0);
        scheduler.halt();
        assert_eq!((scheduler.start(), scheduler.running()), (Vec::new(), 1));
    }

    #[test]
    fn names_what_each_task_waited_for() {
        let locked = Task { locks: vec![0], ..Task::default() };
        let mut scheduler = Scheduler::new(vec![locked.clone(), locked, Task { after: vec![0], ..Task::default() }], 8);
        scheduler.start();
        scheduler.finish(0);
        let waits: Vec<_> = scheduler.start().iter().map(|start| start.released_by).collect();
        assert_eq!(waits, [Some((0, Wait::Lock(0))), Some((0, Wait::Requisite))]);
    }
}
