//! The feed's entries as Salt's events: each has a tag, which rules match, and data, which reaction files see.

use std::sync::Arc;

use brine_master_api::Refusal;
use brine_pki::KeyState;
use brine_proto::job::{JobSpec, MinionRecord, ORCHESTRATE, RUNNER_PREFIX, Status};
use brine_proto::text::utc_time;
use brine_proto::{JobId, Map, MinionId, Value, map, tags};
use brine_store::tables::feed::{FeedEntry, FeedEvent, REACTOR};
use serde::{Deserialize, Serialize};

use crate::database::Database;
use crate::dispatch::Dispatch;
use crate::fleet::Keys;
use crate::jobs::Records;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaggedEvent {
    /// Its position in the feed. Several events may share one.
    pub id: u64,
    pub tag: String,
    pub data: Map,
    /// The minion that it came from, or that it is about.
    pub minion: Option<MinionId>,
    /// The texts in the tag and the data that the master vouches for.
    pub trusted: Vec<String>,
    /// Whether a minion chose the other texts, rather than an operator or a program with a token.
    pub is_from_minion: bool,
    /// The reaction files that led to it.
    pub chain: Vec<String>,
}

pub struct Tagger {
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) records: Arc<Records>,
}

impl TaggedEvent {
    /// An event that the master has made up of what it knows.
    pub(crate) fn of_master(tag: String, data: Map, minion: Option<&MinionId>) -> Self {
        let mut trusted = vec![tag.clone()];
        brine_render::each_scalar(&data.clone().into(), &mut |text| {
            trusted.push(String::from_utf8_lossy(text).into_owned())
        });
        Self { id: 0, tag, data, minion: minion.cloned(), trusted, is_from_minion: false, chain: Vec::new() }
    }

    /// The data of a minion's own event lies under `data`, and that of a beacon or of the master at the top.
    pub(crate) fn sent(origin: &MinionId, tag: String, mut data: Map) -> Self {
        let (is_from_minion, mut trusted) = (*origin != MinionId::master(), vec![origin.to_string()]);
        if is_from_minion {
            if !tag.starts_with(tags::BEACON) && !tag.starts_with("brine/") {
                data = map! {"cmd" => "_minion_event", "pretag" => Value::Null, "tag" => &tag, "data" => data};
            }
            data.insert("id", origin.as_str());
        } else {
            trusted.clear();
        }
        Self {
            id: 0,
            tag,
            data,
            minion: is_from_minion.then(|| origin.clone()),
            trusted,
            is_from_minion,
            chain: Vec::new(),
        }
    }

    /// Whether it is about a runner that a reaction has called. Such an event sets off no reaction.
    pub fn is_of_reactors_runner(&self) -> bool {
        self.tag.starts_with("salt/run/") && self.data.get("user").and_then(Value::as_str) == Some(REACTOR)
    }

    pub(crate) fn start(minion: &MinionId) -> Self {
        let (tag, text) = (format!("salt/minion/{minion}/start"), format!("Minion {minion} started"));
        let data = map! {"id" => minion.as_str(), "cmd" => "_minion_event", "pretag" => Value::Null, "tag" => &tag, "data" => text};
        Self::of_master(tag, data, Some(minion))
    }
}

/// The arguments in one list, with the named ones as its last item.
pub(crate) fn listed_arguments(spec: &JobSpec) -> Value {
    let named = Some(spec.arguments.named.clone()).filter(|named| !named.is_empty());
    spec.arguments.positional.iter().cloned().chain(named.map(Value::Map)).collect()
}

/// What a minion gave, or else why it gave nothing.
pub(crate) fn return_of(record: &MinionRecord) -> Value {
    record.returned().unwrap_or_else(|| record.explanation().into())
}

/// An orchestration's states, in the wrapping that Salt's runner gives them.
pub(crate) fn orchestration_return(states: Value, succeeded: bool) -> Value {
    map! {"data" => map! {MinionId::MASTER => states}, "outputter" => "highstate", "retcode" => i64::from(!succeeded)}
        .into()
}

pub(crate) fn function_of(spec: &JobSpec) -> String {
    let lacks_prefix = spec.is_orchestration() && !spec.function.starts_with(RUNNER_PREFIX);
    format!("{}{}", if lacks_prefix { RUNNER_PREFIX } else { "" }, spec.function)
}

/// A job's call may be a minion's claim, or hold the text of an earlier event. So the master vouches only for `known`.
fn of_job(tag: String, spec: &JobSpec, mut known: Map, call: Map, minion: Option<&MinionId>) -> TaggedEvent {
    known.insert("jid", spec.jid.as_str());
    let mut event = TaggedEvent::of_master(tag, known, minion);
    let arguments = if minion.is_some() || spec.is_orchestration() { "fun_args" } else { "arg" };
    event.data.extend(map! {"user" => &spec.user, "fun" => function_of(spec), arguments => listed_arguments(spec)});
    event.data.extend(call);
    event.chain = spec.cause.iter().flat_map(|cause| cause.chain().to_vec()).collect();
    TaggedEvent { is_from_minion: true, ..event }
}

fn of_key(minion: &MinionId, fingerprint: &str, state: Option<KeyState>, is_offer: bool) -> TaggedEvent {
    let (tag, act, result) = match state {
        Some(KeyState::Pending) => ("salt/auth", "pend", true),
        Some(KeyState::Denied) if is_offer => ("salt/auth", "denied", false),
        Some(KeyState::Rejected) if is_offer => ("salt/auth", "reject", false),
        Some(KeyState::Accepted) => ("salt/key", "accept", true),
        Some(KeyState::Rejected | KeyState::Denied) => ("salt/key", "reject", true),
        None => ("salt/key", "delete", true),
    };
    let data = map! {"id" => minion.as_str(), "act" => act, "result" => result, "fingerprint" => fingerprint};
    TaggedEvent::of_master(tag.to_owned(), data, Some(minion))
}

fn of_presence(minion: &MinionId, is_connected: bool) -> TaggedEvent {
    let listed = |is_listed: bool| Value::List(Vec::from_iter(is_listed.then(|| minion.as_str().into())));
    let data = map! {"new" => listed(is_connected), "lost" => listed(!is_connected)};
    TaggedEvent::of_master("salt/presence/change".to_owned(), data, Some(minion))
}

impl Tagger {
    /// The entry's events whose tags are wanted. The others cost no read of the store.
    pub async fn events_of(
        &self,
        entry: FeedEntry,
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Vec<TaggedEvent>, Refusal> {
        let FeedEntry { position, at_us, jid, minion, event } = entry;
        let mut events = match (event, &jid, &minion) {
            (FeedEvent::JobSubmitted, Some(jid), _) => Vec::from_iter(self.of_submission(jid, is_wanted).await?),
            (FeedEvent::MinionEnded { status }, Some(jid), Some(minion)) if status.has_returned() => {
                Vec::from_iter(self.of_return(jid, minion, is_wanted).await?)
            }
            (FeedEvent::MinionStarted, _, Some(minion)) => vec![TaggedEvent::start(minion)],
            (FeedEvent::MinionConnected, _, Some(minion)) => {
                let data = map! {"id" => minion.as_str(), "act" => "accept", "result" => true};
                vec![TaggedEvent::of_master("salt/auth".to_owned(), data, Some(minion)), of_presence(minion, true)]
            }
            (FeedEvent::MinionDisconnected, _, Some(minion)) => vec![of_presence(minion, false)],
            (FeedEvent::KeyChanged { fingerprint, state, user }, _, Some(minion)) => {
                // A minion that replaces its key has not left, and has not joined.
                let is_rotation = user.as_ref().is_some_and(|user| *user == format!("minion:{minion}"));
                Vec::from_iter((!is_rotation).then(|| of_key(minion, &fingerprint, state, user.is_none())))
            }
            (FeedEvent::Sent { tag, .. }, ..) if tag == tags::PRESENT && is_wanted(&tag) => {
                let connected = self.keys.accepted().into_iter().filter(|minion| self.dispatch.is_connected(minion));
                let present: Value = connected.map(|minion| minion.to_string()).collect();
                vec![TaggedEvent::of_master(tag, map! {"present" => present}, None)]
            }
            (FeedEvent::Sent { tag, data, chain }, _, Some(origin)) => {
                let event = TaggedEvent::sent(origin, tag, data);
                // What a reaction sends in the master's name may quote a minion.
                vec![TaggedEvent { is_from_minion: event.is_from_minion || !chain.is_empty(), chain, ..event }]
            }
            (FeedEvent::ReactionProblem(problem), ..) => {
                let tag = format!("brine/reactor/{}", if problem.is_stopped { "stopped" } else { "failed" });
                let event = TaggedEvent::sent(&MinionId::master(), tag, problem.data());
                // Its reason may quote a minion, and a reaction to it may fail in turn.
                vec![TaggedEvent { is_from_minion: true, chain: problem.chain, ..event }]
            }
            _ => Vec::new(),
        };
        events.retain(|event| is_wanted(&event.tag));
        for event in &mut events {
            event.id = position;
            event.data.insert("_stamp", utc_time(at_us));
        }
        Ok(events)
    }

    /// Whether the event is about a minion that Salt still manages, whose events Salt's reactor handles.
    pub async fn is_of_standby(&self, event: &TaggedEvent) -> Result<bool, Refusal> {
        let Some(minion) = event.minion.clone() else { return Ok(false) };
        Ok(self.database.read(move |store| store.is_standby(&minion)).await?)
    }

    async fn spec(&self, jid: &JobId) -> Result<Option<JobSpec>, Refusal> {
        let jid = jid.clone();
        Ok(self.database.read(move |store| store.job(&jid)).await?)
    }

    async fn of_submission(
        &self,
        jid: &JobId,
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Option<TaggedEvent>, Refusal> {
        let [of_minions, of_master] = ["job", "run"].map(|kind| format!("salt/{kind}/{jid}/new"));
        let spec = if is_wanted(&of_minions) || is_wanted(&of_master) { self.spec(jid).await? } else { None };
        let (Some(spec), asked) = (spec, jid.clone()) else { return Ok(None) };
        let minions: Value =
            self.database.read(move |store| store.targets(&asked)).await?.iter().map(MinionId::as_str).collect();
        let known = map! {"tgt_type" => spec.target_kind.to_string(), "minions" => minions};
        Ok(Some(of_job(
            if spec.is_orchestration() { of_master } else { of_minions },
            &spec,
            known,
            map! {"tgt" => &spec.target},
            None,
        )))
    }

    async fn of_return(
        &self,
        jid: &JobId,
        minion: &MinionId,
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Option<TaggedEvent>, Refusal> {
        let tag = if *minion == MinionId::master() {
            format!("salt/run/{jid}/ret")
        } else {
            format!("salt/job/{jid}/ret/{minion}")
        };
        let Some(spec) = (if is_wanted(&tag) { self.spec(jid).await? } else { None }) else { return Ok(None) };
        let Some((_, record)) = self.records.read(jid, vec![minion.clone()]).await?.pop() else { return Ok(None) };
        let succeeded = record.status == Status::Succeeded;
        let data = map! {"id" => minion.as_str(), "cmd" => "_return", "success" => succeeded, "retcode" => record.retcode_for_salt()};
        let mut returned = return_of(&record);
        if function_of(&spec) == format!("{RUNNER_PREFIX}{ORCHESTRATE}") {
            returned = orchestration_return(returned, succeeded);
        }
        Ok(Some(of_job(tag, &spec, data, map! {"return" => returned}, Some(minion))))
    }
}
