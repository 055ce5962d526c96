//! A job's own thread: it waits in the queue, assembles the grains, and then calls the function.

use std::time::{Duration, Instant};

use brine_api::{Context, Error, Result, fail, standby};
use brine_builtin::grains::{Collected, detect};
use brine_host::process;
use brine_proto::duration::describe;
use brine_proto::job::{Ending, Event, Status, calls, functions, is_dry, is_state_run, phase};
use brine_proto::{Arguments, Digest, Map, Value};
use brine_run::Queueing;
use brine_salt::{SaltConfig, SaltJob};

use super::drift::AnnouncedRun;
use super::{Assignment, Monitor, grains};
use crate::drift::Task;
use crate::queue::Ticket;

/// Tells a job's commands which job they belong to.
const JOB_VARIABLE: &str = "BRINE_JOB";

/// The functions that return a command's output without its final white space.
const TRIMMING_FUNCTIONS: [&str; 6] =
    ["cmd.run", "cmd.shell", "cmd.run_stdout", "cmd.run_stderr", "cmd.run_all", "cmd.script"];

pub(super) fn execute(
    mut assignment: Assignment,
    snapshot: Option<Digest>,
    context: &Context,
    monitor: &Monitor,
) -> Ending {
    let ticket = assignment.ticket.take();
    let waited = ticket.as_ref().map_or(Ok(()), |ticket| wait_in_queue(&assignment, ticket, context, monitor));
    let ending = match waited {
        Ok(()) => perform(assignment, snapshot, context, monitor),
        Err(error) => Ending::returned(false, vec![error.to_string()].into()),
    };
    brine_extensions::finish(context);
    if let Some(ticket) = ticket {
        ticket.leave();
    }
    Ending { served_by_salt: brine_extensions::needs_of_salt(context).into_iter().collect(), ..ending }
}

fn wait_in_queue(assignment: &Assignment, ticket: &Ticket, context: &Context, monitor: &Monitor) -> Result<()> {
    monitor.switch_phase(phase::QUEUE);
    let refuses = brine_run::queueing(&assignment.function, &assignment.arguments) == Queueing::Refuse;
    let began = Instant::now();
    loop {
        let ahead = ticket.ahead().map_err(|error| Error::cannot("follow the queue in", ticket.folder(), error))?;
        let Some(running) = ahead.first() else { return wait_for_salt(assignment, refuses, began, context, monitor) };
        if refuses {
            fail!("the state run {running} is in progress on this minion, and `queue=False` was given");
        }
        if assignment.parent_job.as_ref() == Some(running) {
            fail!(
                "this was started by the state run {running}, and would wait for it for ever\nhint: pass concurrent=True"
            );
        }
        if let Some(timeout) = assignment.queue_timeout.filter(|timeout| began.elapsed() >= *timeout) {
            fail!("the state run {running} is still in progress on this minion after {}", describe(timeout));
        }
        let others = if ahead.len() > 1 { format!(" and {} more", ahead.len() - 1) } else { String::new() };
        monitor.set_detail(Some(format!("behind job {running}{others}")));
        // A job far back in the queue need not check often.
        context.sleep(Duration::from_millis(10) * ahead.len().min(100) as u32)?;
    }
}

/// Both programs would use the package manager and the same files, so a state run of an installed Salt goes first.
fn wait_for_salt(
    assignment: &Assignment,
    refuses: bool,
    began: Instant,
    context: &Context,
    monitor: &Monitor,
) -> Result<()> {
    // A configuration that Salt cannot read either is no reason to stop.
    let salt =
        assignment.settings.salt_config_dir.as_ref().and_then(|folder| SaltConfig::read(&folder.join("minion")).ok());
    while let Some(SaltJob { jid, fun, .. }) = salt.as_ref().and_then(SaltConfig::state_run) {
        if refuses || assignment.queue_timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            fail!("Salt's state run {jid} is in progress on this minion");
        }
        monitor.set_detail(Some(format!("behind Salt's job {jid} ({fun})")));
        context.sleep(Duration::from_millis(200))?;
    }
    Ok(())
}

/// The job whose command started this process.
pub(crate) fn parent_job() -> Option<String> {
    std::env::var(JOB_VARIABLE).ok()
}

fn perform(assignment: Assignment, snapshot: Option<Digest>, context: &Context, monitor: &Monitor) -> Ending {
    let Assignment { jid, function, arguments, settings, detected, drift, is_reaction, .. } = assignment;
    let is_unasked = is_reaction || matches!(drift, Some(Task::Repair { .. }));
    let may_start =
        || if is_unasked { standby::refuse(&settings.data_dir, "runs no reaction or repair") } else { Ok(()) };
    if let Err(error) = context.check_running().and_then(|()| may_start()) {
        return Ending::aborted(Status::Failed, error.to_string());
    }
    monitor.emit(Event::Started);
    process::set_job_variable(&context.host, JOB_VARIABLE, Some(jid.as_str()));

    monitor.switch_phase(phase::GRAINS);
    let sources = settings.grain_sources();
    let detected = detected.map_or_else(|| detect(&sources), |(grains, warnings)| Collected { grains, warnings });
    let own_saltenv = arguments.named.get("saltenv").and_then(Value::as_str);
    brine_extensions::use_environments(context, [context.saltenv.as_str()].into_iter().chain(own_saltenv));
    // A check or a repair has the grains of its highstate.
    if !matches!(drift, Some(Task::Check { .. } | Task::Repair { .. })) {
        grains::assemble(
            context,
            &detected,
            &sources,
            drift.is_some() || functions(&function).any(grains::needs_fresh),
        );
    }
    if let Some(task) = drift {
        return super::drift::perform(task, context, &settings, monitor);
    }

    let call = |function: &str, arguments: Arguments| {
        if !brine_run::documented_functions().iter().any(|(name, _)| *name == function) {
            monitor.function_started(function);
            return call_function(context, function, arguments);
        }
        monitor.switch_phase(phase::COMPILE);
        let context = brine_api::dry_run::for_state_function(context, function);
        let announced =
            (is_state_run(function) && !is_dry(function, &arguments)).then(|| AnnouncedRun::begin(&settings));
        let returned = brine_run::call(&context, &settings.for_runs(), monitor, function, arguments);
        if let Some(announced) = announced {
            announced.end(&context, &jid, snapshot, returned.as_ref().and_then(|returned| returned.run.as_ref()));
        }
        let (succeeded, value) = returned.map_or((false, None), |returned| (returned.succeeded, returned.value));
        Ending { value, ..Ending::returned(succeeded, Value::Null) }
    };
    let mut calls = calls(&function, &arguments);
    if calls.len() == 1 {
        return call(&function, calls.remove(0).1.into_owned());
    }
    let (mut returns, mut succeeded) = (Map::new(), true);
    for (position, (name, own)) in calls.into_iter().enumerate().take_while(|_| context.check_running().is_ok()) {
        let ending = call(name, own.into_owned());
        succeeded &= ending.status == Status::Succeeded;
        // A function that is called twice has two returns.
        let key = if returns.contains_key(name) { format!("{name} #{}", position + 1) } else { name.to_owned() };
        returns.insert(key, ending.value);
    }
    Ending::returned(succeeded, returns.into())
}

fn call_function(context: &Context, function: &str, mut arguments: Arguments) -> Ending {
    let mut context = context.with_own_failure_mark();
    context.called_directly = true;
    let trims = TRIMMING_FUNCTIONS.contains(&function)
        && !context.job.registry.extensions.might_replace_function(&context, function)
        && !arguments.named.contains_key("rstrip");
    if trims {
        arguments.named.insert("rstrip", false);
    }
    let mut value = match context.call(function, arguments) {
        Ok(value) => value,
        Err(error) => return Ending::returned(false, error.to_string().into()),
    };
    let trimmed = if trims { trim_output(&mut value) } else { String::new() };
    let retcode = brine_builtin::failed_retcode(&context);
    Ending { trimmed, retcode, ..Ending::returned(!context.has_failed(), value) }
}

/// Trims the output as the function would have, and returns what was cut from the main output.
fn trim_output(value: &mut Value) -> String {
    match value {
        Value::Str(text) => text.split_off(text.trim_ascii_end().len()),
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes.split_off(bytes.trim_ascii_end().len())).into_owned(),
        Value::Map(streams) => {
            streams.get_mut("stderr").map(trim_output);
            streams.get_mut("stdout").map(trim_output).unwrap_or_default()
        }
        _ => String::new(),
    }
}
