//! The routes of salt-api's `rest_cherrypy`, on a port of their own. They call the same service as Brine's own routes,
//! which checks the same scopes.

mod clients;
mod formats;
mod login;
mod lowstate;
mod routes;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, CONTENT_SECURITY_POLICY};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use brine_config::{Http, MasterConfig, Prefix, RestCherrypy};
use brine_core::config::LiveConfig;
use brine_core::{Clock, Service};
use brine_master_api::Refusal;
use tokio::sync::Semaphore;
use tower_http::services::{ServeDir, ServeFile};

use self::login::Logins;
pub use self::login::serve_if_pam_helper;

pub(crate) struct SaltApi {
    service: Arc<Service>,
    config: LiveConfig,
    clock: Clock,
    settings: Http,
    logins: Logins,
    whole_jobs: Semaphore,
}

const ROUTES: [&str; 8] = ["/login", "/logout", "/token", "/run", "/minions", "/jobs", "/keys", "/events"];

/// Where the webhooks, the page and its files are served.
fn prefixes(settings: &RestCherrypy) -> [&str; 3] {
    fn or<'a>(written: Option<&'a Prefix>, usual: &'a str) -> &'a str {
        written.map_or(usual, |prefix| &prefix.0)
    }
    [
        or(settings.webhook_url.as_ref(), "/hook"),
        or(settings.app_path.as_ref(), "/app"),
        or(settings.static_path.as_ref(), "/static"),
    ]
}

pub fn validate(config: &MasterConfig) -> Result<(), Refusal> {
    let Some(settings) = &config.rest_cherrypy else { return Ok(()) };
    let chosen = prefixes(settings);
    let is_below = |one: &str, other: &str| format!("{one}/").starts_with(&format!("{other}/"));
    for (position, prefix) in chosen.iter().enumerate() {
        if let Some(taken) =
            ROUTES.iter().chain(&chosen[..position]).find(|other| is_below(prefix, other) || is_below(other, prefix))
        {
            return Err(Refusal::invalid(format!("the path `{prefix}/` in `rest_cherrypy` collides with `{taken}`")));
        }
    }
    Ok(())
}

/// The operator's own page must be able to run its scripts.
async fn as_page(mut response: Response) -> Response {
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("frame-ancestors 'none'"));
    response
}

/// A browser that opens any address but a file's gets the page, which then keeps its own state in the address.
async fn page_for_browsers(
    State((mut page, files)): State<(ServeFile, String)>,
    request: Request,
    next: Next,
) -> Response {
    let wants_html = request.headers().get(ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"));
    if request.method() != Method::GET || !wants_html || request.uri().path().starts_with(&files) {
        return next.run(request).await;
    }
    as_page(page.try_call(request).await.map_err(|_| StatusCode::NOT_FOUND).into_response()).await
}

/// Binds the port and starts serving, if `rest_cherrypy` is set.
pub async fn start(service: Arc<Service>, config: LiveConfig, clock: Clock) -> Result<(), Refusal> {
    let first = config.get();
    let Some(written) = &first.rest_cherrypy else { return Ok(()) };
    let ([hook, app, files], settings) = (prefixes(written), written.listener());
    let (logins, whole_jobs) = (Logins::default(), Semaphore::new(crate::WHOLE_JOBS_IN_FLIGHT));
    let api = Arc::new(SaltApi { service, config, clock, settings: settings.clone(), logins, whole_jobs });
    let mut pages = Router::new();
    if let Some(page) = &written.app {
        pages = pages.nest_service(app, ServeFile::new(first.folder.join(page)));
    }
    if let Some(folder) = &written.r#static {
        pages = pages.nest_service(files, ServeDir::new(first.folder.join(folder)));
    }
    let mut router = Router::new().route("/", get(routes::index).post(routes::execute));
    for (path, handlers) in [
        ("/login", get(routes::login_hint).post(routes::login)),
        ("/logout", post(routes::logout)),
        ("/token", post(routes::token)),
        ("/run", post(routes::run)),
        ("/minions", get(routes::minions).post(routes::start)),
        ("/minions/{id}", get(routes::minions)),
        ("/jobs", get(routes::jobs)),
        ("/jobs/{jid}", get(routes::jobs)),
        ("/keys", get(routes::keys)),
        ("/keys/{id}", get(routes::keys)),
        ("/events", get(routes::events)),
        (hook, post(routes::hook)),
    ] {
        router = router.route(path, handlers.clone()).route(&format!("{path}/"), handlers);
    }
    router = router.route(&format!("{hook}/{{*name}}"), post(routes::hook)).merge(pages.layer(map_response(as_page)));
    if let Some(page) = &written.app {
        let state = (ServeFile::new(first.folder.join(page)), format!("{files}/"));
        router = router.layer(from_fn_with_state(state, page_for_browsers));
    }
    if let Some(Prefix(prefix)) = written.root_prefix.as_ref().filter(|prefix| !prefix.0.is_empty()) {
        router = Router::new().nest_service(prefix, router.with_state(api.clone()));
    }
    let router = router
        .with_state(api)
        .layer(from_fn(formats::as_accepted))
        .layer(from_fn(crate::errors::as_json))
        .layer(map_response(crate::protect));
    crate::listener::start(&settings, ("rest_cherrypy", "salt-api's routes"), &first.folder, router).await
}
