//! Settings of the host as a whole, and its load.

mod alias;
mod environ;
mod kmod;
mod locale;
mod status;
mod sysctl;
mod timezone;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[alias::STATES, environ::STATES, kmod::STATES, locale::STATES, sysctl::STATES, timezone::STATES],
    functions: &[status::FUNCTIONS],
    ..Subject::EMPTY
};
