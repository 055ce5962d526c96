//! Prometheus metrics. Every label's values are listed in this program, so no minion can add a series.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use brine_console::outcome;
use brine_pki::KeyState;
use brine_proto::job::{Exit, StateResult, Status};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use super::{Answer, Api, Authorized, Problem, Server};
use crate::control::Refusal;
use crate::daemon::Master;
use crate::store::{self, FeedEntry, Happening, Store};

const CATCH_UP_INTERVAL: Duration = Duration::from_secs(10);
const ENTRIES_PER_READ: usize = 64;
const SECONDS: [f64; 12] = [0.001, 0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];
/// The state modules that can be slow. The rest are `other`.
const MODULES: [&str; 11] =
    ["archive", "cmd", "file", "git", "module", "pip", "pkg", "pkgrepo", "service", "user", "virtualenv"];
const RESULTS: [&str; 4] = ["unchanged", "changed", "would_change", "failed"];

type Label = [(&'static str, &'static str); 1];

/// Counted from the store's feed, so that a result counts once however often it was sent, and no job waits for it.
pub(super) struct Metrics {
    counts: Counts,
    position: Arc<Mutex<u64>>,
}

#[derive(Clone)]
struct Counts {
    jobs: Family<Label, Counter>,
    returns: Family<Label, Counter>,
    states: Family<Label, Counter>,
    state_seconds: Family<Label, Histogram>,
}

fn zeroed(label: &'static str, values: impl IntoIterator<Item = &'static str>) -> Family<Label, Counter> {
    let family = Family::<Label, Counter>::default();
    values.into_iter().for_each(|value| drop(family.get_or_create(&[(label, value)])));
    family
}

fn tally<T: Copy + PartialEq>(
    label: &'static str,
    kinds: &[T],
    name: fn(T) -> &'static str,
    all: &[T],
) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    for &kind in kinds {
        family.get_or_create(&[(label, name(kind))]).set(all.iter().filter(|&&one| one == kind).count() as i64);
    }
    family
}

impl Metrics {
    pub(super) async fn new(master: &Master) -> store::Result<Self> {
        let endings = Status::ALL.into_iter().filter(|status| !status.is_active());
        let counts = Counts {
            jobs: zeroed("outcome", [Exit::Success, Exit::Failure, Exit::Incomplete].map(outcome)),
            returns: zeroed("status", endings.map(Status::name)),
            states: zeroed("result", RESULTS),
            state_seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
        };
        Ok(Self { counts, position: Arc::new(Mutex::new(master.read(Store::feed_end).await?)) })
    }

    async fn catch_up(&self, master: &Master) -> store::Result<()> {
        loop {
            // The guard goes with the work, which goes on even if this future is dropped.
            let (mut position, counts) = (self.position.clone().lock_owned().await, self.counts.clone());
            let read = master.read(move |store| {
                let entries = store.feed(*position, ENTRIES_PER_READ)?;
                for entry in &entries {
                    counts.add(store, entry)?;
                    *position = entry.position;
                }
                Ok(entries.len())
            });
            if read.await? < ENTRIES_PER_READ {
                return Ok(());
            }
        }
    }
}

impl Counts {
    fn add(&self, store: &Store, entry: &FeedEntry) -> store::Result<()> {
        match (&entry.happening, &entry.jid, &entry.minion) {
            (Happening::JobEnded { exit }, ..) => drop(self.jobs.get_or_create(&[("outcome", outcome(*exit))]).inc()),
            (Happening::MinionLost, ..) => drop(self.returns.get_or_create(&[("status", Status::Lost.name())]).inc()),
            (Happening::MinionEnded { status }, Some(jid), Some(minion)) => {
                for (_, stored) in store.records(jid, std::slice::from_ref(minion))? {
                    stored.record.states.iter().for_each(|state| self.add_state(state));
                }
                self.returns.get_or_create(&[("status", status.name())]).inc();
            }
            _ => {}
        }
        Ok(())
    }

    fn add_state(&self, state: &StateResult) {
        let result = match state.result {
            Some(true) => usize::from(state.has_changes()),
            None => 2,
            Some(false) => 3,
        };
        self.states.get_or_create(&[("result", RESULTS[result])]).inc();
        let module = MODULES.into_iter().find(|known| *known == state.module).unwrap_or("other");
        self.state_seconds.get_or_create(&[("module", module)]).observe(state.timing.duration_us as f64 / 1e6);
    }
}

/// So that jobs are counted before they are pruned, and a scrape has little left to do.
pub(super) async fn keep_up(api: Arc<Server>) {
    loop {
        tokio::time::sleep(CATCH_UP_INTERVAL).await;
        if let Err(error) = api.metrics.catch_up(&api.master).await {
            tracing::warn!("cannot count finished jobs: {error}");
        }
    }
}

/// Metrics for Prometheus. Counters start at zero with the master.
#[utoipa::path(get, path = "/metrics", tag = "master", responses((status = OK, description = "OpenMetrics text", content_type = "application/openmetrics-text")))]
pub(super) async fn scrape(State(api): Api, who: Authorized) -> Answer {
    let census = api.master.census(&who.caller).await?;
    api.metrics.catch_up(&api.master).await.map_err(Refusal::from)?;
    let mut registry = Registry::with_prefix("brine");
    for (name, help, value) in [
        ("minions_connected", "Accepted minions that are connected", census.connected as i64),
        ("masters", "Masters that use the store", census.masters as i64),
        ("masters_differing", "Other masters whose trees differ from this one's", census.masters_differing as i64),
        ("jobs_open", "Jobs that some minion may still run or report on", census.open_jobs as i64),
        ("pillar_renders", "Pillar renders under way", census.pillar_renders as i64),
        ("store_queue_depth", "Writes that wait for the store", census.store_backlog as i64),
        ("store_size_bytes", "The size of the store", census.store_bytes.cast_signed()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let open = [Status::Queued, Status::Running, Status::Offline, Status::Lost];
    registry.register(
        "job_queue_depth",
        "Minions' parts in open jobs",
        tally("status", &open, Status::name, &census.open_targets),
    );
    registry.register("keys", "Minions' keys", tally("state", &KeyState::ALL, KeyState::name, &census.keys));
    let Counts { jobs, returns, states, state_seconds } = api.metrics.counts.clone();
    registry.register("jobs", "Jobs that have ended", jobs);
    registry.register("returns", "Minions' parts in jobs that have ended", returns);
    registry.register("states", "States that have run", states);
    registry.register("state_duration_seconds", "How long states took", state_seconds);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
