//! The mine: values that minions share with each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brine_master_api::{Refusal, TargetExpression};
use brine_proto::target::{Candidate, Target};
use brine_proto::wire::{MAX_MINE_ANSWER_BYTES, MAX_MINE_NAMES, MAX_MINE_VALUE_BYTES, Readers};
use brine_proto::{Map, MinionId, Value, frame};
use brine_store::Fault;
use brine_store::tables::mine::{MineEntry, MineWrite};
use brine_transport::blocking;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::announcements::{Origin, check_label};
use super::keys::Keys;
use super::targeting;
use crate::config::LiveConfig;
use crate::database::Database;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
const LOOKUPS_IN_FLIGHT: usize = 4;
const MAX_READERS_BYTES: usize = 16 << 10;

pub struct Mine {
    config: LiveConfig,
    database: Database,
    keys: Arc<Keys>,
    lookup_slots: Semaphore,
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

    /// Parses a target that the mine can decide.
    fn parse(&self, kind: brine_proto::target::TargetKind, text: &str) -> Result<Target, Refusal> {
        let target = Target::parse(kind, text, &self.config.get().nodegroups).map_err(Refusal::invalid)?;
        if target.reads_pillar() {
            return Err(Refusal::invalid(
                "the mine cannot be searched by pillar, since a match would give the pillar away",
            ));
        }
        Ok(target)
    }

    pub(crate) async fn publish(
        &self,
        origin: &Origin,
        values: Map,
        readers: &[(String, Readers)],
        clear: bool,
    ) -> Result<(), Refusal> {
        let mut entries = Vec::new();
        for (name, value) in encode_entries(values)? {
            let readers =
                readers.iter().find(|(restricted, _)| *restricted == name).map(|(_, readers)| readers.clone());
            if let Some(Readers { kind, target }) = &readers {
                if target.len() > MAX_READERS_BYTES {
                    return Err(Refusal::invalid(format!("`allow_tgt` is limited to {MAX_READERS_BYTES} bytes")));
                }
                self.parse(*kind, target)
                    .map_err(|it| Refusal::invalid(format!("`allow_tgt` of `{name}`: {}", it.message)))?;
            }
            entries.push(MineEntry { name, value, readers });
        }
        let write = MineWrite::Publish { minion: origin.minion.clone(), entries, clear };
        match self.database.write_all(origin.once([write.into()])).await {
            // The only condition is the limit on names.
            Err(error) if error.fault == Fault::Conflict => Err(Refusal::from(error).hint("`mine.delete` removes one")),
            stored => Ok(stored.map(drop)?),
        }
    }

    pub(crate) async fn withdraw(&self, origin: &Origin, name: String) -> Result<(), Refusal> {
        check_label("a name in the mine", &name)?;
        let write = MineWrite::Withdraw { minion: origin.minion.clone(), name };
        Ok(self.database.write_all(origin.once([write.into()])).await.map(drop)?)
    }

    pub(crate) async fn all_of(&self, minion: MinionId) -> Result<Map, Refusal> {
        let read = move |store: &brine_store::Store| {
            store.mine_names(&minion)?.iter().filter_map(|name| store.mine_entry(&minion, name).transpose()).collect()
        };
        let entries: Vec<MineEntry> = self.database.read(read).await?;
        entries
            .into_iter()
            .map(|entry| Ok((entry.name, frame::from_bytes::<Value>(&entry.value).map_err(Refusal::invalid)?)))
            .collect()
    }

    /// For each name, its value on each matching minion that lets `reader` have it. The master may have all.
    pub(crate) async fn look_up(
        self: &Arc<Self>,
        reader: MinionId,
        target: TargetExpression,
        names: Vec<String>,
    ) -> Result<Map, Refusal> {
        let (_slot, mine) = (self.lookup_slots.acquire().await, self.clone());
        blocking(move || mine.search(&reader, &mine.parse(target.kind, &target.text)?, &names)).await
    }

    /// A minion chooses its grains, so it must match by its approved ones too.
    fn may_read(&self, reader: &MinionId, readers: Option<&Readers>) -> bool {
        let Some(Readers { kind, target }) = readers.filter(|_| *reader != MinionId::master()) else { return true };
        let matches = |target: Target| {
            [false, true].iter().all(|approved| self.is_matched_by(&target, reader, *approved).is_ok_and(|it| it))
        };
        self.parse(*kind, target).is_ok_and(matches)
    }

    fn search(&self, reader: &MinionId, target: &Target, names: &[String]) -> Result<Map, Refusal> {
        if names.len() > MAX_MINE_NAMES {
            return Err(Refusal::invalid(format!("the mine can be asked for {MAX_MINE_NAMES} names at once")));
        }
        let (store, started, mut bytes, mut found) = (self.database.store(), Instant::now(), 0, Map::new());
        let ssh_hosts = store.ssh_hosts()?;
        let is_known =
            |holder: &MinionId| self.keys.has_accepted_key(holder) || ssh_hosts.binary_search(holder).is_ok();
        for name in names {
            let mut values = Map::new();
            for holder in store.mine_holders(name)? {
                if started.elapsed() > LOOKUP_TIMEOUT {
                    return Err(Refusal::invalid("searching the mine took too long; use a simpler target"));
                }
                if !is_known(&holder) || !self.is_matched_by(target, &holder, false)? {
                    continue;
                }
                let entry =
                    store.mine_entry(&holder, name)?.filter(|entry| self.may_read(reader, entry.readers.as_ref()));
                let Some(MineEntry { value: encoded, .. }) = entry else { continue };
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

    fn is_matched_by(&self, target: &Target, minion: &MinionId, approved: bool) -> Result<bool, Refusal> {
        let mut grains = Value::Null;
        if target.reads_grains() {
            let Some((stored, _)) = targeting::facts_of(self.database.store(), minion, approved)? else {
                return Ok(false);
            };
            grains = stored.into();
        }
        target
            .decide(Candidate { id: minion.as_str(), grains: &grains, pillar: &Value::Null })
            .map_err(Refusal::invalid)
    }
}
