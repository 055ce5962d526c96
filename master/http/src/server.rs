//! What every handler is given.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use brine_config::Http;
use brine_core::{Clock, Service};
use brine_transport::blocking;
use tokio::sync::Semaphore;

use crate::counters::Counters;
use crate::errors::{Answer, Problem};

pub(crate) struct Server {
    pub(crate) service: Arc<Service>,
    pub(crate) clock: Clock,
    pub(crate) settings: Http,
    pub(crate) counters: Arc<Counters>,
    pub(crate) openapi: utoipa::openapi::OpenApi,
    /// A slot is held while all of a job is in memory, which for a large job is hundreds of megabytes.
    pub(crate) whole_jobs: Semaphore,
}

pub(crate) type Api = State<Arc<Server>>;

/// Finishes a change even if its client hangs up, which drops the handler.
pub(crate) async fn run_to_completion<T: Send + 'static>(
    change: impl Future<Output = Answer<T>> + Send + 'static,
) -> Answer<T> {
    tokio::spawn(change).await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

/// Makes and encodes an answer that is too large for the runtime's own threads.
pub(crate) async fn large_json<T: serde::Serialize>(make: impl FnOnce() -> T + Send + 'static) -> Response {
    blocking(move || Json(make()).into_response()).await
}
