//! Prometheus metrics. Every label's values are listed in this program, so no minion can add a series.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use brine_pki::KeyState;
use brine_proto::job::Status;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::auth::Authorized;
use crate::counters::{Counts, Label};
use crate::errors::{Answer, Problem};
use crate::server::Api;

fn gauges<T: Copy + PartialEq>(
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

/// Metrics for Prometheus. Counters start at zero with the master.
#[utoipa::path(get, path = "/metrics", tag = "master", responses((status = OK, description = "OpenMetrics text", content_type = "application/openmetrics-text")))]
pub(crate) async fn scrape(State(api): Api, who: Authorized) -> Answer {
    let statistics = api.service.inventory.statistics(&who.caller).await?;
    api.counters.catch_up().await?;
    let mut registry = Registry::with_prefix("brine");
    for (name, help, value) in [
        ("minions_connected", "Accepted minions that are connected", statistics.connected as i64),
        ("masters", "Masters that use the store", statistics.masters as i64),
        ("masters_differing", "Other masters whose trees differ from this one's", statistics.masters_differing as i64),
        ("git_remotes_stale", "Git remotes whose last fetch failed or is overdue", statistics.remotes_stale as i64),
        ("jobs_open", "Jobs that some minion may still run or report on", statistics.open_jobs as i64),
        ("pillar_renders", "Pillar renders under way", statistics.pillar_renders as i64),
        ("store_queue_depth", "Writes that wait for the store", statistics.store_backlog as i64),
        ("store_size_bytes", "The size of the store", statistics.store_bytes.cast_signed()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let open = [Status::Queued, Status::Running, Status::Offline, Status::Lost];
    registry.register(
        "job_queue_depth",
        "Minions' parts in open jobs",
        gauges("status", &open, Status::name, &statistics.open_targets),
    );
    registry.register("keys", "Minions' keys", gauges("state", &KeyState::ALL, KeyState::name, &statistics.keys));
    let Counts { jobs, returns, states, state_seconds } = api.counters.counts.clone();
    registry.register("jobs", "Jobs that have ended", jobs);
    registry.register("returns", "Minions' parts in jobs that have ended", returns);
    registry.register("states", "States that have run", states);
    registry.register("state_duration_seconds", "How long states took", state_seconds);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
