//! What a run and the `event` and `mine` functions both need in order to share data with the master.

use crate::context::Context;
use brine_host::{Result, fail};
use brine_proto::wire::Sharing;
use brine_proto::{Map, Value};

/// The key, in the configuration or the pillar, that says what goes into the mine.
pub const MINE_FUNCTIONS: &str = "mine_functions";

/// Programs act on shared data, so it is refused rather than masked. The pillar is rendered first, since its secrets
/// are not known until then.
pub fn holds_secret(context: &Context, data: impl Into<Value>) -> Result<bool> {
    context.pillar()?;
    Ok(context.job.secrets.are_in(&data.into()))
}

/// If the event is `of_state`, the master prefixes its tag with the job and the minion.
pub fn send_event(context: &Context, tag: &str, data: Map, of_state: bool) -> Result<()> {
    for (part, value) in [("tag", Value::from(tag)), ("data", data.clone().into())] {
        if holds_secret(context, value)? {
            let holds = |(key, value): &(&Value, &Value)| {
                context.job.secrets.are_in(&Map::from_iter([((*key).clone(), (*value).clone())]).into())
            };
            let key = data.iter().find(holds).filter(|_| part == "data").map(|(key, _)| format!(" under `{key}`"));
            let key = key.unwrap_or_default();
            fail!(
                "the event was not sent: its {part} holds a secret{key}, and events are stored and shown as they are"
            );
        }
    }
    context.job.services.share(Sharing::Event { tag: tag.to_owned(), data, of_state }).map(drop)
}

pub fn has_mine_functions(context: &Context) -> bool {
    let has_any = |source: &Value| source.get(MINE_FUNCTIONS).is_some_and(Value::is_truthy);
    has_any(&context.opts) || context.pillar().is_ok_and(|pillar| has_any(&pillar))
}
