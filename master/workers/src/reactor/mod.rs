//! Reads the feed, and starts what the reaction files of each event ask for.
//!
//! The jobs, the changes of keys and the reactor's new position are one commit, whose condition is the old position. So
//! each event reacts exactly once, whichever master dies when.

mod limits;

use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_core::cluster::{Next, Worker, run_worker};
use brine_core::config::LiveConfig;
use brine_core::database::Database;
use brine_core::events::{Feed, FeedReader, TaggedEvent, Tagger};
use brine_core::fleet::{Announcements, KeyChanges, Origin};
use brine_core::jobs::{JobGroup, SubmitOptions};
use brine_core::reactions::{Action, Planner, Reaction, Step, has_rule};
use brine_core::trees::{Taken, Trees};
use brine_core::{Core, Service};
use brine_master_api::{Caller, ReactionProblem, Refusal};
use brine_proto::job::Cause;
use brine_proto::text::one_line;
use brine_proto::{Map, tags};
use brine_store::Write;
use brine_store::tables::cluster::{ClusterWrite, Lease};
use brine_store::tables::feed::{FeedWrite, REACTOR};
use tokio::time::{Instant, sleep, sleep_until};

use self::limits::Limits;

const ENTRIES_PER_READ: usize = 256;
/// A commit is made once its jobs have this many minions, or its first event has waited this long.
const LARGEST_COMMIT: usize = 2000;
const LONGEST_COMMIT: Duration = Duration::from_millis(100);
/// Events that no rule matches may be read again, so the position after them is stored only this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const PRESENCE_INTERVAL: Duration = Duration::from_secs(60);
/// In a shared store, the position is kept for this long after the last master with rules has gone.
const CURSOR_LIFE: Duration = Duration::from_secs(600);
const MAX_REASON_BYTES: usize = 2000;

struct Reactor {
    config: LiveConfig,
    database: Database,
    feed: Arc<Feed>,
    trees: Arc<Trees>,
    tagger: Arc<Tagger>,
    planner: Arc<Planner>,
    announcements: Arc<Announcements>,
    service: Arc<Service>,
    limits: Limits,
    /// `None` until the stored position is read, and after a failure.
    place: Option<Place>,
    next_presence: Instant,
}

struct Place {
    reader: FeedReader,
    stored: u64,
    stored_at: Instant,
}

/// What is to be stored in one commit.
#[derive(Default)]
struct Commit {
    trees: Option<Taken>,
    jobs: Arc<JobGroup>,
    minions: usize,
    keys: Vec<KeyChanges>,
    problems: Vec<ReactionProblem>,
}

/// Marks the place in the feed from which a first rule applies. Once this has returned, no event is missed.
pub async fn prepare(core: &Core) -> Result<(), Refusal> {
    if !core.config.get().reactor.is_empty() {
        core.feed.register(REACTOR).await?;
    }
    Ok(())
}

/// Runs the reactor whenever the configuration has rules.
pub(crate) fn start(core: &Core) {
    let Core { config, database, feed, trees, tagger, planner, announcements, service, cluster, .. } = core;
    let (config, database, feed, cluster, mut reloads) =
        (config.clone(), database.clone(), feed.clone(), cluster.clone(), config.reloads());
    let parts = (trees.clone(), tagger.clone(), planner.clone(), announcements.clone(), service.clone());
    tokio::spawn(async move {
        loop {
            if reloads.borrow_and_update().reactor.is_empty() {
                let life = if database.is_shared() { CURSOR_LIFE } else { Duration::ZERO };
                let _ = feed.give_up(REACTOR, life).await;
                let _ = tokio::time::timeout(CURSOR_LIFE / 10, reloads.changed()).await;
                continue;
            }
            let _ = feed.register(REACTOR).await;
            let (trees, tagger, planner, announcements, service) = parts.clone();
            let (config, database, feed) = (config.clone(), database.clone(), feed.clone());
            let (limits, place, next_presence) = (Limits::new(), None, Instant::now() + PRESENCE_INTERVAL);
            let reactor = Reactor {
                config,
                database,
                feed,
                trees,
                tagger,
                planner,
                announcements,
                service,
                limits,
                place,
                next_presence,
            };
            run_worker(cluster.clone(), reactor).await;
        }
    });
}

impl Worker for Reactor {
    fn lease(&self) -> Lease {
        Lease::reactor()
    }

    fn describe(&self) -> String {
        "react to events".to_owned()
    }

    fn is_wanted(&self) -> bool {
        !self.config.get().reactor.is_empty()
    }

    async fn step(&mut self) -> Result<Next, Refusal> {
        let config = self.config.get();
        if config.reactor.is_empty() {
            return Ok(self.database.write(ClusterWrite::Resign(self.lease())).await.map(|_| Next::Done)?);
        }
        if Instant::now() >= self.next_presence {
            self.next_presence = Instant::now() + PRESENCE_INTERVAL;
            if config.presence_events.0 {
                // The event may have to wait for the reactor.
                let announcements = self.announcements.clone();
                tokio::spawn(async move {
                    announcements.event(&Origin::master(None), tags::PRESENT.to_owned(), Map::new(), false).await
                });
            }
        }
        let mut place = if let Some(place) = self.place.take() {
            place
        } else {
            let reader = self.feed.resume(REACTOR).await?.reader;
            Place { stored: reader.position(), reader, stored_at: Instant::now() }
        };
        let has_read = Box::pin(self.react_to_next(&config, &mut place)).await?;
        self.place = Some(place);
        Ok(if has_read { Next::Step } else { Next::Idle })
    }

    async fn idle(&mut self) {
        let (Some(place), mut reloads) = (&mut self.place, self.config.reloads()) else { return };
        let is_unstored = place.reader.position() != place.stored;
        reloads.mark_unchanged();
        tokio::select! {
            () = place.reader.wait() => {}
            _ = reloads.changed() => {}
            () = sleep_until(self.next_presence) => {}
            () = sleep(SAVE_INTERVAL), if is_unstored => {}
        }
    }
}

impl Reactor {
    /// Returns whether there were any entries.
    async fn react_to_next(&mut self, config: &MasterConfig, place: &mut Place) -> Result<bool, Refusal> {
        let entries = place.reader.read(ENTRIES_PER_READ).await?.entries;
        let (has_read, began, mut commit) = (!entries.is_empty(), Instant::now(), Commit::default());
        self.limits.begin();
        for entry in entries {
            place.reader.advance_to(entry.position);
            let events = self.tagger.events_of(entry, &|tag| has_rule(config, tag)).await?;
            for event in events.iter().filter(|event| !event.is_of_reactors_runner()) {
                if !self.tagger.is_of_standby(event).await? {
                    self.react(config, event, &mut commit).await?;
                }
            }
            // The next event's steps must see the keys as this one leaves them.
            if !commit.keys.is_empty() || commit.minions >= LARGEST_COMMIT || began.elapsed() >= LONGEST_COMMIT {
                break;
            }
        }
        let (from, to) = (place.stored, place.reader.position());
        let is_due = place.stored_at.elapsed() >= SAVE_INTERVAL || to - from >= ENTRIES_PER_READ as u64;
        if commit.trees.is_some() || (is_due && to != from) {
            self.store(commit, FeedWrite::AdvanceCursor { name: REACTOR.to_owned(), from, to }.into()).await?;
            (place.stored, place.stored_at) = (to, Instant::now());
        }
        Ok(has_read)
    }

    async fn store(&mut self, Commit { jobs, mut keys, problems, .. }: Commit, advance: Write) -> Result<(), Refusal> {
        let mut writes = vec![advance];
        writes.extend(keys.iter_mut().flat_map(KeyChanges::take_writes));
        writes.extend(problems.iter().map(|problem| FeedWrite::ReactionProblem(problem.clone()).into()));
        self.service.submitter.store_group(&jobs, writes).await?;
        self.limits.commit();
        for ReactionProblem { event, tag, file, reason, is_stopped, .. } in problems {
            let outcome = if is_stopped { "was stopped" } else { "failed" };
            tracing::warn!("the reaction of {file} to event {event} ({tag}) {outcome}: {}", one_line(&reason, 500));
        }
        for changes in keys {
            self.service.keys.finish(changes).await?;
        }
        Ok(())
    }

    async fn react(&mut self, config: &MasterConfig, event: &TaggedEvent, commit: &mut Commit) -> Result<(), Refusal> {
        let snapshot = match &commit.trees {
            Some(taken) => taken.snapshot,
            None => commit.trees.insert(self.trees.shared_snapshot().await?).snapshot,
        };
        let reactions = self.planner.reactions(event, snapshot, &|file| self.limits.may_render(event, file)).await?;
        for Reaction { file, steps, has_timed_out } in reactions {
            let is_skipped = self.limits.may_render(event, &file).is_err();
            if has_timed_out {
                self.limits.note_timeout(event, &file);
            }
            let (mut problems, before) = (Vec::new(), commit.minions);
            match steps.map(|steps| (steps.first().map_or(Ok(()), |_| self.limits.admit(config, event, &file)), steps))
            {
                Err(reason) => problems.push((is_skipped, reason)),
                Ok((Err(reason), _)) => problems.push((true, reason)),
                Ok((Ok(()), steps)) => {
                    for step in steps {
                        let id = step.id.clone();
                        match self.prepare_step(event, &file, step, commit).await {
                            Err(refusal) if refusal.is_outage() => return Err(refusal),
                            prepared => problems
                                .extend(prepared.err().map(|it| (false, format!("the step `{id}`: {}", it.message)))),
                        }
                    }
                }
            }
            self.limits.weigh(event, &file, commit.minions - before);
            for (is_stopped, mut reason) in
                problems.into_iter().filter(|(_, reason)| self.limits.is_news(event, &file, reason))
            {
                reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
                let (tag, minion, chain) = (event.tag.clone(), event.minion.clone(), chain_through(event, &file));
                commit.problems.push(ReactionProblem {
                    event: event.id,
                    tag,
                    minion,
                    file: file.clone(),
                    reason,
                    is_stopped,
                    chain,
                });
            }
        }
        Ok(())
    }

    async fn prepare_step(
        &self,
        event: &TaggedEvent,
        file: &str,
        step: Step,
        commit: &mut Commit,
    ) -> Result<(), Refusal> {
        let (Step { id, action, secrets }, caller, submitter) =
            (step, Caller::unlimited(REACTOR), &self.service.submitter);
        let options = SubmitOptions {
            cause: Some(Cause::Event {
                id: event.id,
                tag: event.tag.clone(),
                step: id,
                chain: chain_through(event, file),
            }),
            snapshot: commit.trees.as_ref().map(|taken| taken.snapshot),
            remotes: commit.trees.iter().flat_map(|taken| taken.remotes.clone()).collect(),
            group: Some(commit.jobs.clone()),
            secrets,
            ..SubmitOptions::default()
        };
        let submitted = match action {
            Action::Job(job) => submitter.submit(&caller, job, options).await?,
            Action::Runner { name, arguments } => match self.service.runners.key_changes(&caller, &name, &arguments) {
                Some(changes) => return changes.map(|changes| commit.keys.push(changes)),
                None => submitter.runner(&caller, &name, arguments, options).await?,
            },
        };
        commit.minions += submitted.minions.len();
        Ok(())
    }
}

fn chain_through(event: &TaggedEvent, file: &str) -> Vec<String> {
    event.chain.iter().cloned().chain([file.to_owned()]).collect()
}
