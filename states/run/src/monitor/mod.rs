//! Observes everything that a job does. Events and progress leave the job only through here, so this is where secrets
//! are taken out of them.

mod phases;
pub(crate) mod redact;
mod tasks;

use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::Duration;

use brine_api::{JobObserver, TraitsTable};
use brine_host::{Observer, Stream};
use brine_proto::Arguments;
use brine_proto::duration::micros;
use brine_proto::job::{Activity, Ending, Event, StateResult, phase};
use brine_proto::wire::OutputLines;
use brine_secrets::Secrets;
use parking_lot::{Mutex, MutexGuard};

use self::phases::Phases;
use self::tasks::Tasks;
use crate::{Checkpoints, Reporter};

/// A quicker call in a template is not worth naming.
const NOTABLE_CALL: Duration = Duration::from_millis(10);
const CALL_CHARACTERS: usize = 100;
const MAX_WARNINGS: usize = 200;

struct State {
    phases: Phases,
    tasks: Tasks,
    /// What the current phase is waiting for.
    detail: Option<String>,
    /// Why results cannot be stored at present.
    trouble: Option<String>,
    states_done: u32,
    states_total: u32,
    warnings: Vec<String>,
    changed: bool,
}

pub struct Monitor {
    clock: Box<dyn Fn() -> Duration + Send + Sync>,
    sink: Box<dyn Fn(Event) + Send + Sync>,
    /// The thread whose work is timed as the job's phases. Parallel states run on others, within the `states` phase.
    timed_thread: OnceLock<ThreadId>,
    state: Mutex<State>,
    secrets: Arc<Secrets>,
    /// Set once the job exists, which needs its monitor first.
    traits: OnceLock<&'static TraitsTable>,
    checkpoints: Option<Arc<dyn Checkpoints>>,
}

impl Monitor {
    /// `clock` gives the monotonic time since the job was received.
    pub fn new(
        clock: impl Fn() -> Duration + Send + Sync + 'static,
        follow: bool,
        sink: impl Fn(Event) + Send + Sync + 'static,
    ) -> Self {
        let mut tasks = Tasks::default();
        tasks.follow = follow;
        let state = State {
            phases: Phases::new(),
            tasks,
            detail: None,
            trouble: None,
            states_done: 0,
            states_total: 0,
            warnings: Vec::new(),
            changed: true,
        };
        Self {
            clock: Box::new(clock),
            sink: Box::new(sink),
            timed_thread: OnceLock::new(),
            state: Mutex::new(state),
            secrets: Arc::default(),
            traits: OnceLock::new(),
            checkpoints: None,
        }
    }

    /// For a run that can be resumed. Earlier processes have reported phases for the time `accounted`, and ended `done`
    /// states.
    pub fn with_checkpoints(mut self, checkpoints: Arc<dyn Checkpoints>, accounted: Duration, done: usize) -> Self {
        let state = self.state.get_mut();
        if !accounted.is_zero() {
            state.phases.switch(accounted, phase::STATES);
            state.phases.drain(accounted);
        }
        state.states_done = done as u32;
        Self { checkpoints: Some(checkpoints), ..self }
    }

    fn change(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.changed = true;
        state
    }

    fn traits(&self) -> &TraitsTable {
        static NONE: TraitsTable = TraitsTable::EMPTY;
        self.traits.get().copied().unwrap_or(&NONE)
    }

    fn is_timed(&self) -> bool {
        self.timed_thread.get() == Some(&thread::current().id())
    }

    pub fn emit(&self, mut event: Event) {
        redact::event(&self.secrets.redactor(), self.traits(), &mut event);
        (self.sink)(event);
    }

    pub fn redacted(&self, mut ending: Ending) -> Ending {
        redact::ending(&self.secrets.redactor(), &mut ending);
        ending
    }

    /// Moves on to another outermost phase, on the thread that is timed from now on.
    pub fn switch_phase(&self, phase: &'static str) {
        self.timed_thread.get_or_init(|| thread::current().id());
        let mut state = self.change();
        state.phases.switch(self.now(), phase);
        state.detail = None;
    }

    /// Shows a function that is not a state run as the one thing that is running.
    pub fn function_started(&self, function: &str) {
        self.switch_phase(phase::FUNCTION);
        let tasks = &mut self.change().tasks;
        function.clone_into(&mut tasks.label);
        tasks.task(None, self.now());
    }

    /// Says what the job's own thread is waiting for.
    pub fn set_detail(&self, detail: Option<String>) {
        let mut state = self.state.lock();
        state.changed |= state.detail != detail;
        state.detail = detail;
    }

    pub fn set_trouble(&self, trouble: Option<String>) {
        let mut state = self.state.lock();
        state.changed |= state.trouble != trouble;
        state.trouble = trouble;
    }

    pub fn set_follow(&self, follow: bool) {
        self.state.lock().tasks.follow = follow;
    }

    pub fn has_news(&self) -> bool {
        self.state.lock().changed
    }

    pub fn has_output(&self) -> bool {
        self.state.lock().tasks.has_output()
    }

    /// What is going on, and the output since the last call.
    pub fn progress(&self) -> (Activity, Vec<OutputLines>) {
        let (now, state) = (self.now(), &mut *self.state.lock());
        state.changed = false;
        state.tasks.search_all(&self.secrets.redactor());
        let current = state.phases.current();
        let activity = Activity {
            phase: current.phase.to_owned(),
            detail: state
                .trouble
                .clone()
                .or_else(|| state.detail.clone())
                .or_else(|| current.sls.as_ref().map(|sls| self.secrets.redact(sls))),
            phase_ms: now.saturating_sub(current.entered).as_millis() as u64,
            elapsed_ms: now.as_millis() as u64,
            running: state.tasks.describe(now),
            states_done: state.states_done,
            states_total: state.states_total,
            absence_ms: None,
        };
        (activity, state.tasks.take_output(now))
    }

    /// Fails the states that are still running, accounts for the remaining time, and returns the job's length.
    pub fn close(&self, reason: &str) -> u64 {
        let (now, mut state) = (self.now(), self.change());
        for mut stuck in std::mem::take(&mut state.tasks.running).into_values().filter_map(|task| task.state) {
            stuck.result = Some(false);
            stuck.comment = format!("Cut short: {reason}. It was blocked on the host, and was abandoned.");
            stuck.timing.duration_us = micros(now).saturating_sub(stuck.timing.started_us);
            self.emit(Event::State(Box::new(stuck)));
        }
        self.emit(Event::Phases(state.phases.drain(now)));
        state.phases = Phases::new();
        state.phases.switch(now, phase::RETURN);
        micros(now)
    }

    /// In a state run, the job's own task exists only while a template runs a command or waits.
    fn drop_passing_task(state: &mut State, task: Option<usize>) {
        if task.is_none() && state.phases.outermost() != phase::FUNCTION {
            state.tasks.running.remove(&None);
        }
    }

    fn label_passing_task(state: &mut State, task: Option<usize>) {
        if task.is_none() && state.phases.outermost() != phase::FUNCTION {
            let current = state.phases.current();
            state.tasks.label =
                current.sls.as_ref().map_or_else(|| current.phase.to_owned(), |sls| format!("template of {sls}"));
        }
    }
}

impl Reporter for Monitor {
    fn now(&self) -> Duration {
        (self.clock)()
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        self.checkpoints.as_deref()
    }

    fn enter_phase(&self, phase: &'static str, sls: Option<&str>) {
        if self.is_timed() {
            self.change().phases.enter(self.now(), phase, sls);
        }
    }

    fn leave_phase(&self) {
        if self.is_timed() {
            self.change().phases.leave(self.now());
        }
    }

    fn planned(&self, states: usize) {
        let mut state = self.change();
        state.states_total = states as u32;
        self.emit(Event::Phases(state.phases.drain(self.now())));
        self.emit(Event::Planned { states: state.states_total });
    }

    fn state_started(&self, result: &StateResult, task: usize, secret: bool) {
        let mut result = result.clone();
        redact::state(&self.secrets.redactor(), self.traits(), &mut result);
        let mut state = self.change();
        let task = state.tasks.task(Some(task), self.now());
        (task.state, task.secret) = (Some(result), secret);
    }

    fn state_ended(&self, result: StateResult, task: usize) {
        let mut state = self.change();
        state.tasks.running.remove(&Some(task));
        state.states_done += 1;
        self.emit(Event::State(Box::new(result)));
    }
}

impl Observer for Monitor {
    fn command_started(&self, task: Option<usize>, command: &str, pid: u32) {
        let mut state = self.change();
        Self::label_passing_task(&mut state, task);
        state.tasks.command_started(task, self.now(), &self.secrets.redact(command), pid);
    }

    fn command_output(&self, task: Option<usize>, stream: Stream, bytes: &[u8]) {
        self.change().tasks.output(task, self.now(), stream, bytes, &self.secrets.redactor());
    }

    fn command_ended(&self, task: Option<usize>) {
        let mut state = self.change();
        state.tasks.command_ended(task, self.now(), &self.secrets.redactor());
        Self::drop_passing_task(&mut state, task);
    }

    fn waiting(&self, task: Option<usize>, reason: Option<&str>) {
        let mut state = self.change();
        Self::label_passing_task(&mut state, task);
        state.tasks.task(task, self.now()).waiting_for = reason.map(|reason| self.secrets.redact(reason));
        if reason.is_none() {
            Self::drop_passing_task(&mut state, task);
        }
    }

    fn warning(&self, message: &str) {
        let mut state = self.state.lock();
        if state.warnings.len() < MAX_WARNINGS && !state.warnings.iter().any(|known| known == message) {
            state.warnings.push(message.to_owned());
            self.emit(Event::Warning(message.to_owned()));
        }
    }
}

impl JobObserver for Monitor {
    fn job_created(&self, traits: &'static TraitsTable) {
        self.traits.get_or_init(|| traits);
    }

    fn secrets(&self) -> Arc<Secrets> {
        self.secrets.clone()
    }

    fn hides(&self, task: Option<usize>) -> bool {
        self.state.lock().tasks.running.get(&task).is_some_and(|task| task.secret)
    }

    fn template_call(&self, task: Option<usize>, function: &str, arguments: &Arguments, took: Duration) {
        if took >= NOTABLE_CALL && task.is_none() && self.is_timed() {
            let first = arguments.positional.first().or(arguments.named.values().next());
            let first = self.secrets.redact(&first.map(ToString::to_string).unwrap_or_default());
            let first: String = first.chars().take(CALL_CHARACTERS).collect();
            self.change().phases.name_call(self.now(), format!("{function}({first})"), took);
        }
    }
}
