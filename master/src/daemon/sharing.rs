//! The mine, and the events that minions send. `origin` is the session's id, so a minion speaks only for itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_console::one_line;
use brine_proto::target::{Candidate, Target, TargetKind};
use brine_proto::wire::{
    MAX_MINE_ANSWER_BYTES, MAX_MINE_NAMES, MAX_MINE_VALUE_BYTES, MAX_SENT_EVENT_BYTES, MAX_TAG_BYTES, Sharing,
};
use brine_proto::{Digest, JobId, Map, MinionId, Value, frame};

use super::{Master, blocking, targeting};
use crate::control::Refusal;
use crate::store::{Happening, Write};

const LOOKUP_PATIENCE: Duration = Duration::from_secs(20);

fn check_label(what: &str, label: &str) -> Result<(), Refusal> {
    if (1..=MAX_TAG_BYTES).contains(&label.len()) && !label.contains(char::is_control) {
        return Ok(());
    }
    Err(Refusal::usage(format!("{what} has 1 to {MAX_TAG_BYTES} bytes on one line, unlike `{}`", one_line(label, 60))))
}

fn encode_entries(entries: Map) -> Result<Vec<(String, Vec<u8>)>, Refusal> {
    let encode = |(name, value): (Value, Value)| {
        let (name, value) = (name.to_string(), frame::to_bytes(&value));
        check_label("a name in the mine", &name)?;
        if value.len() > MAX_MINE_VALUE_BYTES {
            let limit = MAX_MINE_VALUE_BYTES >> 10;
            return Err(Refusal::usage(format!("`{name}` is larger than the {limit} KiB that the mine takes")));
        }
        Ok((name, value))
    };
    // One more than the limit is enough for the store to refuse them.
    let mut encoded = BTreeMap::new();
    for entry in entries.into_iter().map(encode) {
        encoded.extend([entry?]);
        if encoded.len() > MAX_MINE_NAMES {
            break;
        }
    }
    Ok(encoded.into_iter().collect())
}

impl Master {
    pub(super) async fn share(
        self: &Arc<Self>,
        origin: MinionId,
        jid: Option<JobId>,
        sharing: Sharing,
        id: Option<Digest>,
    ) -> Result<Map, Refusal> {
        let once = id.map(|id| Write::Once { minion: origin.clone(), id });
        let write = match sharing {
            Sharing::Lookup { target, kind, names } => {
                let (_slot, master) = (self.mine_slots.acquire().await, self.clone());
                return blocking(move || master.look_up(kind, &target, &names)).await;
            }
            Sharing::Publish { entries, clear } => {
                Write::Publish { minion: origin, entries: encode_entries(entries)?, clear }
            }
            Sharing::Withdraw { name } => {
                check_label("a name in the mine", &name)?;
                Write::Withdraw { minion: origin, name }
            }
            Sharing::Event { mut tag, data, of_state } => {
                check_label("an event's tag", &tag)?;
                if frame::to_bytes(&data).len() > MAX_SENT_EVENT_BYTES {
                    return Err(Refusal::usage(format!(
                        "an event's data is limited to {} KiB",
                        MAX_SENT_EVENT_BYTES >> 10
                    )));
                }
                if of_state {
                    tag = format!("salt/state_result/{}/{origin}/{tag}", jid.as_ref().map_or("local", JobId::as_str));
                }
                Write::Announce { minion: origin, happening: Happening::Sent { tag, data } }
            }
        };
        self.writer.write(once.into_iter().chain([write]).collect()).await.map(|_| Map::new()).map_err(Refusal::from)
    }

    fn look_up(&self, kind: TargetKind, target: &str, names: &[String]) -> Result<Map, Refusal> {
        let target = Target::parse(kind, target, &self.config().nodegroups).map_err(Refusal::usage)?;
        if target.reads_pillar() {
            return Err(Refusal::usage(
                "the mine cannot be searched by pillar, since a match would give the pillar away",
            ));
        }
        if names.len() > MAX_MINE_NAMES {
            return Err(Refusal::usage(format!("the mine can be asked for {MAX_MINE_NAMES} names at once")));
        }
        let (started, mut bytes, mut found) = (Instant::now(), 0, Map::new());
        for name in names {
            let mut values = Map::new();
            for holder in self.store.mine_holders(name)? {
                if started.elapsed() > LOOKUP_PATIENCE {
                    return Err(Refusal::usage("searching the mine took too long; use a simpler target"));
                }
                if !self.keys.has_accepted_key(&holder) || !self.is_matched_by(&target, &holder)? {
                    continue;
                }
                let Some(encoded) = self.store.mine_value(&holder, name)? else { continue };
                bytes += encoded.len();
                if bytes > MAX_MINE_ANSWER_BYTES {
                    return Err(Refusal::usage(format!(
                        "an answer from the mine is limited to {} MiB",
                        MAX_MINE_ANSWER_BYTES >> 20
                    )));
                }
                values.insert(holder.as_str(), frame::from_bytes::<Value>(&encoded).map_err(Refusal::usage)?);
            }
            found.insert(name, values);
        }
        Ok(found)
    }

    fn is_matched_by(&self, target: &Target, minion: &MinionId) -> Result<bool, Refusal> {
        let mut grains = Value::Null;
        if target.reads_grains() {
            let Some(stored) = targeting::grains_in(&self.store, minion)? else { return Ok(false) };
            grains = stored.into();
        }
        target.decide(Candidate { id: minion.as_str(), grains: &grains, pillar: &Value::Null }).map_err(Refusal::usage)
    }
}
