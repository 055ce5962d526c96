//! Machines at a cloud provider. The master does the work and has the credentials, so a minion only asks it.

mod functions;
mod states;

use brine_api::{Context, Result, Subject, Traits, fail};
use brine_proto::wire::{PeerCall, Sharing};
use brine_proto::{Arguments, Value};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[states::STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[("cloud", Traits { is_resumable: |_| true, changes_are_keyed_by_name: true, ..Traits::NONE })],
};

/// Calls one of the master's `cloud.*` runners. A failure that concerns no single machine is an error.
fn ask_master(context: &Context, runner: &str, arguments: Arguments) -> Result<Value> {
    context.job.note_secret_arguments(runner, &arguments);
    let services = &context.job.services;
    let returned = if services.orchestrator().is_some() {
        services.runner(context, runner, &arguments)?.map(|(returned, _)| returned)
    } else if context.opts.get("file_client").and_then(Value::as_str) == Some("local") {
        fail!("under `--local` there is no master to manage machines");
    } else {
        let call = PeerCall { target: None, function: runner.to_owned(), arguments, timeout_us: 0 };
        match context.waiting_for(&format!("the master's {runner}"), || services.share(Sharing::Peer(Box::new(call)))) {
            Err(error) if error.to_string().contains("`peer_run`") => {
                fail!(
                    "{error}\nhint: run this with `master orchestrate`, or allow this minion `cloud\\..*` in `peer_run`"
                )
            }
            answer => answer?.remove("return"),
        }
    };
    match returned.unwrap_or_default() {
        entries @ Value::Map(_) => Ok(entries),
        errors => fail!("{}", errors.one_or_many().iter().map(Value::to_string).collect::<Vec<_>>().join("\n")),
    }
}
