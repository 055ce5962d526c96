//! Addresses, name resolution, the hosts file and HTTP.

mod functions;
mod hosts;
mod http;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject =
    Subject { states: &[hosts::STATES], functions: &[functions::FUNCTIONS, http::FUNCTIONS], ..Subject::EMPTY };
