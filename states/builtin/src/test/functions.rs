//! Functions for trying out a connection, a target or an argument.

use std::time::Duration;

use brine_api::function::{Function, acts, computes};
use brine_api::hints::Kind;
use brine_api::{Call, Context, Result, fail};
use brine_proto::{Value, map};

use crate::data::lookup::integer;
use crate::grains::SALT_VERSION;

pub(super) const FUNCTIONS: &[Function] = &[
    computes("test.ping", "", "True, from a minion that answers.", |_, _| Ok(true.into())),
    computes("test.true", "", "True.", |_, _| Ok(true.into())),
    computes("test.false", "", "False.", |_, _| Ok(false.into())),
    computes("test.echo", "text", "The argument.", |_, call| Ok(call.value("text").clone())),
    computes("test.outputter", "data", "The argument.", |_, call| Ok(call.value("data").clone())),
    computes("test.arg", "*args, **kwargs", "The arguments, as they were typed.", arguments),
    computes("test.arg_clean", "*args, **kwargs", "The same as `test.arg`.", arguments),
    computes("test.kwarg", "**kwargs", "The named arguments.", |_, call| Ok(call.named.clone().into())),
    computes(
        "test.version",
        "",
        "The release of Salt that Brine follows. Brine's own is the grain `brineversion`.",
        |_, _| Ok(SALT_VERSION.map(|part| part.to_string()).join(".").into()),
    ),
    computes("test.get_opts", "", "The configuration.", |context, _| Ok(Value::clone(&context.opts))),
    computes(
        "test.provider",
        "module",
        "The module's name, or empty text if there is no such module.",
        |context, call| {
            let module = call.text("module")?;
            let has_it = |name: &str| name.split('.').next() == Some(&module);
            let exists = context.job.registry.functions().any(|function| has_it(function.name))
                || context
                    .job
                    .registry
                    .extensions
                    .documented(context, Kind::Function)?
                    .iter()
                    .any(|(name, _)| has_it(name));
            Ok(if exists { module } else { String::new() }.into())
        },
    ),
    computes("test.exception", "message='Test Exception'", "Fails with the message.", |_, call| {
        fail!("{}", call.get("message").unwrap_or(&"Test Exception".into()))
    }),
    computes("test.retcode", "code=42", "Marks the call as failed, unless the code is 0.", |context, call| {
        if integer(call, "code", 42)? != 0 {
            context.mark_failed();
        }
        Ok(true.into())
    }),
    // A pillar template that sleeps would hold up one of the master's few renderers.
    acts("test.sleep", "length", "Waits for so many seconds.", |context, call| sleep(context, call, "length", 1.0)),
    acts("test.rand_sleep", "max=60", "Waits for up to so many seconds.", |context, call| {
        sleep(context, call, "max", fastrand::f64())
    }),
];

#[expect(clippy::unnecessary_wraps, reason = "every function has the same signature")]
fn arguments(_: &Context, call: &Call) -> Result<Value> {
    Ok(map! {"args" => call.rest.clone(), "kwargs" => call.named.clone()}.into())
}

fn sleep(context: &Context, call: &Call, argument: &str, share: f64) -> Result<Value> {
    let seconds = call.get(argument).map_or(Some(60.0), |seconds| seconds.to_string().parse::<f64>().ok());
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds * share).ok());
    context.sleep(duration.ok_or_else(|| call.wrong_type(argument, "a number of seconds"))?).map(|()| true.into())
}
