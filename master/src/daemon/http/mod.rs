//! The HTTP API and the web page. A handler reads a request, calls the service layer and shapes the answer.

mod auth;
mod errors;
mod events;
mod fleet;
mod jobs;
mod listener;
mod metrics;
mod paging;
mod profiles;
mod shapes;
mod tls;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use brine_config::Http;
use brine_console::Failure;
use tokio::sync::Semaphore;
use utoipa::OpenApi;
use utoipa::openapi::security::{self, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::auth::Authorized;
use self::errors::Problem;
pub(super) use self::listener::check_certificate;
use self::metrics::Metrics;
use super::{Master, blocking, web};

const WHOLE_JOBS_IN_FLIGHT: usize = 4;
const JSON: [(axum::http::HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];

struct Server {
    master: Arc<Master>,
    settings: Http,
    metrics: Metrics,
    openapi: utoipa::openapi::OpenApi,
    /// Held while all of a job is in memory, which for a large one is hundreds of megabytes.
    whole_jobs: Semaphore,
}

type Api = State<Arc<Server>>;
type Answer<T = Response> = Result<T, Problem>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Brine", description = "Runs jobs on minions, and tells of them."),
    security(("token" = [])),
    components(schemas(shapes::Error)),
)]
struct Document;

pub(super) async fn start(master: &Arc<Master>, settings: &Http) -> Result<(), Failure> {
    let (router, openapi) = routes();
    let server = Arc::new(Server {
        master: master.clone(),
        settings: settings.clone(),
        metrics: Metrics::new(master).await.map_err(Failure::usage)?,
        openapi,
        whole_jobs: Semaphore::new(WHOLE_JOBS_IN_FLIGHT),
    });
    tokio::spawn(metrics::keep_up(server.clone()));
    let router = router.with_state(server).layer(middleware::from_fn(errors::as_json));
    listener::start(settings, &master.config().folder, router.layer(middleware::map_response(protect))).await
}

fn routes() -> (Router<Arc<Server>>, utoipa::openapi::OpenApi) {
    let (mut router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(jobs::submit, jobs::list))
        .routes(routes!(jobs::show))
        .routes(routes!(jobs::wait))
        .routes(routes!(jobs::kill))
        .routes(routes!(jobs::retry))
        .routes(routes!(jobs::orchestrate))
        .routes(routes!(jobs::output))
        .routes(routes!(profiles::profile))
        .routes(routes!(profiles::timeline))
        .routes(routes!(profiles::details))
        .routes(routes!(profiles::compare))
        .routes(routes!(fleet::minions))
        .routes(routes!(fleet::minion))
        .routes(routes!(fleet::grains))
        .routes(routes!(fleet::keys))
        .routes(routes!(fleet::key, fleet::delete_key))
        .routes(routes!(fleet::accept_key))
        .routes(routes!(fleet::reject_key))
        .routes(routes!(events::stream))
        .routes(routes!(auth::token))
        .routes(routes!(metrics::scrape))
        .routes(routes!(openapi))
        .routes(routes!(health))
        .split_for_parts();
    for asset in web::assets() {
        let headers = [(CONTENT_TYPE, asset.media_type()), (CONTENT_SECURITY_POLICY, web::POLICY)];
        router = router.route(&asset.url(), get(async move || (headers, asset.text)));
    }

    let bearer = SecurityScheme::Http(security::Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let error = ResponseBuilder::new()
        .description("401 without a valid token, 403 outside its scope, or another error")
        .content("application/json", ContentBuilder::new().schema(Some(Ref::from_schema_name("Error"))).build())
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), error.clone().into());
        }
    }
    (router, document)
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

/// Carries a change through even if its client hangs up, which drops the handler.
async fn to_the_end<T: Send + 'static>(change: impl Future<Output = Answer<T>> + Send + 'static) -> Answer<T> {
    tokio::spawn(change).await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

/// For an answer that is too large to make on the runtime.
async fn large_json<T: serde::Serialize>(make: impl FnOnce() -> T + Send + 'static) -> Response {
    blocking(move || Json(make()).into_response()).await
}

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "master", responses((status = OK, description = "OpenAPI 3", body = Object)))]
async fn openapi(State(api): Api, _: Authorized) -> Response {
    Json(&api.openapi).into_response()
}

/// Whether the master is up and can read and write its store. It needs no token.
#[utoipa::path(get, path = "/health", tag = "master", security(()), responses((status = OK, description = "It is", body = shapes::Health)))]
async fn health(State(api): Api) -> Answer<Json<shapes::Health>> {
    let verdict = api.master.check_health().await;
    verdict
        .map(|()| Json(shapes::Health { status: "ok" }))
        .map_err(|cause| Problem::new(StatusCode::SERVICE_UNAVAILABLE, cause))
}
