//! What an operator's job has to do with approved grains: it may set some, and it may carry secrets to its target.

use std::sync::Arc;

use brine_console::one_line;
use brine_proto::{Arguments, MinionId, Value};
use brine_secrets::Secrets;

use crate::control::{Refusal, Submission};
use crate::daemon::service::Caller;
use crate::daemon::submit::Circumstances;
use crate::daemon::{Master, targeting};
use crate::registry::REGISTRY;
use crate::store::{GrainAction, GrainEdit};

/// The changes to approved grains that go with a job. A minion that has put itself into the target by changing its
/// grains gets none, and a job that would bring it a secret is refused.
pub(in crate::daemon) async fn approve_job(
    master: &Arc<Master>,
    caller: &Caller,
    request: &Submission,
    minions: &[MinionId],
    circumstances: &Circumstances,
) -> Result<Vec<(MinionId, Arc<[GrainEdit]>)>, Refusal> {
    let Submission { target, function, arguments, .. } = request;
    // Whoever may not run `master grains approve` approves nothing this way either.
    let edits: Arc<[_]> =
        if caller.scope.grants.is_none() { grain_edits(function, arguments).into() } else { [].into() };
    let secrets = Secrets::default();
    secrets.configure(&master.config().tree_settings().options.into());
    circumstances.secrets.iter().for_each(|secret| secrets.add(secret));
    secrets.add_from_call(function, REGISTRY.parameters(function), arguments);
    let has_secrets = !secrets.within_call(arguments).is_empty();
    if edits.is_empty() && !has_secrets {
        return Ok(Vec::new());
    }
    let newcomers = targeting::matched_by_own_word(master, target, minions, circumstances.snapshot).await?;
    if let Some(first) = newcomers.first().filter(|_| has_secrets) {
        let ids = one_line(&newcomers.iter().map(MinionId::as_str).collect::<Vec<_>>().join(", "), 200);
        return Err(Refusal::usage(format!(
            "the job's arguments hold a secret, and the target matches {ids} only by grains that are not approved; the \
             job was not started\nhint: if that is meant, run `master grains approve {first}`"
        )));
    }
    let approved = minions.iter().filter(|minion| !edits.is_empty() && newcomers.binary_search(minion).is_err());
    Ok(approved.map(|minion| (minion.clone(), edits.clone())).collect())
}

/// The grains that a job's own arguments set. What a state run sets is known only from the minion's results, which
/// are its own word.
fn grain_edits(function: &str, arguments: &Arguments) -> Vec<GrainEdit> {
    let parameters = REGISTRY.parameters(function);
    let takes = |name: &Value| {
        parameters.is_none_or(|all| all.split(", ").any(|parameter| parameter.split('=').next() == name.as_str()))
    };
    if brine_proto::job::is_dry(function, arguments) || !arguments.named.keys().all(takes) {
        return Vec::new();
    }
    let argument = |position: usize, name: &str| arguments.positional.get(position).or(arguments.named.get(name));
    let set = |key: &Value, value: &Value, destructive: Option<&Value>| {
        let deletes = value.is_null() && destructive.is_some_and(Value::is_truthy);
        let action = if deletes { GrainAction::Delete } else { GrainAction::Set(value.clone()) };
        GrainEdit { path: vec![key.to_string()], action }
    };
    let below = |edit: GrainEdit, delimiter: Option<&Value>| {
        let delimiter = delimiter.map_or_else(|| ":".to_owned(), Value::to_string);
        GrainEdit { path: edit.path[0].split(&delimiter).map(str::to_owned).collect(), ..edit }
    };
    let listed = |key: &Value, action: fn(Vec<Value>) -> GrainAction, items: &Value| GrainEdit {
        path: vec![key.to_string()],
        action: action(items.one_or_many().to_vec()),
    };
    let (key, value, named) = (argument(0, "key"), argument(1, "val"), |name| arguments.named.get(name));
    let edit = || match function {
        "grains.setval" => Some(set(key?, value?, argument(2, "destructive"))),
        "grains.append" => Some(below(listed(key?, GrainAction::AddItems, value?), argument(3, "delimiter"))),
        "grains.remove" => Some(below(listed(key?, GrainAction::RemoveItems, value?), argument(2, "delimiter"))),
        "grains.delkey" => Some(below(set(key?, &Value::Null, Some(&true.into())), None)),
        "grains.delval" => Some(below(set(key?, &Value::Null, argument(1, "destructive")), None)),
        "state.single" => {
            let key = argument(1, "name")?;
            let edit = match argument(0, "fun")?.as_str()? {
                "grains.present" => set(key, named("value")?, None),
                "grains.absent" => set(key, &Value::Null, named("destructive")),
                "grains.list_present" | "grains.append" => listed(key, GrainAction::AddItems, named("value")?),
                "grains.list_absent" => listed(key, GrainAction::RemoveItems, named("value")?),
                _ => return None,
            };
            Some(below(edit, named("delimiter")))
        }
        _ => None,
    };
    match argument(0, "grains").and_then(Value::as_map).filter(|_| function == "grains.setvals") {
        Some(grains) => grains.iter().map(|(key, value)| set(key, value, argument(1, "destructive"))).collect(),
        None => edit().into_iter().collect(),
    }
}
