//! Where a run's progress and results go.

use std::time::{Duration, Instant};

use brine_proto::job::StateResult;
use parking_lot::Mutex;

use crate::Checkpoints;

pub trait Reporter: Send + Sync {
    /// The monotonic time since the job was received.
    fn now(&self) -> Duration;

    /// Begins a phase within the current one.
    fn enter_phase(&self, _phase: &'static str, _sls: Option<&str>) {}

    fn leave_phase(&self) {}

    fn planned(&self, _states: usize) {}

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        None
    }

    /// `state` has everything but its outcome, and `task` is its context's. A `secret` state's commands and output
    /// must not be shown.
    fn state_started(&self, _state: &StateResult, _task: usize, _secret: bool) {}

    fn state_ended(&self, state: StateResult, task: usize);
}

/// Runs `work` as a phase.
pub fn in_phase<T>(reporter: &dyn Reporter, phase: &'static str, work: impl FnOnce() -> T) -> T {
    reporter.enter_phase(phase, None);
    let result = work();
    reporter.leave_phase();
    result
}

/// Keeps the results of a run that is part of something else, such as `module.run` of `state.apply`.
pub(crate) struct Collector {
    started: Instant,
    pub(crate) states: Mutex<Vec<StateResult>>,
}

impl Collector {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), states: Mutex::default() }
    }
}

impl Reporter for Collector {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn state_ended(&self, state: StateResult, _task: usize) {
        self.states.lock().push(state);
    }
}
