//! Reads from a job's arguments which grains it sets. An operator who starts such a job approves those grains.

use brine_api::Registry;
use brine_proto::{Arguments, Value};
use brine_store::tables::grains::{GrainAction, GrainEdit};
use brine_store::tables::jobs::JobPolicy;

use super::policy::Policy;

/// What a state run sets is known only from the minion's own results, so that is never approved this way.
pub(super) fn grain_edits(registry: &Registry, function: &str, arguments: &Arguments) -> Vec<GrainEdit> {
    let parameters = registry.parameters(function);
    let takes = |name: &Value| {
        parameters.is_none_or(|all| all.split(", ").any(|parameter| parameter.split('=').next() == name.as_str()))
    };
    if !Policy.may_set_grains(function)
        || brine_proto::job::is_dry(function, arguments)
        || !arguments.named.keys().all(takes)
    {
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
        "grains.set" => Some(below(set(key?, value?, argument(3, "destructive")), argument(4, "delimiter"))),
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
