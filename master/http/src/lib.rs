//! The HTTP API, the web page, and the routes of salt-api.
//!
//! A handler in `routes` reads a request, calls the core's [`Service`], and sends one of the API's views. The OpenAPI
//! document is derived from those handlers and views. Scopes are checked by the core, not here.

mod auth;
mod counters;
mod errors;
mod export;
mod input;
mod listener;
mod paging;
mod routes;
pub mod salt_api;
mod server;
mod tls;
mod web;

use std::path::Path;
use std::sync::Arc;

use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::middleware;
use axum::response::Response;
use brine_config::Http;
use brine_core::{Clock, Service};
use brine_master_api::Refusal;
use tokio::sync::Semaphore;

use self::counters::Counters;
pub use self::export::ExportedPage;
pub use self::listener::check_certificate;
use self::server::Server;

const WHOLE_JOBS_IN_FLIGHT: usize = 4;

/// Binds the port and starts serving. The certificate's paths are relative to `config_folder`.
pub async fn start(service: Arc<Service>, clock: Clock, settings: &Http, config_folder: &Path) -> Result<(), Refusal> {
    let ((router, openapi), counters) = (routes::all(), Counters::start(&service).await?);
    let whole_jobs = Semaphore::new(WHOLE_JOBS_IN_FLIGHT);
    let server = Server { service, clock, settings: settings.clone(), counters, openapi, whole_jobs };
    let router = router.with_state(Arc::new(server)).layer(middleware::from_fn(errors::as_json));
    listener::start(
        settings,
        ("http.listen", "the API and the web page"),
        config_folder,
        router.layer(middleware::map_response(protect)),
    )
    .await
}

/// Minions' output must never be cached, or be taken for a page.
async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'; sandbox"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
