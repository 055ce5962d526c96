//! The one lifecycle of every state: requisites, guards, check, plan, apply, watch, `check_cmd`, retry.
//!
//! Nothing here knows whether a state is parallel.

mod attempt;
mod guards;
mod options;
mod requisites;
pub(crate) mod slots;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use brine_api::state::{Prepared, StateFunction};
use brine_api::{Context, FoundState, Neighbour, Outcome, Registry, Result, StateCall};
use brine_compile::RequisiteKind;
use brine_host::process::KILL_GRACE;
use brine_proto::duration::{self, describe, micros};
use brine_proto::job::Timing;
use brine_proto::{Map, Value};

use self::attempt::{Attempt, Attempted};
use self::options::Options;
use self::requisites::{Verdict, judge};
use crate::run::Run;
use crate::spawn_with_stack;

pub(crate) use self::guards::guard_arguments;
pub(crate) use self::options::switch;
pub(crate) use self::requisites::Settled;

/// The pass of the run in which a state is run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    InOrder,
    /// In order, but only to wait for work that an earlier process began.
    Rejoined,
    /// At the end of the run, to react to the states that it listens to.
    Listener,
    /// As a dry run, for a state that has it as a `prereq`.
    Probe,
}

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) outcome: Outcome,
    pub(crate) warnings: Vec<String>,
    /// Only the parts that the lifecycle can know.
    pub(crate) timing: Timing,
    /// The state's name, if a slot supplied it.
    pub(crate) name: Option<String>,
    /// Its requisites kept it from running.
    held_back: bool,
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}

impl Report {
    fn held_back(outcome: Outcome) -> Self {
        Self { held_back: true, ..outcome.into() }
    }

    pub(crate) fn settled(&self) -> Settled {
        Settled { result: self.outcome.result, changed: self.outcome.has_changes(), ran: !self.held_back }
    }
}

/// Takes a state through the lifecycle. Whatever goes wrong, a panic included, fails only that state.
pub(crate) fn run_state(run: &Arc<Run>, index: usize, pass: Pass) -> Report {
    let result = catch_unwind(AssertUnwindSafe(|| try_run_state(run, index, pass)));
    let result = result.unwrap_or_else(|panic| Err(crate::panic_error(&*panic)));
    result.unwrap_or_else(|error| Outcome::failed(error.to_string()).into())
}

/// Whether all of a state's requisites have ended, and let it run. It must have no `prereq`.
pub(crate) fn is_cleared_to_run(run: &Run, index: usize) -> bool {
    let state = &run.graph.states[index];
    state.after.iter().all(|&earlier| run.settled(earlier).is_some())
        && run.groups_have_ended(index)
        && matches!(
            judge(&run.deciding_requisites(index), |requisite| run.settled(requisite.target)),
            Verdict::Run { .. }
        )
}

fn try_run_state(run: &Arc<Run>, index: usize, pass: Pass) -> Result<Report> {
    let state = &run.graph.states[index];
    let outcome_of = |requisite: &brine_compile::Requisite| match requisite.kind {
        RequisiteKind::Listen => None,
        RequisiteKind::Prereq => Some(run.probe(requisite.target)),
        _ => run.settled(requisite.target),
    };
    let verdict = match pass {
        Pass::Listener => Verdict::Run { triggers: run.listen_triggers(index) },
        _ => judge(&run.deciding_requisites(index), outcome_of),
    };
    let triggers = match verdict {
        Verdict::Run { triggers } => triggers.into_iter().map(|trigger| run.neighbour(trigger)).collect(),
        Verdict::NotNeeded(comment) => {
            if pass == Pass::InOrder {
                run.clear_watched(index);
            }
            return Ok(Report::held_back(Outcome::unchanged(comment)));
        }
        Verdict::Blocked(failed) => {
            let named = failed.iter().map(|&failed| &run.graph.states[failed]);
            let mut names: Vec<_> = named.map(|state| format!("{}.{}", state.sls, state.id)).collect();
            names.dedup();
            return Ok(Report::held_back(Outcome::failed(format!(
                "{}: {}",
                brine_proto::job::BLOCKED,
                names.join(", ")
            ))));
        }
    };

    if let Some(cause) = crate::preflight::disabled(&run.context, "the state function", &function_name(state)) {
        return Ok(Outcome::failed(cause).into());
    }
    let mut context = run.context.with_fresh_tally();
    context.host.task = context.host.task.or(Some(index));
    let function = find_function(run, index, &context)?;
    let (options, arguments) = Options::split(&state.arguments, &*function, run.settings.state_timeout)?;
    context.saltenv.clone_from(options.saltenv.as_ref().unwrap_or(&state.saltenv));
    (context.host.umask, context.host.runas) = (options.umask.or(context.host.umask), options.runas.clone());

    let attempt = Arc::new(Attempt { run: run.clone(), index, pass, function, options, arguments, triggers });
    let mut report = with_retries(&attempt, &context);
    report.timing.cpu_us = micros(context.host.cpu_time());
    report.timing.parts_us = context.host.parts().into_iter().map(|(name, time)| (name.into(), micros(time))).collect();
    if !attempt.is_dry() {
        refresh_extensions(&attempt, &context, &report.outcome);
    }
    if attempt.options.reload_grains && !attempt.is_dry() {
        match context.job.services.grains(&context) {
            Ok(grains) => context.set_grains(grains),
            Err(error) => report.warnings.push(format!("the grains could not be reloaded: {error}")),
        }
    }
    if attempt.options.reload_pillar && !attempt.is_dry() {
        context.forget_pillar();
    }
    Ok(report)
}

/// A state's function is looked up only when the state starts, since an earlier state may install what an extension
/// needs. Loading an extension counts as the state's work, and has its time limit.
fn find_function(run: &Run, index: usize, context: &Context) -> Result<FoundState> {
    let state = &run.graph.states[index];
    let written = state.arguments.get("timeout").and_then(|timeout| duration::parse(&timeout.to_string()).ok());
    let timeout = written.or(run.settings.state_timeout).filter(|timeout| !timeout.is_zero());
    let mut context = context.clone();
    context.host.deadline =
        timeout.and_then(|timeout| Instant::now().checked_add(timeout)).into_iter().chain(context.host.deadline).min();
    context.find_state(&function_name(state))
}

/// After a change, a module that could not be loaded may load, and one that could may find more to import.
fn refresh_extensions(attempt: &Attempt, context: &Context, outcome: &Outcome) {
    let reloads = attempt.options.reload_modules || attempt.run.traits(attempt.index).installs_software;
    if attempt.options.force_reload_modules || (reloads && outcome.has_changes()) {
        brine_extensions::reload(context);
    } else if outcome.has_changes() {
        brine_extensions::retry_unavailable(context);
    }
}

pub(crate) fn function_name(state: &brine_compile::State) -> String {
    format!("{}.{}", state.module, state.function)
}

/// Prepares a built-in state before it starts, to learn its resources and whether it reacts. No extension is started.
pub(crate) fn prepare_built_in(registry: &Registry, state: &brine_compile::State) -> Option<Prepared> {
    prepare_ahead(state, registry.state(&function_name(state))?, false).ok()?
}

/// Prepares a state before it starts. Its slots are not resolved, so this gives `None` if it needs them.
pub(crate) fn prepare_ahead(
    state: &brine_compile::State,
    function: &dyn StateFunction,
    strict: bool,
) -> Result<Option<Prepared>> {
    let (options, arguments) = Options::split(&state.arguments, function, None)?;
    let has_slots = slots::has_slots(&arguments);
    let call = StateCall { id: state.id.clone(), sls: state.sls.clone(), arguments, ..StateCall::default() };
    match function.prepare(&call, strict) {
        Ok(mut prepared) => {
            prepared.warnings.extend(options.warnings);
            Ok(Some(prepared))
        }
        Err(_) if has_slots => Ok(None),
        Err(error) => Err(error),
    }
}

fn with_retries(attempt: &Arc<Attempt>, context: &Context) -> Report {
    let started = Instant::now();
    let mut history = String::new();
    let mut earlier_changes = Map::new();
    let mut number = 1;
    loop {
        let retries_us = if number == 1 { 0 } else { micros(started.elapsed()) };
        let Attempted { mut report, skipped } = within_timeout(attempt, context);
        let outcome = &mut report.outcome;
        let retry = attempt.options.retry.as_ref().filter(|_| !attempt.is_dry());
        let again = retry.filter(|retry| number < retry.attempts && outcome.result != Some(retry.until) && !skipped);
        if let Some(retry) = again {
            let pause = retry.interval + retry.splay.mul_f64(fastrand::f64());
            let reason = format!("attempt {} of {}, after a pause of {}", number + 1, retry.attempts, describe(pause));
            if context.waiting_for(&reason, || context.sleep(pause)).is_ok() {
                let result = Value::from(outcome.result);
                history += &format!("Attempt {number} gave {result}: {}\n", outcome.comment);
                if !outcome.changes.is_empty() {
                    earlier_changes = std::mem::take(&mut outcome.changes);
                }
                number += 1;
                continue;
            }
        }
        outcome.comment.insert_str(0, &history);
        // A last attempt that finds the work done must not hide it from the states that watch this one.
        if outcome.changes.is_empty() {
            outcome.changes = earlier_changes;
        }
        report.timing.retries_us = retries_us;
        return report;
    }
}

/// Commands and waits end by themselves at the deadline. An attempt that is stuck in a system call cannot, so it
/// runs on a thread that can be left behind.
fn within_timeout(attempt: &Arc<Attempt>, context: &Context) -> Attempted {
    let Some(timeout) = attempt.options.timeout else { return attempt.make(context) };
    let mut context = context.clone();
    let deadline = Instant::now() + timeout;
    context.host.deadline = Some(context.host.deadline.map_or(deadline, |outer| outer.min(deadline)));
    let (sender, receiver) = mpsc::channel();
    let on_thread = attempt.clone();
    let failed = |comment: String| Attempted { report: Outcome::failed(comment).into(), skipped: false };
    if let Err(error) = spawn_with_stack(move || drop(sender.send(on_thread.make(&context)))) {
        return failed(error.to_string());
    }
    let timed_out = format!("The state timed out after {}", describe(timeout));
    match receiver.recv_timeout(timeout + KILL_GRACE + Duration::from_secs(1)) {
        Ok(mut attempted) => {
            let outcome = &mut attempted.report.outcome;
            if outcome.result == Some(false) && Instant::now() >= deadline {
                outcome.comment = format!("{timed_out}: {}", outcome.comment);
            }
            attempted
        }
        Err(mpsc::RecvTimeoutError::Timeout) => {
            failed(format!("{timed_out}, and was abandoned while blocked on the host"))
        }
        Err(mpsc::RecvTimeoutError::Disconnected) => failed("The state crashed; this is a bug in Brine".to_owned()),
    }
}

/// "`a`, `b`"
fn list_ids(states: &[Neighbour]) -> String {
    states.iter().map(|state| format!("`{}`", state.id)).collect::<Vec<_>>().join(", ")
}
