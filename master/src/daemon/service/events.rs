//! The store's feed, as events. A subscriber is only a position in it, so a slow one costs no memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use brine_console::utc_time;
use brine_pki::KeyState;
use brine_proto::job::{Exit, JobSpec, Status};
use brine_proto::{JobId, Map, MinionId, map};
use tokio::sync::watch;

use super::Caller;
use super::access::Reach;
use crate::control::{Ground, JobRef, Refusal};
use crate::daemon::Master;
use crate::data::ids_data;
use crate::store::{self, FeedEntry, Happening, Store};

const ENTRIES_PER_READ: usize = 512;
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
/// A busy store commits far more often than a subscriber needs to look.
const GATHERING_TIME: Duration = Duration::from_millis(20);

pub(crate) struct Subscription {
    master: Arc<Master>,
    caller: Caller,
    only_job: Option<JobId>,
    commits: watch::Receiver<()>,
    pub(crate) position: u64,
    /// The closest that it has been to the end. One that resumes starts far behind, and may catch up.
    least_backlog: u64,
    max_backlog: u64,
}

/// Entries, with the jobs that they tell of.
struct Batch {
    entries: Vec<FeedEntry>,
    specs: HashMap<JobId, JobSpec>,
    /// Only for the jobs that begin or end here.
    targets: HashMap<JobId, Vec<MinionId>>,
    /// Only for the jobs that end here, and only for a caller with a scope.
    statuses: HashMap<JobId, Vec<(MinionId, Status)>>,
    end: u64,
}

impl Master {
    /// From now, or from after an event's id.
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        caller: &Caller,
        after: Option<u64>,
        job: Option<JobRef>,
        max_backlog: u64,
    ) -> Result<Subscription, Refusal> {
        let only_job = match job {
            Some(job) => Some(self.find_job(caller, job).await?.0.jid),
            None => None,
        };
        let end = self.read(Store::feed_end).await?;
        let position = after.unwrap_or(end);
        let least_backlog = end.checked_sub(position).ok_or_else(|| {
            Refusal::usage(format!(
                "there has been no event {position}; the latest is {end}\nhint: start without an id"
            ))
        })?;
        let (master, caller, commits) = (self.clone(), caller.clone(), self.writer.commits());
        Ok(Subscription { master, caller, only_job, commits, position, least_backlog, max_backlog })
    }
}

impl Subscription {
    /// The next events, in order. It returns none rather than wait long, so that its user can look about.
    pub(crate) async fn next(&mut self) -> Result<Vec<Map>, Refusal> {
        self.commits.mark_unchanged();
        let after = self.position;
        let has_scope = self.caller.scope.grants.is_some();
        let mut batch = match self.master.read(move |store| Batch::read(store, after, has_scope)).await {
            Err(error) if error.is_outage() => {
                tokio::time::sleep(LONGEST_SILENCE).await;
                return Ok(Vec::new());
            }
            batch => batch?,
        };
        let backlog = batch.end.saturating_sub(after);
        if backlog == 0 {
            self.least_backlog = 0;
            let _ = tokio::time::timeout(LONGEST_SILENCE, self.commits.changed()).await;
            tokio::time::sleep(GATHERING_TIME).await;
            return Ok(Vec::new());
        }
        self.least_backlog = self.least_backlog.min(backlog);
        if backlog - self.least_backlog > self.max_backlog {
            return Err(Ground::Behind.refuse(format!(
                "this subscriber fell {backlog} events behind\nhint: read faster, and resume after the id {after}"
            )));
        }

        batch.specs.values_mut().for_each(|spec| self.master.cut_to_scope(&self.caller, spec));
        let named = batch.entries.iter().filter_map(|entry| entry.minion.as_ref());
        let named: BTreeSet<_> = named.chain(batch.targets.values().flatten()).cloned().collect();
        let reach = self.master.reach(&self.caller, &Vec::from_iter(named)).await?;
        let mut events = Vec::new();
        // Where entries have been pruned, a subscriber that relies on getting them all must hear of it.
        let missed = |after: u64, up_to: u64| {
            (up_to > after).then(
                || map! {"id" => up_to.cast_signed(), "event" => "missed", "count" => (up_to - after).cast_signed()},
            )
        };
        for entry in &batch.entries {
            events.extend(missed(self.position, entry.position - 1));
            if self.only_job.is_none() || self.only_job == entry.jid {
                events.extend(batch.describe(entry, &reach));
            }
            self.position = entry.position;
        }
        if batch.entries.is_empty() {
            events.extend(missed(self.position, batch.end));
            self.position = batch.end;
        }
        Ok(events)
    }
}

impl Batch {
    fn read(store: &Store, after: u64, has_scope: bool) -> store::Result<Self> {
        let end = store.feed_end()?;
        let entries = if end > after { store.feed(after, ENTRIES_PER_READ)? } else { Vec::new() };
        let (mut specs, mut targets, mut statuses) = (HashMap::new(), HashMap::new(), HashMap::new());
        for entry in &entries {
            let Some(jid) = &entry.jid else { continue };
            if !specs.contains_key(jid) {
                specs.extend(store.job(jid)?.map(|spec| (jid.clone(), spec)));
            }
            if entry.minion.is_none() && !targets.contains_key(jid) {
                targets.insert(jid.clone(), store.targets(jid)?);
            }
            if has_scope && matches!(entry.happening, Happening::JobEnded { .. }) {
                statuses.insert(jid.clone(), store.turns(jid)?.into_iter().map(|it| (it.minion, it.status)).collect());
            }
        }
        Ok(Self { entries, specs, targets, statuses, end })
    }

    /// `None` if it is outside the caller's reach.
    fn describe(&self, entry: &FeedEntry, reach: &Reach<'_>) -> Option<Map> {
        let spec = entry.jid.as_ref().and_then(|jid| self.specs.get(jid));
        let is_covered = |minion: &MinionId| match (&entry.jid, spec) {
            (_, Some(spec)) => reach.covers(&spec.function, minion),
            (Some(_), None) => reach.0.is_none(),
            (None, None) => reach.sees(minion),
        };
        let targets = match (&entry.minion, &entry.jid) {
            (Some(minion), _) => std::slice::from_ref(minion),
            (None, jid) => jid.as_ref().and_then(|jid| self.targets.get(jid)).map_or(&[][..], Vec::as_slice),
        };
        let covered: Vec<MinionId> = targets.iter().filter(|minion| is_covered(minion)).cloned().collect();
        if covered.is_empty() && reach.0.is_some() {
            return None;
        }
        let (kind, details) = match &entry.happening {
            Happening::JobSubmitted => {
                let (target, user) = (spec.map(|spec| &spec.target), spec.map(|spec| &spec.user));
                ("job_submitted", map! {"target" => target, "user" => user, "minions" => ids_data(&covered)})
            }
            Happening::JobEnded { exit } => {
                let in_scope = entry.jid.as_ref().and_then(|jid| self.statuses.get(jid)).map(|statuses| {
                    Exit::of(statuses.iter().filter(|(minion, _)| is_covered(minion)).map(|(_, status)| *status))
                });
                ("job_ended", map! {"outcome" => brine_console::outcome(in_scope.unwrap_or(*exit))})
            }
            Happening::MinionEnded { status } => ("minion_ended", map! {"status" => status.name()}),
            Happening::MinionLost => ("minion_lost", Map::new()),
            Happening::MinionConnected => ("minion_connected", Map::new()),
            Happening::MinionDisconnected => ("minion_disconnected", Map::new()),
            // A state's event holds its result, which a grant for some other function must not show.
            Happening::Sent { .. } if !covered.iter().all(|minion| reach.covers("event.send", minion)) => return None,
            Happening::Sent { tag, data } => ("minion_event", map! {"tag" => tag, "data" => data.clone()}),
            Happening::KeyChanged { .. } if reach.0.is_some() => return None,
            Happening::KeyChanged { fingerprint, state, user } => {
                let state = state.map_or("deleted", KeyState::name);
                ("key_changed", map! {"state" => state, "fingerprint" => fingerprint, "user" => user.as_ref()})
            }
        };
        let mut event = map! {"id" => entry.position.cast_signed(), "event" => kind, "time" => utc_time(entry.at_us)};
        event.extend(entry.jid.as_ref().map(|jid| ("jid", jid.as_str())));
        event.extend(spec.map(|spec| ("function", &spec.function)));
        event.extend(entry.minion.as_ref().map(|minion| ("minion", minion.as_str())));
        event.extend(details);
        Some(event)
    }
}
