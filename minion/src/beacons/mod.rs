//! The process that runs the beacons, each on a thread of its own. It ends with the daemon.
//!
//! A beacon sends its events itself, and waits while the master is away, so nothing piles up behind it.

mod inotify;
mod levels;
mod services;

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use brine_api::{Context, Error, Result, fail};
use brine_builtin::schedule::Beacon;
use brine_extensions::PythonBeacon;
use brine_proto::frame::{self, MAX_LOCAL_FRAME_BYTES};
use brine_proto::text::one_line;
use brine_proto::wire::{MAX_TAG_BYTES, Reply, Request, Sharing};
use brine_proto::{Map, Value, map, tags};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::job::{self, Dial, Source};
use crate::queue::Ticket;
use crate::settings::Settings;
use crate::{relay, running};

/// The `argv[0]` that makes the minion's binary this process.
pub(crate) const PROCESS_NAME: &str = "brine-beacons";
/// A beacon that cannot run is tried again after this long, since a state may have installed what it needs.
const RETRY_PAUSE: Duration = Duration::from_secs(60);
const LOOK_TIMEOUT: Duration = Duration::from_secs(60);
/// The last changes of a state run may be seen just after it has ended.
const AFTERMATH: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(crate) detected: Map,
    pub(crate) beacons: Vec<Beacon>,
    pub(crate) secrets: Vec<ByteBuf>,
    pub(crate) log_level: String,
}

/// Looks once, and returns the data of each event. The key `tag` in it ends the event's tag.
type Look = Box<dyn FnMut(&Context) -> Result<Vec<Map>>>;

pub(crate) fn is_built_in(module: &str) -> bool {
    brine_builtin::schedule::BUILT_IN_BEACONS.contains(&module)
}

pub(crate) fn work() -> Result<(), frame::FrameError> {
    let _ = rustix::thread::set_name(c"brine-beacons");
    let mut daemon = io::stdin().lock();
    let setup: Arc<Setup> = Arc::new(frame::read(&mut daemon, MAX_LOCAL_FRAME_BYTES)?);
    brine_setup::log_at(setup.log_level.parse().ok());
    for index in 0..setup.beacons.len() {
        let setup = setup.clone();
        brine_run::spawn_with_stack(move || keep_running(&setup, &setup.beacons[index])).map_err(io::Error::other)?;
    }
    daemon.read(&mut [0]).map(drop).map_err(Into::into)
}

impl Setup {
    fn context(&self, with_tree: bool) -> Result<Context> {
        let socket = relay::socket(&self.settings.data_dir);
        let (dial, mut settings): (Dial, _) = (Arc::new(move || socket.connect()), self.settings.clone());
        let mut snapshot = None;
        while with_tree && snapshot.is_none() {
            match job::ask_once(&dial, &Request::Snapshot, LOOK_TIMEOUT) {
                Ok(Reply::Snapshot { snapshot: found, tree }) => {
                    (snapshot, settings) = (Some(found), settings.following(tree))
                }
                Ok(Reply::Failed(cause)) => fail!("{cause}"),
                _ => std::thread::sleep(Duration::from_secs(1)),
            }
        }
        let context = job::standing_context(
            &settings,
            Source::Master { dial, jid: None, snapshot, wait_limit: None },
            &self.detected,
        );
        self.secrets.iter().for_each(|secret| context.job.secrets.add(secret));
        Ok(context)
    }
}

fn keep_running(setup: &Setup, beacon: &Beacon) {
    let mut last_cause = None;
    loop {
        let mut context = None;
        let ran = setup.context(!is_built_in(&beacon.module)).and_then(|own| run(context.insert(own), beacon));
        let Err(error) = ran else { return };
        if let Some(context) = context.inspect(brine_extensions::finish).or_else(|| setup.context(false).ok()) {
            let cause = one_line(
                &context.job.secrets.redact(&format!("the beacon `{}` cannot run: {error}", beacon.name)),
                500,
            );
            if last_cause.replace(cause.clone()).as_ref() != Some(&cause) {
                tracing::error!("{cause}");
                let (tag, data) = (
                    format!("salt/minion/{}/invalid", setup.settings.id),
                    map! {"setting" => "beacons", "name" => &beacon.name, "error" => cause},
                );
                let _ = context.job.services.share(Sharing::Event { tag, data, of_state: false });
            }
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}

fn run(context: &Context, beacon: &Beacon) -> Result<()> {
    let mut look: Look = match beacon.module.as_str() {
        "inotify" => inotify::start(beacon)?,
        "service" => services::of_services(beacon)?,
        "ps" => services::of_processes(beacon)?,
        "load" => levels::of_load(beacon)?,
        "diskusage" => levels::of_disks(beacon)?,
        "memusage" => levels::of_memory(beacon)?,
        module => python(PythonBeacon::find(context, module, &beacon.name, beacon.options.clone())?),
    };
    // This one waits for its events itself.
    let is_polled = beacon.module != "inotify";
    let mut next = Instant::now();
    loop {
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        next = Instant::now()
            + if is_polled || beacon.interval > Duration::from_secs(1) { beacon.interval } else { Duration::ZERO };
        let is_paused = || beacon.pauses_during_state_runs && is_in_state_run(context);
        if is_polled && is_paused() {
            continue;
        }
        let mut limited = context.with_own_failure_mark();
        limited.host.deadline = Some(Instant::now() + LOOK_TIMEOUT);
        let events = look(&limited)?;
        if is_polled || !is_paused() {
            events.into_iter().for_each(|data| send(context, beacon, data));
            if beacon.runs_once {
                return Ok(());
            }
        }
    }
}

fn python(beacon: PythonBeacon) -> Look {
    Box::new(move |context| {
        let as_data = |event: Value| {
            event.as_map().cloned().ok_or_else(|| Error::new(format!("it gave {} as an event", event.kind())))
        };
        beacon.look(context)?.into_iter().map(as_data).collect()
    })
}

fn is_in_state_run(context: &Context) -> bool {
    let data_dir = &context.job.settings.data_dir;
    let changed = Ticket::queue(data_dir).metadata().and_then(|queue| queue.modified());
    running::jobs(data_dir).iter().any(brine_api::RunningJob::is_state_run)
        || changed.is_ok_and(|at| SystemTime::now().duration_since(at).is_ok_and(|age| age < AFTERMATH))
}

fn send(context: &Context, beacon: &Beacon, mut data: Map) {
    let end = data.remove("tag").map(|end| end.to_string()).unwrap_or_default();
    let tag = format!("{}{}/{}/{end}", tags::BEACON, context.job.settings.minion_id, beacon.name)
        .replace(char::is_control, "?");
    let tag = &tag[..tag.floor_char_boundary(MAX_TAG_BYTES)];
    // A built-in beacon says nothing that it has from the pillar, and must work while that does not render.
    let sent = if is_built_in(&beacon.module) {
        context.job.services.share(Sharing::Event { tag: tag.to_owned(), data, of_state: false }).map(drop)
    } else {
        brine_api::events::send_event(context, tag, data, false)
    };
    if let Err(error) = sent {
        tracing::warn!("an event of the beacon `{}` is lost: {}", beacon.name, one_line(&error.to_string(), 300));
    }
}

/// Refuses options that the beacon does not have.
fn allow_only(options: impl IntoIterator<Item = String>, known: &[&str]) -> Result<()> {
    match options.into_iter().find(|option| !known.contains(&option.as_str())) {
        Some(option) => fail!(
            "it has no option `{option}`{}",
            brine_api::hints::closest_hint("option", &option, known.iter().copied())
        ),
        None => Ok(()),
    }
}

/// The mapping under the beacon's main option, which is the first of `known`.
fn main_option<'a>(beacon: &'a Beacon, known: &[&str]) -> Result<&'a Value> {
    allow_only(beacon.options.iter().filter_map(Value::as_map).flat_map(Map::keys).map(Value::to_string), known)?;
    beacon.option(known[0]).ok_or_else(|| Error::new(format!("it needs the option `{}`", known[0])))
}

fn as_mapping(value: &Value, what: &str) -> Result<Map> {
    match value {
        Value::Map(entries) => Ok(entries.clone()),
        Value::Null => Ok(Map::new()),
        other => fail!("{what} must be a mapping, not {}", other.kind()),
    }
}
