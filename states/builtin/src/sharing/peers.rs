//! The `publish.*` functions: jobs and runners that the master lets one minion ask for.

use brine_api::function::{Function, acts};
use brine_api::{Call, Context, Result, fail};
use brine_proto::target::TargetKind;
use brine_proto::wire::{PeerCall, Sharing};
use brine_proto::{Arguments, Map, Value, duration, map};

use super::functions::target_of;

const PARAMETERS: &str = "tgt, fun, arg=None, tgt_type='glob', returner='', timeout=5, via_master=None";

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "publish.publish",
        PARAMETERS,
        "Runs a function on other minions, if the master's `peer` allows it. Gives the returns that come in time.",
        |context, call| publish(context, call).map(Value::Map),
    ),
    acts("publish.full_data", PARAMETERS, "The same, with each return under `ret`.", |context, call| {
        let wrapped = publish(context, call)?.into_iter().map(|(id, returned)| (id, map! {"ret" => returned}));
        Ok(Value::Map(wrapped.collect()))
    }),
    acts(
        "publish.runner",
        "fun, arg=None, timeout=5",
        "Calls a runner, if the master's `peer_run` allows it.",
        |context, call| Ok(ask(context, call, None)?.remove("return").unwrap_or_default()),
    ),
];

fn publish(context: &Context, call: &Call) -> Result<Map> {
    if call.flag("returner", false) {
        fail!("Brine does not support the argument `returner` of `{}`", call.function);
    }
    ask(context, call, Some(target_of(call.value("tgt"), call.get("tgt_type"))?))
}

/// `arg` is a list, or text with commas between the arguments.
fn arguments(written: &Value) -> Arguments {
    let mut arguments = Arguments::default();
    match written {
        Value::Str(text) => arguments = brine_render::parse_arguments(text.split(',')),
        Value::Map(named) => arguments.named = named.clone(),
        other => other.one_or_many().iter().for_each(|item| brine_render::add_argument(&mut arguments, item)),
    }
    arguments
}

fn ask(context: &Context, call: &Call, target: Option<(TargetKind, String)>) -> Result<Map> {
    if context.opts.get("file_client").and_then(Value::as_str) == Some("local") {
        fail!("under `--local` there is no master for `{}` to ask", call.function);
    }
    let timeout = call.parsed::<Option<std::time::Duration>>("timeout")?.unwrap_or(std::time::Duration::from_secs(5));
    let (function, arguments, timeout_us) =
        (call.text("fun")?, arguments(call.value("arg")), duration::micros(timeout));
    context.job.services.share(Sharing::Peer(Box::new(PeerCall { target, function, arguments, timeout_us })))
}
