//! What minions, runners and webhooks tell the master outside any job's result: events, a minion's start, its drift.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::{ErrorKind, Refusal};
use brine_proto::drift::{Drift, DriftedState, MAX_NAME_CHARACTERS, MAX_NAMED_STATES};
use brine_proto::text::one_line;
use brine_proto::wire::{MAX_SENT_EVENT_BYTES, MAX_TAG_BYTES};
use brine_proto::{Digest, JobId, Map, MinionId, Value, frame, map, tags};
use brine_store::tables::drift::DriftWrite;
use brine_store::tables::feed::{FeedEvent, FeedWrite};
use brine_store::tables::minions::MinionWrite;
use brine_store::{Fault, Write};
use tokio::time::{Instant, sleep};

use crate::database::Database;
use crate::dispatch::Dispatch;

/// A git server's webhook is much larger than anything that a minion has to say.
const MAX_MASTERS_EVENT_BYTES: usize = 256 << 10;
/// A sender that is far ahead of the reactor is slowed to its pace, and refused after this long.
const LONGEST_WAIT_FOR_REACTOR: Duration = Duration::from_secs(20);
const LONGEST_WAIT_FOR_SESSION: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Announcements {
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
}

/// Who says something. `minion` is the proven id, or the master's own.
pub struct Origin {
    pub minion: MinionId,
    pub jid: Option<JobId>,
    /// A request that repeats this has no effect.
    pub request: Option<Digest>,
}

impl Origin {
    pub fn master(jid: Option<JobId>) -> Self {
        Self { minion: MinionId::master(), jid, request: None }
    }

    pub(super) fn once(&self, writes: impl IntoIterator<Item = Write>) -> Vec<Write> {
        let once = self.request.map(|id| MinionWrite::Once { minion: self.minion.clone(), id }.into());
        once.into_iter().chain(writes).collect()
    }
}

pub(super) fn check_label(what: &str, label: &str) -> Result<(), Refusal> {
    if (1..=MAX_TAG_BYTES).contains(&label.len()) && !label.contains(char::is_control) {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "{what} has 1 to {MAX_TAG_BYTES} bytes on one line, unlike `{}`",
        one_line(label, 60)
    )))
}

impl Announcements {
    /// The tag of a state's event is put under the job and the minion.
    pub async fn event(&self, origin: &Origin, mut tag: String, data: Map, of_state: bool) -> Result<(), Refusal> {
        let (Origin { minion, jid, .. }, is_masters) = (origin, origin.minion == MinionId::master());
        check_label("an event's tag", &tag)?;
        let limit = if is_masters { MAX_MASTERS_EVENT_BYTES } else { MAX_SENT_EVENT_BYTES };
        if frame::to_bytes(&data).len() > limit || data.values().any(|value| nests_deeper(value, MAX_EVENT_DEPTH)) {
            let limit = limit >> 10;
            return Err(Refusal::invalid(format!(
                "an event's data is limited to {limit} KiB and {MAX_EVENT_DEPTH} levels"
            )));
        }
        if of_state {
            tag = format!("salt/state_result/{}/{minion}/{tag}", jid.as_ref().map_or("local", JobId::as_str));
        } else if !is_masters && !tags::may_send(minion, &tag) {
            let refusal = Refusal::invalid(format!("`{tag}` is a tag of the master, or of another minion"));
            return Err(refusal.hint("use one that begins with a name of your own, such as `myco/`"));
        }
        let job = jid.as_ref().and_then(|jid| self.dispatch.job_of(minion, jid));
        let chain = job.and_then(|job| Some(job.spec.cause.as_ref()?.chain().to_vec())).unwrap_or_default();
        let event = FeedEvent::Sent { tag, data, chain };
        self.store(|| origin.once([FeedWrite::Append { minion: minion.clone(), event: event.clone() }.into()])).await
    }

    /// A reaction to the start must find the minion connected, and its session begins on another stream.
    pub async fn start(&self, origin: &Origin) -> Result<(), Refusal> {
        let (minion, began) = (origin.minion.clone(), Instant::now());
        while !self.dispatch.is_connected(&minion) {
            if began.elapsed() > LONGEST_WAIT_FOR_SESSION {
                return Err(Refusal::unable("the minion's daemon is not connected"));
            }
            sleep(LOOK_INTERVAL).await;
        }
        let write = FeedWrite::Append { minion, event: FeedEvent::MinionStarted };
        Ok(self.database.write_all(origin.once([write.into()])).await.map(drop)?)
    }

    pub async fn drift(&self, origin: &Origin, drift: Drift) -> Result<(), Refusal> {
        let is_short = |DriftedState { id, sls, function, name, .. }: &DriftedState| {
            [id, sls, function, name].iter().all(|text| text.chars().count() <= MAX_NAME_CHARACTERS + 3)
        };
        if drift.states.len() > MAX_NAMED_STATES.min(drift.count as usize) || !drift.states.iter().all(is_short) {
            return Err(Refusal::invalid("the report of drift is too large"));
        }
        let (minion, asked) = (&origin.minion, origin.minion.clone());
        if self.database.read(move |store| store.drift(&asked)).await? == drift {
            return Ok(());
        }
        let describe = |state: &DriftedState| {
            let DriftedState { id, sls, function, name, repair, .. } = state;
            map! {"id" => id, "sls" => sls, "function" => function, "name" => name, "repair" => repair.name()}
        };
        let states: Value = drift.states.iter().take(STATES_IN_EVENT).map(describe).collect();
        let data = map! {"count" => i64::from(drift.count), "states" => states};
        let event = FeedEvent::Sent { tag: format!("brine/drift/{minion}"), data, chain: Vec::new() };
        self.store(|| {
            let set = DriftWrite::Set { minion: minion.clone(), drift: drift.clone() };
            vec![set.into(), FeedWrite::Append { minion: minion.clone(), event: event.clone() }.into()]
        })
        .await
    }

    async fn store(&self, writes: impl Fn() -> Vec<Write>) -> Result<(), Refusal> {
        let began = Instant::now();
        loop {
            match self.database.write_all(writes()).await {
                Err(error) if error.fault == Fault::Conflict && began.elapsed() > LONGEST_WAIT_FOR_REACTOR => {
                    return Err(ErrorKind::Outage.refuse(error));
                }
                Err(error) if error.fault == Fault::Conflict => sleep(LOOK_INTERVAL * 5).await,
                stored => return Ok(stored.map(drop)?),
            }
        }
    }
}

const STATES_IN_EVENT: usize = 10;
/// A reaction wraps the data several times, and it must still fit in a frame.
const MAX_EVENT_DEPTH: usize = 100;

fn nests_deeper(value: &Value, levels: usize) -> bool {
    let is_deep = |child| levels == 0 || nests_deeper(child, levels - 1);
    match value {
        Value::List(items) => items.iter().any(is_deep),
        Value::Map(entries) => entries.keys().chain(entries.values()).any(is_deep),
        _ => false,
    }
}
