//! A job's own thread: it waits in the queue, assembles the grains, and then calls the function.

use std::time::{Duration, Instant};

use brine_api::{Context, Error, Result, fail};
use brine_builtin::grains::{Collected, detect};
use brine_host::process;
use brine_proto::duration::describe;
use brine_proto::job::{Ending, Event, Status, is_dry, is_state_run, phase};
use brine_proto::{Arguments, Digest, Value};
use brine_run::Queueing;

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
        let Some(running) = ahead.first() else { return Ok(()) };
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

/// The job whose command started this process.
pub(crate) fn parent_job() -> Option<String> {
    std::env::var(JOB_VARIABLE).ok()
}

fn perform(assignment: Assignment, snapshot: Option<Digest>, context: &Context, monitor: &Monitor) -> Ending {
    let Assignment { jid, function, arguments, settings, detected, drift, .. } = assignment;
    if let Err(error) = context.check_running() {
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
        grains::assemble(context, &detected, &sources, drift.is_some() || grains::needs_fresh(&function));
    }
    if let Some(task) = drift {
        return super::drift::perform(task, context, &settings, monitor);
    }

    if brine_run::documented_functions().iter().any(|(name, _)| *name == function) {
        monitor.switch_phase(phase::COMPILE);
        let context = brine_api::dry_run::for_state_function(context, &function);
        let announced =
            (is_state_run(&function) && !is_dry(&function, &arguments)).then(|| AnnouncedRun::begin(&settings));
        let returned = brine_run::call(&context, &settings.for_runs(), monitor, &function, arguments);
        if let Some(announced) = announced {
            announced.end(&context, &jid, snapshot, returned.as_ref().and_then(|returned| returned.run.as_ref()));
        }
        let (succeeded, value) = returned.map_or((false, None), |returned| (returned.succeeded, returned.value));
        return Ending { value, ..Ending::returned(succeeded, Value::Null) };
    }
    monitor.function_started(&function);
    call_function(context, &function, arguments)
}

fn call_function(context: &Context, function: &str, mut arguments: Arguments) -> Ending {
    let mut context = context.clone();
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
