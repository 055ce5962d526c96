//! Turns the feed into the events that one caller may see.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use brine_master_api::{Caller, ErrorKind, Event, EventKind, Hint, JobRef, Refusal};
use brine_proto::job::{Exit, JobSpec, Status};
use brine_proto::{JobId, MinionId};
use brine_store::Store;
use brine_store::tables::feed::{FeedEntry, FeedEvent};

use super::counts::EndedWork;
use super::feed::{Batch, Feed, FeedReader};
use super::tagged::{TaggedEvent, Tagger};
use crate::fleet::{Access, Reach};
use crate::jobs::Jobs;

const ENTRIES_PER_READ: usize = 512;
/// An event with Salt's data holds a whole return.
const RETURNS_PER_READ: usize = 32;
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
/// A busy store commits far more often than a subscriber needs to look, so commits are gathered for this long.
const GATHERING_TIME: Duration = Duration::from_millis(20);

pub struct Events {
    pub(crate) feed: Arc<Feed>,
    pub(crate) access: Arc<Access>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) tagger: Arc<Tagger>,
}

pub struct Subscription {
    reader: FeedReader,
    access: Arc<Access>,
    tagger: Arc<Tagger>,
    caller: Caller,
    only_job: Option<JobId>,
    /// The closest that the subscriber has been to the end. One that resumes starts far behind, and may catch up.
    least_backlog: u64,
    max_backlog: u64,
}

/// What is known of the jobs that some entries are about.
#[derive(Default)]
struct JobFacts {
    specs: HashMap<JobId, JobSpec>,
    /// This is filled only for the jobs that begin or end in the entries.
    targets: HashMap<JobId, Vec<MinionId>>,
    /// This is filled only for the jobs that end in the entries, and only for a caller with grants.
    statuses: HashMap<JobId, Vec<(MinionId, Status)>>,
}

impl Events {
    /// The events start now, or after the event with the id `after`. A subscriber that falls behind by more than
    /// `max_backlog` events is dropped.
    pub async fn subscribe(
        &self,
        caller: &Caller,
        after: Option<u64>,
        job: Option<JobRef>,
        max_backlog: u64,
    ) -> Result<Subscription, Refusal> {
        let only_job = match job {
            Some(job) => Some(self.jobs.find(caller, job).await?.0.jid),
            None => None,
        };
        let end = self.feed.end().await?;
        let position = after.unwrap_or(end);
        let least_backlog = end.checked_sub(position).ok_or_else(|| {
            Refusal::invalid(format!("there has been no event {position}; the latest is {end}"))
                .hint("start without an id")
        })?;
        let (reader, access, caller) = (self.feed.reader_after(position), self.access.clone(), caller.clone());
        Ok(Subscription { reader, access, tagger: self.tagger.clone(), caller, only_job, least_backlog, max_backlog })
    }

    /// Follows the work that ends from now on.
    pub async fn ended_work(&self) -> Result<EndedWork, Refusal> {
        Ok(EndedWork(self.feed.reader_after(self.feed.end().await?)))
    }
}

impl Subscription {
    /// The id of the last event that the subscriber has been given, or that was not for it.
    pub fn position(&self) -> u64 {
        self.reader.position()
    }

    /// Returns the next events in order. It returns none rather than wait long, so that its caller can check whether
    /// the subscriber is still there and still allowed.
    pub async fn next(&mut self) -> Result<Vec<Event>, Refusal> {
        Ok(self.next_entries(ENTRIES_PER_READ).await?.into_iter().map(|(event, _)| event).collect())
    }

    /// Does the same as [`Self::next`], with Salt's tags and data.
    pub async fn next_tagged(&mut self) -> Result<Vec<TaggedEvent>, Refusal> {
        let mut all = Vec::new();
        for (Event { kind, .. }, entry) in self.next_entries(RETURNS_PER_READ).await? {
            let Some(entry) = entry else { continue };
            let mut tagged = self.tagger.events_of(entry, &|_| true).await?;
            if let (EventKind::JobSubmitted { target, minions, .. }, [event]) = (kind, tagged.as_mut_slice()) {
                event.data.insert("tgt", target);
                event.data.insert("minions", minions.iter().map(MinionId::as_str).collect::<brine_proto::Value>());
            }
            all.extend(tagged);
        }
        Ok(all)
    }

    /// Each event that the caller may see, with the entry that it is made of.
    async fn next_entries(&mut self, limit: usize) -> Result<Vec<(Event, Option<FeedEntry>)>, Refusal> {
        let has_grants = self.caller.has_grants();
        let read = self
            .reader
            .read_with(limit, move |store, batch| Ok((JobFacts::read(store, &batch.entries, has_grants)?, batch)));
        let (mut facts, Batch { entries, end }) = match read.await {
            Err(error) if error.is_outage() => {
                tokio::time::sleep(LONGEST_SILENCE).await;
                return Ok(Vec::new());
            }
            read => read?,
        };
        let mut position = self.position();
        let backlog = end.saturating_sub(position);
        self.least_backlog = self.least_backlog.min(backlog);
        if backlog == 0 {
            let _ = tokio::time::timeout(LONGEST_SILENCE, self.reader.wait()).await;
            tokio::time::sleep(GATHERING_TIME).await;
            return Ok(Vec::new());
        }
        if backlog - self.least_backlog > self.max_backlog {
            let refusal = ErrorKind::Behind.refuse(format!("this subscriber fell {backlog} events behind"));
            return Err(refusal.hint(Hint::Text(format!("read faster, and resume after the id {position}"))));
        }

        facts.specs.values_mut().for_each(|spec| self.access.cut_to_scope(&self.caller, spec));
        let named = entries.iter().filter_map(|entry| entry.minion.as_ref());
        let named: BTreeSet<_> = named.chain(facts.targets.values().flatten()).cloned().collect();
        let reach = self.access.reach(&self.caller, &Vec::from_iter(named)).await?;
        // Entries may have been pruned, and a subscriber that relies on getting them all must hear of that.
        let mut events = Vec::from_iter(Event::missed(position, end).filter(|_| entries.is_empty()).zip(Some(None)));
        let last = entries.last().map_or(end, |entry| entry.position);
        for entry in entries {
            events.extend(Event::missed(position, entry.position - 1).zip(Some(None)));
            position = entry.position;
            if self.only_job.is_none() || self.only_job == entry.jid {
                events.extend(facts.event(entry.clone(), &self.caller, &reach).zip(Some(Some(entry))));
            }
        }
        self.reader.advance_to(last);
        Ok(events)
    }
}

impl JobFacts {
    fn read(store: &Store, entries: &[FeedEntry], has_grants: bool) -> brine_store::Result<Self> {
        let mut facts = Self::default();
        for entry in entries {
            let Some(jid) = &entry.jid else { continue };
            if !facts.specs.contains_key(jid) {
                facts.specs.extend(store.job(jid)?.map(|spec| (jid.clone(), spec)));
            }
            if entry.minion.is_none() && !facts.targets.contains_key(jid) {
                facts.targets.insert(jid.clone(), store.targets(jid)?);
            }
            if has_grants && matches!(entry.event, FeedEvent::JobEnded { .. }) {
                facts
                    .statuses
                    .insert(jid.clone(), store.progress(jid)?.into_iter().map(|it| (it.minion, it.status)).collect());
            }
        }
        Ok(facts)
    }

    /// This is `None` if the entry is outside the caller's reach.
    fn event(&self, entry: FeedEntry, caller: &Caller, reach: &Reach<'_>) -> Option<Event> {
        let FeedEntry { position, at_us, jid, minion, event } = entry;
        let spec = jid.as_ref().and_then(|jid| self.specs.get(jid));
        let is_covered = |minion: &MinionId| match (&jid, spec) {
            (_, Some(spec)) if spec.is_orchestration() && spec.user == caller.name => true,
            (_, Some(spec)) => reach.covers(&spec.function, minion),
            (Some(_), None) => !reach.is_limited(),
            (None, None) => reach.sees(minion),
        };
        let targets = match (&minion, &jid) {
            (Some(minion), _) => std::slice::from_ref(minion),
            (None, jid) => jid.as_ref().and_then(|jid| self.targets.get(jid)).map_or(&[][..], Vec::as_slice),
        };
        let covered: Vec<MinionId> = targets.iter().filter(|minion| is_covered(minion)).cloned().collect();
        if covered.is_empty() && reach.is_limited() {
            return None;
        }
        let kind = match event {
            FeedEvent::JobSubmitted => {
                let (target, user) = spec.map(|spec| (spec.target.clone(), spec.user.clone())).unzip();
                EventKind::JobSubmitted { target, user, minions: covered }
            }
            FeedEvent::JobEnded { exit } => {
                let in_scope = jid.as_ref().and_then(|jid| self.statuses.get(jid)).map(|statuses| {
                    Exit::of(statuses.iter().filter(|(minion, _)| is_covered(minion)).map(|(_, status)| *status))
                });
                EventKind::JobEnded { exit: in_scope.unwrap_or(exit) }
            }
            FeedEvent::MinionEnded { status } => EventKind::MinionEnded { status },
            FeedEvent::MinionLost => EventKind::MinionLost,
            FeedEvent::MinionConnected => EventKind::MinionConnected,
            FeedEvent::MinionDisconnected => EventKind::MinionDisconnected,
            FeedEvent::MinionStarted => EventKind::MinionStarted,
            FeedEvent::ReactionProblem(problem) => EventKind::ReactionProblem(problem),
            // A state's event holds the state's result, which a grant for some other function must not show.
            FeedEvent::Sent { .. } if !covered.iter().all(|minion| reach.covers("event.send", minion)) => return None,
            FeedEvent::Sent { tag, data, .. } => EventKind::MinionEvent { tag, data },
            FeedEvent::KeyChanged { .. } if reach.is_limited() => return None,
            FeedEvent::KeyChanged { fingerprint, state, user } => EventKind::KeyChanged { state, fingerprint, user },
        };
        Some(Event {
            id: position,
            at_us: Some(at_us),
            function: spec.map(|spec| spec.function.clone()),
            jid,
            minion,
            kind,
        })
    }
}
