//! Addresses, name resolution, routes, the hosts file and HTTP.

mod functions;
mod hosts;
mod http;
mod http_states;
mod routes;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[hosts::STATES, http_states::STATES],
    functions: &[functions::FUNCTIONS, hosts::functions::FUNCTIONS, http::FUNCTIONS, routes::FUNCTIONS],
    ..Subject::EMPTY
};
