//! The `key.*` runners, which Salt calls wheel functions.

use brine_api::{Call, bind};
use brine_master_api::runners::{Effect, Runner};
use brine_master_api::{Caller, KeyInfo, Refusal};
use brine_pki::KeyState;
use brine_proto::{Arguments, Map, Value, glob};

use super::{Runners, mapping, text};
use crate::fleet::KeyChanges;

/// Each state with Salt's name for it, and the words that `key.list` takes for it.
const STATES: [(KeyState, &str, &[&str]); 4] = [
    (KeyState::Accepted, "minions", &["acc"]),
    (KeyState::Pending, "minions_pre", &["pre", "un", "pend"]),
    (KeyState::Rejected, "minions_rejected", &["rej"]),
    (KeyState::Denied, "minions_denied", &["den"]),
];

/// What `describe` makes of the keys in each state that has any.
fn by_state(keys: &[KeyInfo], describe: impl Fn(Vec<&KeyInfo>) -> Value) -> Map {
    let groups =
        STATES.map(|(state, name, _)| (name, keys.iter().filter(|key| key.state == state).collect::<Vec<_>>()));
    groups.into_iter().filter(|(_, keys)| !keys.is_empty()).map(|(name, keys)| (name, describe(keys))).collect()
}

fn ids(keys: Vec<&KeyInfo>) -> Value {
    keys.into_iter().map(|key| key.id.as_str()).collect()
}

impl Runners {
    /// The keys that `match` names.
    fn named_keys(&self, caller: &Caller, call: &Call) -> Result<Vec<KeyInfo>, Refusal> {
        let mut keys = self.key_admin.list(caller)?;
        if call.function.ends_with("_dict") {
            let listed = mapping(call, "match")?;
            let under = |key: &KeyInfo| listed.get(STATES.iter().find(|(state, ..)| *state == key.state)?.1);
            keys.retain(|key| {
                under(key).is_some_and(|ids| ids.one_or_many().iter().any(|id| id.to_string() == key.id.as_str()))
            });
        } else {
            let patterns = super::listed(call.value("match"));
            keys.retain(|key| patterns.iter().any(|pattern| glob::matches(pattern, key.id.as_str())));
        }
        Ok(keys)
    }

    /// The keys that the call changes, and their new state.
    fn keys_to_change(&self, caller: &Caller, call: &Call) -> Result<(Vec<KeyInfo>, Option<KeyState>), Refusal> {
        let mut keys = self.named_keys(caller, call)?;
        let (state, other, flag) = match call.function.trim_end_matches("_dict") {
            "key.accept" => (KeyState::Accepted, KeyState::Rejected, "include_rejected"),
            "key.reject" => (KeyState::Rejected, KeyState::Accepted, "include_accepted"),
            _ => return Ok((keys, None)),
        };
        keys.retain(|key| key.state == KeyState::Pending || (key.state == other && call.flag(flag, false)));
        Ok((keys, Some(state)))
    }

    /// What a runner would do to keys, for a caller that stores it together with something else. `None` if it is no such runner.
    pub fn key_changes(
        &self,
        caller: &Caller,
        name: &str,
        arguments: &Arguments,
    ) -> Option<Result<KeyChanges, Refusal>> {
        let runner = Runner::named(name).filter(|runner| name.starts_with("key.") && runner.effect == Effect::Acts)?;
        let call = bind(runner.name(), runner.parameters, arguments.clone()).map_err(Refusal::invalid);
        let chosen = call.and_then(|call| self.keys_to_change(caller, &call));
        Some(chosen.and_then(|(keys, state)| self.key_admin.prepare(caller, &keys, state)))
    }

    pub(super) async fn keys(&self, caller: &Caller, call: &Call) -> Result<Value, Refusal> {
        Ok(Value::Map(match call.function {
            "key.list_all" | "key.list" => {
                let word = if call.function == "key.list" { text(call, "match")? } else { "all".to_owned() };
                let is_meant = |starts: &[&str]| word == "all" || starts.iter().any(|start| word.starts_with(start));
                let (found, meant) = (
                    by_state(&self.key_admin.list(caller)?, ids),
                    STATES.iter().filter(|(.., starts)| is_meant(starts)),
                );
                let listed: Map = meant
                    .map(|(_, name, _)| (*name, found.get(name).cloned().unwrap_or(Value::List(Vec::new()))))
                    .collect();
                if listed.is_empty() {
                    return Err(Refusal::invalid(
                        "`match` of `key.list` is `accepted`, `pre`, `rejected`, `denied` or `all`",
                    ));
                }
                listed
            }
            "key.name_match" => by_state(&self.named_keys(caller, call)?, ids),
            "key.finger" => by_state(&self.named_keys(caller, call)?, |keys| {
                Value::Map(keys.into_iter().map(|key| (key.id.as_str(), key.fingerprint())).collect())
            }),
            _ => {
                let (mut keys, state) = self.keys_to_change(caller, call)?;
                self.key_admin.set(caller, &keys, state).await?;
                keys.iter_mut().for_each(|key| key.state = state.unwrap_or(key.state));
                by_state(&keys, ids)
            }
        }))
    }
}
