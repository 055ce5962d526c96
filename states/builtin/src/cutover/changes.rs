//! Compares what the two dry runs say of one state: its changes, and its arguments. Each program has its own words
//! for some changes, and leaves out some details.

use std::collections::BTreeMap;

use brine_proto::{Map, Value};

use super::diffs;
use super::state::{Outcome, State};

/// The states whose changes say, for each path, whether it would be made, removed or altered.
const OF_PATHS: [&str; 4] = ["file.managed", "file.directory", "file.recurse", "file.absent"];

/// By the path, and then by `new`, `removed`, `diff`, `mode`, `user` or `group`.
type Facts = BTreeMap<(String, String), Value>;

fn gather(path: &str, changes: &Map, facts: &mut Facts) {
    let at = |path: &str, what: &str| (path.trim_end_matches('/').to_owned(), what.to_owned());
    for (key, value) in changes {
        match (key.to_string().as_str(), value) {
            (inner, Value::Map(changes)) if inner.starts_with('/') => gather(inner, changes, facts),
            ("newfile" | "directory", _) => drop(facts.insert(at(path, "new"), true.into())),
            ("removed", removed) => {
                let named = removed.one_or_many().iter().map(|item| item.as_str().filter(|it| it.starts_with('/')));
                facts.extend(named.map(|named| (at(named.unwrap_or(path), "removed"), true.into())));
            }
            ("diff", diff) if diff.as_str() == Some("New file") => {}
            (what @ ("diff" | "mode" | "user" | "group"), value) => drop(facts.insert(at(path, what), value.clone())),
            _ => {}
        }
    }
}

fn facts(state: &State) -> Facts {
    let mut facts = Facts::new();
    gather(state.name(), &state.changes, &mut facts);
    // Salt does not tell the owner or the mode of what is new. The arguments do.
    let new: Vec<_> = facts.keys().filter(|(_, what)| what == "new").map(|(path, _)| path.clone()).collect();
    facts.retain(|(path, what), _| what == "new" || what == "diff" || new.binary_search(path).is_err());
    facts
}

fn differing_paths(salt: &State, brine: &State) -> [Map; 2] {
    let (theirs, mut ours) = (facts(salt), facts(brine));
    // Salt's `file.recurse` names what it would remove only in its comment.
    ours.retain(|fact @ (path, what), _| {
        what != "removed"
            || theirs.contains_key(fact)
            || !salt.comment.contains(&format!("{path}\n")) && !salt.comment.ends_with(path)
    });
    let is_same = |what: &str, one: &Value, other: &Value| {
        let [one, other] = [one, other].map(Value::to_string);
        // Without diffs, both only say that they would replace the file.
        let have_no_diffs = || what == "diff" && !diffs::is_unified(&one) && !diffs::is_unified(&other);
        diffs::have_same_result(&one, &other).unwrap_or_else(|| one == other || have_no_diffs())
    };
    [(&theirs, &ours), (&ours, &theirs)].map(|(own, others)| {
        let mut found = Map::new();
        for (fact @ (path, what), value) in own {
            if !others.get(fact).is_some_and(|other| is_same(what, value, other)) {
                let change = Map::from_iter([(what.as_str(), value.clone())]);
                let is_own = path == salt.name().trim_end_matches('/');
                found.merge(if is_own { change } else { Map::from_iter([(path.as_str(), change)]) });
            }
        }
        found
    })
}

/// Whether both tell something, and it is not the same.
fn contradicts(key: &Value, one: &Value, other: &Value) -> bool {
    match (one, other) {
        _ if key.as_str() == Some("diff") => {
            diffs::have_same_lines(&one.to_string(), &other.to_string()) == Some(false)
        }
        (Value::Map(one), Value::Map(other)) => one.iter().any(|(key, value)| {
            other.get_spelled(&key.to_string()).is_some_and(|other| contradicts(key, value, other))
        }),
        (Value::List(one), Value::List(other)) => {
            one.len() != other.len() || one.iter().any(|item| other.iter().all(|other| contradicts(key, item, other)))
        }
        _ => one.is_truthy() && other.is_truthy() && one.to_string() != other.to_string(),
    }
}

/// The entries of each map for which `differs` holds, given the other map's value.
fn differing_entries([one, other]: [&Map; 2], differs: impl Fn(&Value, &Value, Option<&Value>) -> bool) -> [Map; 2] {
    [(one, other), (other, one)].map(|(own, others)| {
        let entries = own.iter().filter(|(key, value)| differs(key, value, others.get_spelled(&key.to_string())));
        entries.map(|(key, value)| (key.clone(), value.clone())).collect()
    })
}

fn unless_empty(parts: [Map; 2]) -> Option<[Map; 2]> {
    parts.iter().any(|part| !part.is_empty()).then_some(parts)
}

/// The parts of Salt's changes and of Brine's that differ, if any do.
pub(super) fn differing([salt, brine]: &[State; 2]) -> Option<[Map; 2]> {
    // For many states, a dry run says only that something would change.
    if salt.outcome != Outcome::WouldChange || salt.changes.is_empty() || brine.changes.is_empty() {
        return None;
    }
    if OF_PATHS.contains(&salt.function.as_str()) {
        return unless_empty(differing_paths(salt, brine));
    }
    let lists_packages = salt.function.starts_with("pkg.");
    unless_empty(differing_entries([&salt.changes, &brine.changes], |key, own, other| {
        other.map_or(lists_packages, |other| contradicts(key, own, other))
    }))
}

/// The content that each would write or run, if it was worked out and differs.
pub(super) fn differing_content(pair: &[State; 2]) -> Option<[Map; 2]> {
    let [theirs, ours] = [pair[0].content.as_ref()?, pair[1].content.as_ref()?];
    let is_same = diffs::have_same_result(theirs, ours).unwrap_or(theirs == ours);
    (!is_same).then(|| [theirs, ours].map(|diff| Map::from_iter([("diff", diff.as_str())])))
}

/// Unless `by_type`, the number 644 equals the text "644".
fn is_equal(one: &Value, other: &Value, by_type: bool) -> bool {
    match (one, other) {
        (Value::Map(one), Value::Map(other)) => {
            let has_partner = |(key, value): (&Value, &Value)| {
                other.get_spelled(&key.to_string()).is_some_and(|other| is_equal(value, other, by_type))
            };
            one.len() == other.len() && one.iter().all(has_partner)
        }
        (Value::List(one), Value::List(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_equal(one, other, by_type))
        }
        _ => one.to_string() == other.to_string() && (!by_type || one.as_str().is_some() == other.as_str().is_some()),
    }
}

/// The arguments that differ. They tell what a dry run cannot, such as how a command would be run.
pub(super) fn differing_arguments([salt, brine]: &[State; 2]) -> Option<[Map; 2]> {
    let is_compared = |name: &str| {
        // The content that a managed file's template makes of these is compared instead.
        let is_for_template = salt.function == "file.managed" && ["context", "defaults"].contains(&name);
        !(name.starts_with("__") || ["order", "names"].contains(&name) || is_for_template)
    };
    unless_empty(differing_entries([&salt.low, &brine.low], |key, own, other| {
        let by_type = key.as_str() == Some("dataset");
        is_compared(&key.to_string()) && !other.is_some_and(|other| is_equal(own, other, by_type))
    }))
    .filter(|_| !salt.low.is_empty() && !brine.low.is_empty())
}
