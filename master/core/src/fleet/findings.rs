//! The states that have failed or drifted on the most minions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use brine_master_api::views::{Finding, StateFinding};
use brine_master_api::{HostStatus, MinionInfo, Refusal};
use brine_proto::drift::{MAX_NAME_CHARACTERS, MAX_NAMED_STATES};
use brine_proto::job::MinionRecord;
use brine_proto::text::one_line;
use brine_proto::{JobId, MinionId};
use tokio::sync::Mutex;

use crate::database::Database;

const MINIONS_PER_READ: usize = 64;
const STATES_LISTED: usize = 20;
const MINIONS_NAMED: usize = 50;

/// What each minion's latest highstate has found, with that job's id. Reading it again takes seconds in a large fleet.
type Known = HashMap<MinionId, (JobId, Vec<Arc<Finding>>)>;

pub struct Findings {
    pub(crate) database: Database,
    pub(crate) known: Mutex<Known>,
}

fn finding(has_failed: bool, [id, sls, function]: [&str; 3]) -> Finding {
    let [id, sls, function] = [id, sls, function].map(|text| one_line(text, MAX_NAME_CHARACTERS));
    Finding { status: if has_failed { "failed" } else { "drifted" }, id, sls, function }
}

/// A state that never ran is left out, since another is the cause.
fn found_in(record: &MinionRecord) -> Vec<Finding> {
    let notable = record.states.iter().filter(|state| state.result != Some(true) && !state.was_blocked());
    let found = notable.map(|state| finding(state.has_failed(), [&state.id, &state.sls, &state.full_function()]));
    found.take(MAX_NAMED_STATES).collect()
}

impl Findings {
    /// `minions` come from [`Inventory::minions`](super::Inventory::minions), which has applied the caller's scope.
    pub async fn commonest(&self, minions: &[MinionInfo]) -> Result<Vec<StateFinding>, Refusal> {
        let troubled = || minions.iter().filter(|it| matches!(it.status(), HostStatus::Failed | HostStatus::Drifted));
        let highstates = || troubled().filter_map(|it| Some((&it.id, &it.convergence.as_ref()?.jid)));
        let mut known = self.known.lock().await;
        for minion in minions {
            let is_current = |(jid, _): &(JobId, _)| minion.convergence.as_ref().is_some_and(|it| it.jid == *jid);
            if known.get(&minion.id).is_some_and(|entry| !is_current(entry)) {
                known.remove(&minion.id);
            }
        }
        let mut unread: BTreeMap<&JobId, Vec<MinionId>> = BTreeMap::new();
        for (id, jid) in highstates().filter(|(id, _)| !known.contains_key(*id)) {
            unread.entry(jid).or_default().push(id.clone());
        }
        for (jid, ids) in unread {
            self.read(&mut known, jid, &ids).await?;
        }

        let mut hosts: BTreeMap<Arc<Finding>, Vec<&MinionId>> = BTreeMap::new();
        for minion in troubled() {
            let seen = minion.drift.states.iter().map(|it| Arc::new(finding(false, [&it.id, &it.sls, &it.function])));
            let stored = known.get(&minion.id).into_iter().flat_map(|(_, found)| found.iter().cloned());
            for found in stored.chain(seen).collect::<BTreeSet<_>>() {
                hosts.entry(found).or_default().push(&minion.id);
            }
        }
        let mut ranked: Vec<_> = hosts.into_iter().collect();
        ranked.sort_by_key(|(_, ids)| Reverse(ids.len()));
        let describe = |(found, ids): (Arc<Finding>, Vec<&MinionId>)| StateFinding {
            state: Arc::unwrap_or_clone(found),
            count: ids.len(),
            minions: ids.iter().take(MINIONS_NAMED).map(ToString::to_string).collect(),
        };
        // Failures are listed even beside many drifted states.
        let of = |status| ranked.iter().filter(move |(found, _)| found.status == status).take(STATES_LISTED).cloned();
        Ok(of("failed").chain(of("drifted")).map(describe).collect())
    }

    async fn read(&self, known: &mut Known, jid: &JobId, minions: &[MinionId]) -> Result<(), Refusal> {
        // Most minions have the same findings, which then share their memory.
        let mut shared: HashSet<Arc<Finding>> = HashSet::new();
        for batch in minions.chunks(MINIONS_PER_READ) {
            let (job, ids) = (jid.clone(), batch.to_vec());
            let records = self.database.read(move |store| {
                Ok(store.records(&job, &ids)?.into_iter().map(|(id, it)| (id, found_in(&it.record))).collect())
            });
            let mut found: HashMap<MinionId, Vec<Finding>> = records.await?;
            for id in batch {
                let share = |new: Finding| {
                    let one = shared.get(&new).cloned().unwrap_or_else(|| Arc::new(new));
                    shared.insert(one.clone());
                    one
                };
                let own = found.remove(id).unwrap_or_default().into_iter().map(share).collect();
                known.insert(id.clone(), (jid.clone(), own));
            }
        }
        Ok(())
    }
}
