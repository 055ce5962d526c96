//! A state as one program's dry run reports it.

use std::collections::HashMap;

use brine_proto::{Map, Value, map};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Unchanged,
    WouldChange,
    Fails,
}

pub(super) struct State {
    /// `MODULE_|-ID_|-NAME_|-FUNCTION`
    pub(super) key: String,
    sls: Value,
    pub(super) run_number: Option<i64>,
    pub(super) function: String,
    pub(super) outcome: Outcome,
    pub(super) comment: String,
    /// Diffs in here are not redacted.
    pub(super) changes: Map,
    /// The state as it was compiled. A listener has nothing here.
    pub(super) low: Map,
    /// What it would write or run, as a diff from an empty file, if its changes do not show that.
    pub(super) content: Option<String>,
}

fn key_of(low: &Value) -> String {
    ["state", "__id__", "name", "fun"].map(|part| low.get(part).map(Value::to_string).unwrap_or_default()).join("_|-")
}

/// Brine's return has no name for a state with `no_log`. So on both sides, such states of one ID are told apart by number.
fn hide_names(states: &mut [State], compiled: &Value) {
    let (mut hidden, mut seen) = (HashMap::<_, Vec<&Map>>::new(), HashMap::<_, usize>::new());
    for low in compiled.one_or_many().iter().filter(|low| low.get("no_log").is_some_and(Value::is_truthy)) {
        let owner = ["state", "__id__"].map(|part| low.get(part).map(Value::to_string).unwrap_or_default());
        hidden.entry(owner).or_default().extend(low.as_map());
    }
    for state in states {
        let (id, function) = (state.id().to_owned(), state.function.clone());
        let (module, short) = function.split_once('.').unwrap_or_default();
        let Some(lows) = hidden.get(&[module, id.trim_start_matches("listener_")].map(str::to_owned)) else { continue };
        let number = seen.entry((id.clone(), function.clone())).or_default();
        state.low = lows[*number % lows.len()].clone();
        *number += 1;
        state.key = format!("{module}_|-{id}_|-(hidden {number})_|-{short}");
        state.changes = Map::new();
    }
}

impl State {
    pub(super) fn lows_by_key(compiled: &Value) -> HashMap<String, &Map> {
        compiled.one_or_many().iter().filter_map(|low| Some((key_of(low), low.as_map()?))).collect()
    }

    /// The states in run order, or else the errors that kept the tree from compiling.
    pub(super) fn all(returned: &Value, compiled: &Value) -> Result<Vec<Self>, String> {
        let errors = || returned.one_or_many().iter().map(Value::to_string).collect::<Vec<_>>().join("\n");
        let lows = Self::lows_by_key(compiled);
        let read = |(key, entry): (&Value, &Value)| {
            let key = key.to_string();
            Self { low: lows.get(&key).copied().cloned().unwrap_or_default(), ..Self::read(key, entry) }
        };
        let mut states: Vec<_> = returned.as_map().ok_or_else(errors)?.iter().map(read).collect();
        states.sort_by_key(|state| state.run_number);
        hide_names(&mut states, compiled);
        Ok(states)
    }

    fn read(key: String, entry: &Value) -> Self {
        let changes = entry.get("changes").and_then(Value::as_map).cloned().unwrap_or_default();
        let outcome = match entry.get("result").unwrap_or(&Value::Null) {
            Value::Null => Outcome::WouldChange,
            result if !result.is_truthy() => Outcome::Fails,
            _ if changes.is_empty() => Outcome::Unchanged,
            _ => Outcome::WouldChange,
        };
        let [module, function] = [key.split("_|-").next(), key.rsplit("_|-").next()].map(Option::unwrap_or_default);
        Self {
            function: format!("{module}.{function}"),
            key,
            sls: entry.get("__sls__").cloned().unwrap_or_default(),
            run_number: entry.get("__run_num__").and_then(Value::as_int),
            outcome,
            comment: entry.get("comment").map(Value::to_string).unwrap_or_default(),
            changes,
            low: Map::new(),
            content: None,
        }
    }

    pub(super) fn id(&self) -> &str {
        self.key.split("_|-").nth(1).unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.key.split("_|-").nth(2).unwrap_or_default()
    }

    pub(super) fn has(&self, argument: &str) -> bool {
        self.low.get(argument).is_some_and(Value::is_truthy)
    }

    /// Whether its requisites kept it from running.
    pub(super) fn was_held_back(&self) -> bool {
        ["One or more requisite failed", "State was not run because"]
            .iter()
            .any(|start| self.comment.starts_with(start))
    }

    /// Whether its author wants its content and its changes kept out of the output.
    pub(super) fn is_private(&self) -> bool {
        let is_off = |name| self.low.get(name).is_some_and(|value| !value.is_truthy());
        ["contents_pillar", "no_log", "hide_output"].iter().any(|name| self.has(name))
            || ["show_changes", "show_diff"].into_iter().any(is_off)
            || self.low.get("output_loglevel").and_then(Value::as_str) == Some("quiet")
    }

    /// One entry of `differences`. The texts are what Salt and Brine say.
    pub(super) fn difference(&self, subject: &str, [salt, brine]: [String; 2], deliberate: Option<&str>) -> Map {
        let mut found =
            map! {"id" => self.id(), "function" => &self.function, "name" => self.name(), "sls" => self.sls.clone()};
        found.extend(map! {"in" => subject, "salt" => salt.trim_end(), "brine" => brine.trim_end()});
        found.insert("deliberate", deliberate);
        found
    }
}
