//! The job of a runner. It is an orchestration with one step, which is never run twice.

use brine_api::orchestration::ChildJob;
use brine_api::{Context, Error, Result, fail};
use brine_core::reactions::{Action, RUN_FILE, read_steps, render_file};
use brine_master_api::Submission;
use brine_proto::job::{Ending, Status};
use brine_proto::{Arguments, Map, Value};
use brine_run::{Monitor, Reporter, Resumption};

pub(super) fn perform(context: &Context, monitor: &Monitor, name: &str, arguments: Arguments) -> Ending {
    if let Some(Resumption::Refuse(cause)) = monitor.checkpoints().map(|checkpoints| checkpoints.before(0, false)) {
        return Ending::aborted(Status::Interrupted, cause);
    }
    monitor.function_started(name);
    let called = context.job.services.before_change(context).and_then(|()| match name {
        RUN_FILE => run_reaction_file(context, &arguments),
        _ => call(context, name, arguments),
    });
    match called {
        Ok(value) => Ending::returned(!context.has_failed(), value),
        Err(error) => Ending::returned(false, error.to_string().into()),
    }
}

fn call(context: &Context, name: &str, Arguments { positional, named }: Arguments) -> Result<Value> {
    context.call_built_in(
        "saltutil.runner",
        Arguments::positional([name]).with("arg", positional).with("kwarg", named),
        "",
    )
}

/// Renders a reaction file whose Python starts jobs by itself, and then runs the steps that it gives, in order.
fn run_reaction_file(context: &Context, Arguments { positional, named }: &Arguments) -> Result<Value> {
    let (Some(file), Some(master)) = (positional.first().and_then(Value::as_str), context.job.services.orchestrator())
    else {
        fail!("`{RUN_FILE}` needs a reaction file")
    };
    let source = (!file.starts_with("salt://")).then(|| std::fs::read(file)).transpose();
    let source = source.map_err(|error| Error::new(format!("cannot read {file}: {error}")))?;
    let (rendered, placeholders) = render_file(context, (file, source), named, Vec::new()).map_err(Error::new)?;
    let mut returns = Map::new();
    for step in read_steps(&rendered, &placeholders, false).map_err(Error::new)? {
        let returned = match step.action {
            Action::Runner { name, arguments } => call(context, &name, arguments)?,
            Action::Job(Submission { target, function, arguments, time_limit, rollout, subset, .. }) => {
                let (kind, target, excused) = (target.kind, target.text, Vec::new());
                let job = ChildJob { target, kind, function, arguments, rollout, subset, time_limit, excused };
                let (jid, parts) = master.run_job(context, job)?;
                if parts.iter().any(|part| part.status.is_failure()) {
                    context.mark_failed();
                }
                jid.as_str().into()
            }
        };
        returns.insert(step.id, returned);
    }
    Ok(returns.into())
}
