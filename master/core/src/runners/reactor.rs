//! The runners that show events as reaction files see them, and what the reactor does with them.

use std::time::Duration;

use brine_api::Call;
use brine_master_api::{Caller, ErrorKind, JobFilter, Refusal, Returned, Submission};
use brine_proto::text::utc_time;
use brine_proto::{Arguments, Map, MinionId, Value, glob, map, tags};
use brine_store::tables::feed::{FeedEvent, REACTOR};
use tokio::time::{Instant, timeout_at};

use super::{Runners, Unredacted, mapping, number, text};
use crate::events::TaggedEvent;
use crate::reactions::{Action, Step, has_rule};

/// `state.event` answers after this long, even without an event, so that its caller can tell that the master is there.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const ENTRIES_PER_READ: usize = 64;

fn position(call: &Call, name: &str) -> Result<Option<u64>, Refusal> {
    let wrong = || Refusal::invalid(call.wrong_type(name, "an event's id"));
    call.get(name).map(|id| id.as_int().and_then(|id| id.try_into().ok()).ok_or_else(wrong)).transpose()
}

fn describe_call(function: &str, Arguments { positional, named }: &Arguments) -> Map {
    map! {"function" => function, "args" => positional.clone(), "kwargs" => named.clone()}
}

impl Runners {
    pub(super) async fn next_events(&self, call: &Call) -> Result<Value, Refusal> {
        let pattern = call.get("tagmatch").map_or("*".to_owned(), Value::to_string);
        let after = match position(call, "after")? {
            Some(after) => after,
            None => self.feed.end().await?,
        };
        let wait = call.parsed::<Option<Duration>>("timeout").map_err(Refusal::invalid)?;
        let deadline = Instant::now() + wait.map_or(LONGEST_SILENCE, |wait| wait.min(LONGEST_SILENCE));
        let (mut reader, mut events) = (self.feed.reader_after(after), Vec::new());
        while events.is_empty() && Instant::now() < deadline {
            let entries = reader.read(ENTRIES_PER_READ).await?.entries;
            if entries.is_empty() {
                let _ = timeout_at(deadline, reader.wait()).await;
            }
            for entry in entries {
                reader.advance_to(entry.position);
                events.extend(self.tagger.events_of(entry, &|tag| glob::matches(&pattern, tag)).await?);
            }
        }
        let events = events
            .into_iter()
            .map(|event| map! {"id" => event.id.cast_signed(), "tag" => event.tag, "data" => event.data});
        Ok(map! {"events" => events.collect::<Value>(), "position" => reader.position().cast_signed()}.into())
    }

    pub(super) async fn describe_reactor(&self, caller: &Caller, call: &Call) -> Result<Value, Refusal> {
        if call.function == "reactor.list" {
            return Ok(self.config.get().reactor.iter().map(|rule| map! {&rule.tag => rule.files.clone()}).collect());
        }
        let limit = number(call, "limit", 20)?;
        let filter = JobFilter { user: Some(REACTOR.to_owned()), limit, ..JobFilter::default() };
        let jobs = self.submitter.jobs.list(caller, filter).await?.into_iter().map(|job| {
            let counts: Map = job.counts.iter().map(|(status, count)| (status.name(), *count as i64)).collect();
            let mut entry =
                map! {"jid" => job.spec.jid.as_str(), "function" => job.spec.function, "target" => job.spec.target};
            entry.extend(map! {"cause" => job.spec.cause.map(|cause| cause.to_string()), "minions" => counts});
            (job.spec.created_us, entry)
        });
        let problems =
            self.database.read(move |store| store.reaction_problems(limit)).await?.into_iter().filter_map(|entry| {
                let FeedEvent::ReactionProblem(problem) = entry.event else { return None };
                Some((entry.at_us, problem.data()))
            });
        let timed =
            |(at_us, entry): (i64, Map)| map! {"time" => utc_time(at_us)}.into_iter().chain(entry).collect::<Map>();
        let (read, end) = self.database.read(|store| Ok((store.cursor(REACTOR)?, store.feed_end()?))).await?;
        let unread = read.map_or(0, |read| end.saturating_sub(read)).cast_signed();
        Ok(map! {"jobs" => jobs.map(timed).collect::<Value>(), "problems" => problems.map(timed).collect::<Value>(), "unread_events" => unread}.into())
    }

    /// A stored event, or the one that the call describes.
    async fn events_to_show(&self, call: &Call) -> Result<Vec<TaggedEvent>, Refusal> {
        if let Some(id) = position(call, "event")? {
            let entry = self
                .feed
                .reader_after(id.saturating_sub(1))
                .read(1)
                .await?
                .entries
                .pop()
                .filter(|entry| entry.position == id);
            let entry = entry.ok_or_else(|| ErrorKind::Missing.refuse(format!("the event {id} is not kept")))?;
            return self.tagger.events_of(entry, &|_| true).await;
        }
        if call.get("tag").is_none() {
            return Err(Refusal::invalid("`reactor.show` needs a tag, or `event=ID`"));
        }
        let (tag, mut data) = (text(call, "tag")?, mapping(call, "data")?);
        let in_tag = match tag.split('/').collect::<Vec<_>>()[..] {
            ["salt", "minion" | "beacon", id, ..] | ["salt", "job", _, "ret", id] | ["brine", "drift", id] => {
                Some(id.to_owned())
            }
            _ => None,
        };
        let minion = call.get("minion").map(Value::to_string).or(in_tag).map(|id| id.parse::<MinionId>()).transpose();
        Ok(vec![match minion.map_err(Refusal::invalid)? {
            Some(minion) if tag == format!("salt/minion/{minion}/start") => TaggedEvent::start(&minion),
            Some(minion) if tags::may_send(&minion, &tag) || tag.starts_with("brine/drift/") => {
                TaggedEvent::sent(&minion, tag, data)
            }
            Some(minion) => {
                data.insert("id", minion.as_str());
                let trusted = vec![minion.to_string(), tag.clone()];
                TaggedEvent { trusted, is_from_minion: true, ..TaggedEvent::of_master(tag, data, Some(&minion)) }
            }
            None => TaggedEvent::sent(&MinionId::master(), tag, data),
        }])
    }

    async fn describe_step(&self, caller: &Caller, Step { id, action, .. }: &Step) -> Result<Map, Refusal> {
        let mut described = map! {"step" => id};
        match action {
            Action::Runner { name, arguments } => described.extend(describe_call(&format!("runner.{name}"), arguments)),
            Action::Job(Submission { target, function, arguments, .. }) => {
                crate::jobs::policy::check_call(function, arguments)?;
                let access = &self.inventory.access;
                let minions: Value =
                    access.search(caller, target, access.keys.accepted()).await?.iter().map(MinionId::as_str).collect();
                described.extend(describe_call(function, arguments));
                described.extend(
                    map! {"target" => target.shown(), "target_type" => target.kind.to_string(), "minions" => minions},
                );
            }
        }
        Ok(described)
    }

    pub(super) async fn show_reactions(&self, caller: &Caller, call: &Call) -> Result<Unredacted, Refusal> {
        let (mut events, config) = (self.events_to_show(call).await?, self.config.get());
        let tags: Value = events.iter().map(|event| &event.tag).collect();
        events.retain(|event| has_rule(&config, &event.tag));
        let (snapshot, mut shown, mut secrets, mut succeeded) =
            (self.trees.local_snapshot().await?, Vec::new(), Vec::new(), true);
        for event in events {
            for reaction in self.planner.reactions(&event, snapshot, &|_| Ok(())).await? {
                let mut steps = reaction.steps.as_ref().map(|_| Vec::new()).map_err(String::clone);
                for step in reaction.steps.iter().flatten() {
                    secrets.extend(step.secrets.clone());
                    match (self.describe_step(caller, step).await, &mut steps) {
                        (Ok(described), Ok(steps)) => steps.push(described),
                        (Err(refusal), Ok(_)) => steps = Err(format!("the step `{}`: {}", step.id, refusal.message)),
                        (_, Err(_)) => {}
                    }
                }
                succeeded &= steps.is_ok();
                let (key, value) =
                    steps.map_or_else(|cause| ("error", cause.into()), |steps| ("steps", Value::from(steps)));
                shown.push(map! {"file" => reaction.file, key => value});
            }
        }
        let value = map! {"tags" => tags, "reactions" => shown}.into();
        Ok(Unredacted { returned: Returned { value, succeeded }, secrets: Some(secrets) })
    }
}
