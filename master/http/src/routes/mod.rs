//! The list of routes. A handler's doc comment becomes its summary in the OpenAPI document.

mod events;
mod fleet;
mod grains;
pub(crate) mod hooks;
mod jobs;
mod master;
mod metrics;
mod page;
mod profiles;
mod starts;
mod trees;

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;
use utoipa::OpenApi;
use utoipa::openapi::security::{self, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::errors::Problem;
use crate::server::Server;
use crate::web;

#[derive(OpenApi)]
#[openapi(
    info(title = "Brine", description = "Runs jobs on minions, and reports on them."),
    security(("token" = [])),
    components(schemas(Problem)),
)]
struct Document;

pub(crate) fn all() -> (Router<Arc<Server>>, utoipa::openapi::OpenApi) {
    let (mut router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(starts::submit, jobs::list))
        .routes(routes!(starts::retry))
        .routes(routes!(starts::apply))
        .routes(routes!(starts::orchestrate))
        .routes(routes!(jobs::show))
        .routes(routes!(jobs::wait))
        .routes(routes!(jobs::kill))
        .routes(routes!(jobs::stop))
        .routes(routes!(jobs::output))
        .routes(routes!(profiles::profile))
        .routes(routes!(profiles::timeline))
        .routes(routes!(profiles::details))
        .routes(routes!(profiles::compare))
        .routes(routes!(fleet::minions))
        .routes(routes!(fleet::minion))
        .routes(routes!(fleet::grains))
        .routes(routes!(grains::changes))
        .routes(routes!(grains::approve))
        .routes(routes!(page::fleet))
        .routes(routes!(page::states))
        .routes(routes!(page::groups))
        .routes(routes!(fleet::changes))
        .routes(routes!(fleet::keys))
        .routes(routes!(fleet::key, fleet::delete_key))
        .routes(routes!(fleet::accept_key))
        .routes(routes!(fleet::reject_key))
        .routes(routes!(trees::diff))
        .routes(routes!(trees::runner))
        .routes(routes!(hooks::git))
        .routes(routes!(hooks::event))
        .routes(routes!(events::stream))
        .routes(routes!(metrics::scrape))
        .routes(routes!(master::token))
        .routes(routes!(master::masters))
        .routes(routes!(master::schedules))
        .routes(routes!(master::openapi))
        .routes(routes!(master::health))
        .split_for_parts();
    for asset in web::assets() {
        let headers = [(CONTENT_TYPE, asset.media_type()), (CONTENT_SECURITY_POLICY, web::POLICY.as_str())];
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
