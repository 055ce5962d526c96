//! Puts a run's requisites into one form, since each program compiles them to a form of its own.

use std::collections::{BTreeMap, BTreeSet};

use brine_proto::{Map, Value, glob};

use super::state::State;

/// The requisites that decide whether a state acts. A dry run of a converged host does not show their effect.
const COMPARED: [&str; 8] =
    ["watch", "watch_any", "onchanges", "onchanges_any", "onfail", "onfail_any", "onfail_all", "listen"];
/// The effect of these shows in the order, in the results or in the other arguments.
const OTHERS: [&str; 4] = ["require", "prereq", "prerequired", "use"];

fn text(low: &Map, key: &str) -> String {
    low.get(key).map(Value::to_string).unwrap_or_default()
}

/// Such as `file: /etc/motd`. The states of one declaration with `names` share it.
fn label(low: &Map) -> String {
    format!("{}: {}", text(low, "state"), text(low, "__id__"))
}

/// The labels of the states that a list of requisites names.
fn resolve(written: Option<&Value>, all: &[[String; 5]]) -> Vec<String> {
    let mut found = Vec::new();
    for item in written.map(Value::one_or_many).unwrap_or_default() {
        let entry = item.as_map().and_then(|entries| entries.iter().next());
        let (kind, pattern) =
            entry.map_or(("id".to_owned(), item.to_string()), |(k, v)| (k.to_string(), v.to_string()));
        let fits = |text: &str| text == pattern || glob::matches(&pattern, text);
        let named = all.iter().filter(|[module, id, name, sls, _]| match kind.as_str() {
            "sls" => fits(sls),
            kind => (kind == "id" || kind == module) && (fits(id) || fits(name)),
        });
        found.extend(named.map(|[.., label]| label.clone()));
    }
    found
}

/// Replaces the requisites in each compiled state by the labels of the states that it reacts to.
pub(super) fn normalize(states: &mut [State]) {
    let describe = |State { low, .. }: &State| {
        [text(low, "state"), text(low, "__id__"), text(low, "name"), text(low, "__sls__"), label(low)]
    };
    let all: Vec<_> = states.iter().map(describe).collect();
    let mut edges = BTreeMap::<(String, &str), BTreeSet<String>>::new();
    for (State { low, .. }, kind) in states.iter().flat_map(|state| COMPARED.map(|kind| (state, kind))) {
        for source in resolve(low.get(kind), &all) {
            edges.entry((label(low), kind)).or_default().insert(source);
        }
        for dependent in resolve(low.get(&format!("{kind}_in")), &all) {
            edges.entry((dependent, kind)).or_default().insert(label(low));
        }
    }
    for State { low, .. } in states.iter_mut().filter(|state| !state.low.is_empty()) {
        low.entries_mut().retain(|name, _| {
            let name = name.to_string();
            let stem = name.trim_end_matches("_in").trim_end_matches("_any").trim_end_matches("_all");
            !COMPARED.contains(&stem) && !OTHERS.contains(&stem)
        });
        for kind in COMPARED {
            if let Some(sources) = edges.get(&(label(low), kind)) {
                low.insert(kind, sources.iter().map(String::as_str).collect::<Value>());
            }
        }
    }
}
