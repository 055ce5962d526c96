//! `minion_blackout` in the pillar or the grains, with which an operator freezes a host.

use brine_proto::Value;

const KEY: &str = "minion_blackout";

/// `data` is the pillar or the grains.
pub fn is_on(data: &Value) -> bool {
    data.get(KEY).is_some_and(Value::is_truthy)
}

pub fn forbids(data: &Value, function: &str) -> bool {
    let allowed = data.get(&format!("{KEY}_whitelist")).map(Value::one_or_many).unwrap_or_default();
    is_on(data) && !allowed.iter().any(|name| name.as_str() == Some(function))
}
