//! The mine, and the events that minions send.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brine_master_api::Refusal;
use brine_proto::target::{Candidate, Target, TargetKind};
use brine_proto::text::one_line;
use brine_proto::wire::{
    MAX_MINE_ANSWER_BYTES, MAX_MINE_NAMES, MAX_MINE_VALUE_BYTES, MAX_SENT_EVENT_BYTES, MAX_TAG_BYTES, Sharing,
};
use brine_proto::{Digest, JobId, Map, MinionId, Value, frame};
use brine_store::tables::feed::{FeedEvent, FeedWrite};
use brine_store::tables::mine::MineWrite;
use brine_store::tables::minions::MinionWrite;
use brine_store::{Fault, Write};
use brine_transport::blocking;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::keys::Keys;
use super::targeting;
use crate::config::LiveConfig;
use crate::database::Database;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
const LOOKUPS_IN_FLIGHT: usize = 4;

pub struct Mine {
    config: LiveConfig,
    database: Database,
    keys: Arc<Keys>,
    lookup_slots: Semaphore,
}

fn check_label(what: &str, label: &str) -> Result<(), Refusal> {
    if (1..=MAX_TAG_BYTES).contains(&label.len()) && !label.contains(char::is_control) {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "{what} has 1 to {MAX_TAG_BYTES} bytes on one line, unlike `{}`",
        one_line(label, 60)
    )))
}

fn encode_entries(entries: Map) -> Result<Vec<(String, Vec<u8>)>, Refusal> {
    let mut encoded = BTreeMap::new();
    for (name, value) in entries {
        let (name, value) = (name.to_string(), frame::to_bytes(&value));
        check_label("a name in the mine", &name)?;
        if value.len() > MAX_MINE_VALUE_BYTES {
            let limit = MAX_MINE_VALUE_BYTES >> 10;
            return Err(Refusal::invalid(format!("`{name}` is larger than the {limit} KiB that the mine takes")));
        }
        encoded.insert(name, value);
        // One name more than the limit is enough for the store to refuse them all.
        if encoded.len() > MAX_MINE_NAMES {
            break;
        }
    }
    Ok(encoded.into_iter().collect())
}

impl Mine {
    pub(crate) fn new(config: LiveConfig, database: Database, keys: Arc<Keys>) -> Self {
        Self { config, database, keys, lookup_slots: Semaphore::new(LOOKUPS_IN_FLIGHT) }
    }

    /// `origin` is the proven id, so a minion speaks only for itself. A request that repeats an `id` has no effect.
    pub async fn share(
        self: &Arc<Self>,
        origin: MinionId,
        jid: Option<JobId>,
        sharing: Sharing,
        id: Option<Digest>,
    ) -> Result<Map, Refusal> {
        let once = id.map(|id| MinionWrite::Once { minion: origin.clone(), id }.into());
        let write: Write = match sharing {
            Sharing::Lookup { target, kind, names } => {
                let (_slot, mine) = (self.lookup_slots.acquire().await, self.clone());
                return blocking(move || mine.look_up(kind, &target, &names)).await;
            }
            Sharing::Publish { entries, clear } => {
                MineWrite::Publish { minion: origin, entries: encode_entries(entries)?, clear }.into()
            }
            Sharing::Withdraw { name } => {
                check_label("a name in the mine", &name)?;
                MineWrite::Withdraw { minion: origin, name }.into()
            }
            Sharing::Event { mut tag, data, of_state } => {
                check_label("an event's tag", &tag)?;
                if frame::to_bytes(&data).len() > MAX_SENT_EVENT_BYTES {
                    let limit = MAX_SENT_EVENT_BYTES >> 10;
                    return Err(Refusal::invalid(format!("an event's data is limited to {limit} KiB")));
                }
                if of_state {
                    tag = format!("salt/state_result/{}/{origin}/{tag}", jid.as_ref().map_or("local", JobId::as_str));
                }
                FeedWrite::Append { minion: origin, event: FeedEvent::Sent { tag, data } }.into()
            }
        };
        match self.database.write_all(once.into_iter().chain([write]).collect()).await {
            Ok(_) => Ok(Map::new()),
            // The only condition of these writes is the limit on names.
            Err(error) if error.fault == Fault::Conflict => Err(Refusal::from(error).hint("`mine.delete` removes one")),
            Err(error) => Err(error.into()),
        }
    }

    fn look_up(&self, kind: TargetKind, target: &str, names: &[String]) -> Result<Map, Refusal> {
        let target = Target::parse(kind, target, &self.config.get().nodegroups).map_err(Refusal::invalid)?;
        if target.reads_pillar() {
            return Err(Refusal::invalid(
                "the mine cannot be searched by pillar, since a match would give the pillar away",
            ));
        }
        if names.len() > MAX_MINE_NAMES {
            return Err(Refusal::invalid(format!("the mine can be asked for {MAX_MINE_NAMES} names at once")));
        }
        let (store, started, mut bytes, mut found) = (self.database.store(), Instant::now(), 0, Map::new());
        for name in names {
            let mut values = Map::new();
            for holder in store.mine_holders(name)? {
                if started.elapsed() > LOOKUP_TIMEOUT {
                    return Err(Refusal::invalid("searching the mine took too long; use a simpler target"));
                }
                if !self.keys.has_accepted_key(&holder) || !self.is_matched_by(&target, &holder)? {
                    continue;
                }
                let Some(encoded) = store.mine_value(&holder, name)? else { continue };
                bytes += encoded.len();
                if bytes > MAX_MINE_ANSWER_BYTES {
                    let limit = MAX_MINE_ANSWER_BYTES >> 20;
                    return Err(Refusal::invalid(format!("an answer from the mine is limited to {limit} MiB")));
                }
                values.insert(holder.as_str(), frame::from_bytes::<Value>(&encoded).map_err(Refusal::invalid)?);
            }
            found.insert(name, values);
        }
        Ok(found)
    }

    fn is_matched_by(&self, target: &Target, minion: &MinionId) -> Result<bool, Refusal> {
        let mut grains = Value::Null;
        if target.reads_grains() {
            let Some(stored) = targeting::grains_of(self.database.store(), minion)? else { return Ok(false) };
            grains = stored.into();
        }
        target
            .decide(Candidate { id: minion.as_str(), grains: &grains, pillar: &Value::Null })
            .map_err(Refusal::invalid)
    }
}
