//! The grain that lists the runs, SLS files and state functions that may not run on this minion.

use brine_api::function::{Function, acts, computes};
use brine_api::{Call, Change, Context, DISABLED_GRAIN, Report, Result, WriteHandle, fail};
use brine_proto::{Value, map};

use super::states::Store;

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "state.disable",
        "states",
        "Keeps this minion from running each of `states`: `highstate`, an SLS when it is named in a job, or a state \
         function such as `pkg.latest`. They are separated by commas, and may be globs.",
        |context, call| switch(context, call, true),
    ),
    acts("state.enable", "states", "Undoes `state.disable`.", |context, call| switch(context, call, false)),
    computes("state.list_disabled", "", "What `state.disable` has disabled.", |context, _| Ok(listed(context).into())),
];

fn listed(context: &Context) -> Vec<Value> {
    context.grains().get(DISABLED_GRAIN).map_or_else(Vec::new, |names| names.one_or_many().to_vec())
}

fn switch(context: &Context, call: &Call, disables: bool) -> Result<Value> {
    let (mut disabled, given) = (listed(context), call.parsed::<Vec<String>>("states")?.join(","));
    let mut notes = Vec::new();
    for name in given.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let was_disabled = disabled.contains(&name.into());
        match (was_disabled, disables) {
            (false, true) => disabled.push(name.into()),
            (true, false) => disabled.retain(|known| known.as_str() != Some(name)),
            _ => {}
        }
        let verb = if was_disabled == disables { "was already" } else { "is now" };
        notes.push(format!("{name} {verb} {}", if disables { "disabled" } else { "enabled" }));
    }
    if notes.is_empty() {
        fail!("`states` of `{}` names nothing", call.function);
    }
    if disabled != listed(context) {
        let store = Store { key: DISABLED_GRAIN.to_owned(), value: Some(disabled.into()) };
        store.apply(&WriteHandle::new(context), &mut Report::default())?;
    }
    Ok(map! {"res" => true, "msg" => notes.join("\n")}.into())
}
