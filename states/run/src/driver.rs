//! Runs a graph: starts what the scheduler releases, and reports each state as it ends.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};

use brine_api::{Context, Outcome};
use brine_compile::Graph;
use brine_proto::duration::micros;
use brine_proto::job::{Blocker, HIDDEN, Schedule, StateResult, Timing};
use brine_proto::wire::{MAX_SENT_EVENT_BYTES, MAX_TAG_BYTES};
use brine_proto::{Value, frame, map};

use crate::joint::{self, Timeline};
use crate::lifecycle::{self, Pass, Report, Settled, switch};
use crate::pending::PendingReactions;
use crate::reporter::Reporter;
use crate::run::{Run, RunSettings};
use crate::scheduler::{Scheduler, Start, Task, Wait};
use crate::{Resumption, checkpoints, spawn_with_stack};

/// Returns whether no state failed, and the run. `None` if it was not allowed to begin.
pub(crate) fn run_graph(
    graph: Graph,
    context: Context,
    settings: RunSettings,
    pending: PendingReactions,
    reporter: &dyn Reporter,
) -> Option<(bool, Arc<Run>)> {
    if reporter.checkpoints().is_some_and(|checkpoints| !checkpoints.confirm(checkpoints::hash(&graph))) {
        return None;
    }
    note_secrets(&context, &graph.states);
    reporter.planned(graph.states.len());
    let run = Run::new(graph, context, settings, pending);
    let (tasks, lock_names) = plan_tasks(&run);
    for (index, state) in run.graph.states.iter().enumerate() {
        (run.traits(index).expect)(&run.context.host, &state.function, &state.arguments);
    }
    let timeline = Timeline::default();
    let mut driver = Driver { run, reporter, tasks, lock_names, timeline, started: 0, failed: false, halted: false };
    let last = driver.run_in_order();
    driver.run.prefetcher.stop();
    driver.run.joints.warn_of_unreported(&driver.run);
    driver.run_listeners(last);
    Some((!driver.failed, driver.run))
}

/// A secret among one state's arguments is hidden in the output of all.
pub(crate) fn note_secrets(context: &Context, states: &[brine_compile::State]) {
    // The version that `pkgs` gives a package such as `passwd` is no secret.
    for state in states.iter().filter(|state| !state.arguments.contains_key("pkgs")) {
        context.job.secrets.add_from_pillar(&state.arguments, &context.opts);
    }
}

/// Each state's task, and the name of each lock.
fn plan_tasks(run: &Run) -> (Vec<Task>, Vec<String>) {
    let states = &run.graph.states;
    let mut users: HashMap<String, Vec<usize>> = HashMap::new();
    let mut tasks = Vec::with_capacity(states.len());
    for (index, state) in states.iter().enumerate() {
        let prepared = lifecycle::prepare_built_in(run.context.job.registry, state);
        for resource in prepared.map(|prepared| prepared.state.resources()).unwrap_or_default() {
            users.entry(resource.to_string()).or_default().push(index);
        }
        tasks.push(Task {
            after: state.after.clone(),
            after_groups: state.required_groups.clone(),
            groups: state.groups.clone(),
            serial: !run.is_parallel(index),
            fence: run.settings.auto_parallel && begins_order(&run.graph, index),
            locks: Vec::new(),
        });
    }
    let mut shared: Vec<_> = users.into_iter().filter(|(_, users)| users.first() != users.last()).collect();
    shared.sort();
    for (lock, (_, users)) in shared.iter().enumerate() {
        for &user in users {
            tasks[user].locks.push(lock);
        }
    }
    (tasks, shared.into_iter().map(|(name, _)| name).collect())
}

fn begins_order(graph: &Graph, index: usize) -> bool {
    index > 0 && graph.states[index - 1].order != graph.states[index].order
}

fn resume(run: &Arc<Run>, index: usize, resumption: Resumption, pass: Pass) -> Report {
    match resumption {
        Resumption::Refuse(comment) => Outcome::failed(comment).into(),
        Resumption::Rejoin if pass == Pass::InOrder => lifecycle::run_state(run, index, Pass::Rejoined),
        _ => lifecycle::run_state(run, index, pass),
    }
}

struct Driver<'a> {
    run: Arc<Run>,
    reporter: &'a dyn Reporter,
    tasks: Vec<Task>,
    lock_names: Vec<String>,
    timeline: Timeline,
    started: u32,
    failed: bool,
    halted: bool,
}

impl Driver<'_> {
    /// Returns the state that ended last.
    fn run_in_order(&mut self) -> Option<usize> {
        let mut scheduler = Scheduler::new(self.tasks.clone(), self.run.settings.max_parallel);
        let (sender, endings) = mpsc::channel::<(usize, Option<Report>)>();
        let mut in_progress = HashMap::new();
        let mut reached_us = Vec::with_capacity(self.tasks.len());
        let mut last = None;
        loop {
            if self.must_halt() {
                scheduler.halt();
            }
            let starts = scheduler.start();
            let now_us = micros(self.reporter.now());
            reached_us.resize(scheduler.reached(), now_us);
            let alone = scheduler.running() == 1;
            for start in starts {
                let index = start.task;
                let resumption = self.resumption(index, index);
                if let Resumption::Ended { result, changed } = resumption {
                    self.run.settle(index, Settled { result, changed, ran: true });
                    drop(sender.send((index, None)));
                    continue;
                }
                in_progress.insert(index, self.begin(start, now_us - reached_us[index], Pass::InOrder));
                let (run, ending) = (self.run.clone(), sender.clone());
                let work = move || drop(ending.send((index, Some(resume(&run, index, resumption, Pass::InOrder)))));
                // With no other state running, this one can use the driver's own thread.
                if alone {
                    work();
                } else if let Err(error) = spawn_with_stack(work) {
                    drop(sender.send((index, Some(Outcome::failed(error.to_string()).into()))));
                }
            }
            if scheduler.running() == 0 {
                return last;
            }
            let (index, report) = endings.recv().expect("this function holds a sender");
            if let Some(report) = report {
                self.run.settle(index, report.settled());
                self.end(index, in_progress.remove(&index).expect("each state ends once"), report);
            }
            scheduler.finish(index);
            last = Some(index);
        }
    }

    fn run_listeners(&mut self, mut last: Option<usize>) {
        let run = self.run.clone();
        let has_pending = |index: usize| !run.pending.inherited(&run.graph.states[index]).is_empty();
        for index in run.listeners_in_order() {
            // A listener's number must not depend on which others react, since an earlier process may have run those.
            let number = self.tasks.len() + index;
            if run.listen_triggers(index).is_empty() && !has_pending(index) && !self.had_begun(number) {
                continue;
            }
            if self.must_halt() {
                break;
            }
            let resumption = self.resumption(number, index);
            if matches!(resumption, Resumption::Ended { .. }) {
                continue;
            }
            let start = Start { task: index, released_by: last.map(|last| (last, Wait::Order)) };
            let mut result = self.begin(start, 0, Pass::Listener);
            let released_by = result.schedule.released_by.take();
            result.schedule = Schedule { index: number as u32, begins_order: true, released_by, ..Schedule::default() };
            self.reporter.state_started(&result, index, self.is_secret(index));
            self.end(index, result, resume(&run, index, resumption, Pass::Listener));
            last = Some(number);
        }
    }

    /// Decides how to resume a state, and counts it if it ended in an earlier process.
    fn resumption(&mut self, number: usize, index: usize) -> Resumption {
        let Some(checkpoints) = self.reporter.checkpoints() else { return Resumption::Begin };
        let is_resumable = (self.run.traits(index).is_resumable)(&self.run.graph.states[index].function);
        let resumption = checkpoints.before(number as u32, is_resumable);
        if let Resumption::Ended { result, .. } = resumption {
            self.started += 1;
            if result == Some(false) {
                self.note_failure(index);
            }
        }
        let (run, pass) = (&self.run, if number == index { Pass::InOrder } else { Pass::Listener });
        let was_tried = matches!(resumption, Resumption::Refuse(_)) && self.had_begun(number) && !run.settings.test;
        if was_tried && run.is_reaction_due(index, pass) && !run.traits(index).reaction_is_repeatable {
            run.pending.clear(&run.graph.states[index]);
        }
        resumption
    }

    fn had_begun(&self, number: usize) -> bool {
        self.reporter.checkpoints().is_some_and(|checkpoints| checkpoints.had_begun(number as u32))
    }

    fn note_failure(&mut self, index: usize) {
        self.failed = true;
        self.halted |= self.run.fails_hard(index) && !self.run.settings.test;
    }

    fn must_halt(&self) -> bool {
        self.halted || self.run.context.check_running().is_err()
    }

    fn is_secret(&self, index: usize) -> bool {
        switch(self.run.graph.states[index].arguments.get("no_log")).unwrap_or(false)
    }

    /// Starts a state's result. Everything but the outcome is filled in.
    fn begin(&mut self, start: Start, waited_us: u64, pass: Pass) -> StateResult {
        let index = start.task;
        let (state, task) = (&self.run.graph.states[index], &self.tasks[index]);
        let numbers = |indexes: &[usize]| indexes.iter().map(|&index| index as u32).collect();
        let blocker = |wait| match wait {
            Wait::Order => Blocker::Order,
            Wait::Requisite => Blocker::Requisite,
            Wait::Limit => Blocker::Limit,
            // A resource is often the state's name.
            Wait::Lock(_)
                if self.is_secret(index) || start.released_by.is_some_and(|(other, _)| self.is_secret(other)) =>
            {
                Blocker::Lock(HIDDEN.to_owned())
            }
            Wait::Lock(lock) => Blocker::Lock(String::clone(&self.lock_names[lock])),
        };
        let identity = self.run.neighbour(index);
        let listener = pass == Pass::Listener;
        let result = StateResult {
            id: if listener { format!("listener_{}", identity.id) } else { identity.id },
            function: if listener { "mod_watch".to_owned() } else { identity.function },
            name: if self.is_secret(index) { HIDDEN.to_owned() } else { identity.name },
            module: identity.module,
            sls: state.sls.clone(),
            file: state.location.file.clone(),
            line: state.location.line,
            run_number: self.started,
            start_time: format!("{:.6}", jiff::ZonedDateTime::now().time()),
            timing: Timing { started_us: micros(self.reporter.now()), waited_us, ..Timing::default() },
            schedule: Schedule {
                index: index as u32,
                parallel: !task.serial,
                after: numbers(&task.after),
                after_groups: numbers(&task.after_groups),
                groups: numbers(&task.groups),
                locks: numbers(&task.locks),
                begins_order: begins_order(&self.run.graph, index),
                may_join: joint::may_join(&self.run, index),
                released_by: start.released_by.map(|(other, wait)| (other as u32, blocker(wait))),
            },
            ..StateResult::default()
        };
        self.started += 1;
        if !listener {
            self.reporter.state_started(&result, index, self.is_secret(index));
        }
        result
    }

    fn end(&mut self, index: usize, mut result: StateResult, report: Report) {
        let Timing { started_us, waited_us, .. } = result.timing;
        let duration_us = micros(self.reporter.now()) - started_us;
        result.timing = Timing { started_us, duration_us, waited_us, ..report.timing };
        self.timeline.place(&self.run.joints, index, &mut result);
        (result.result, result.served_by) = (report.outcome.result, report.outcome.served_by);
        result.changes = Some(report.outcome.changes).filter(|changes| !changes.is_empty());
        if self.is_secret(index) {
            result.comment = "Hidden by no_log".to_owned();
            result.changes = result.changes.map(|_| map! {"no_log" => HIDDEN});
            result.timing.slowest_guard = None;
        } else {
            (result.comment, result.warnings) = (report.outcome.comment, report.warnings);
            result.name = report.name.unwrap_or(result.name);
        }
        if result.has_failed() {
            if let Some(reason) = self.run.context.job.stop_reason().filter(|reason| !result.comment.contains(reason)) {
                result.comment = format!("{}\nCut short: {reason}", result.comment);
            }
            self.note_failure(index);
        }
        if let Err(error) = self.fire_event(index, &result) {
            result.warnings.push(format!("`fire_event` sent nothing: {error}"));
        }
        brine_extensions::add_to_history(&self.run.context, &result);
        self.reporter.state_ended(result, index);
    }

    fn fire_event(&self, index: usize, result: &StateResult) -> brine_api::Result<()> {
        let wanted = self.run.graph.states[index].arguments.get("fire_event");
        if self.run.settings.test || switch(wanted) != Some(true) {
            return Ok(());
        }
        // The event carries the result as the job's record has it.
        let (secrets, mut shown) = (&self.run.context.job.secrets, result.clone());
        crate::monitor::redact::state(&secrets.redactor(), &self.run.context.job.registry.traits, &mut shown);
        let name = wanted.and_then(Value::as_str).unwrap_or(&result.name);
        // The check comes before the name is shortened, or a part of a secret could remain.
        if secrets.redact(name) != name {
            brine_api::fail!("its tag would hold a secret\nhint: give `fire_event` a tag of its own");
        }
        let tag = name[..name.floor_char_boundary(MAX_TAG_BYTES)].replace(char::is_control, " ");
        let mut data = map! {"ret" => shown.to_value()};
        if frame::to_bytes(&data).len() > MAX_SENT_EVENT_BYTES / 2 {
            let comment = "See the job for the comment and the changes".to_owned();
            data = map! {"ret" => StateResult { name: tag.clone(), comment, changes: None, ..shown }.to_value()};
        }
        brine_api::events::send_event(&self.run.context, &tag, data, true)
    }
}
